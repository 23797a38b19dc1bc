"""pyproject.toml declares what the source imports, and its lower bounds are the versions that CI tests."""

import ast
import os
import runpy
import sys
import tomllib
from importlib.metadata import packages_distributions, version

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from helpers import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PROJECT = PYPROJECT["project"]
GROUPS = {"core": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
PACKAGES = [ROOT / path for path in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
FOR_DEVELOPERS = {"dev", "docs", "test"}
AT_LOWEST = os.environ.get("CALBENCH_LOWEST")  # The groups that the Makefile pinned here, joined by commas.

constraints = runpy.run_path(str(ROOT / ".ci" / "minimums.py"))["constraints"]


def requirements(groups):
    return [Requirement(line) for group in groups for line in GROUPS[group]]


def imported(source):
    """The top-level names of the absolute imports, including those inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_package_that_the_source_imports_is_declared():
    declared = {canonicalize_name(found.name) for found in requirements(GROUPS.keys() - FOR_DEVELOPERS)}
    modules = {name for package in PACKAGES for path in package.rglob("*.py") for name in imported(path.read_bytes())}
    modules -= sys.stdlib_module_names | {package.name for package in PACKAGES}
    assert {"numpy", "PIL", "ray", "sklearn"} <= modules
    # Any other module that is not installed here is taken to have its package's name.
    installed = {"sklearn": ["scikit-learn"], **packages_distributions()}
    providers = {module: set(map(canonicalize_name, installed.get(module, [module]))) for module in modules}
    assert sorted(module for module in modules if not providers[module] & declared) == []


@pytest.mark.skipif(not AT_LOWEST, reason="only for `make test-lowest` and `make test-ray`")
def test_each_installed_version_is_the_declared_minimum():
    minimums = {
        found.name: max(Version(part.version) for part in found.specifier if part.operator in (">=", "~=", "=="))
        for found in requirements(AT_LOWEST.split(","))
        if found.name not in (PROJECT["name"], "torch") and (not found.marker or found.marker.evaluate())
    }
    assert minimums
    assert {name: Version(version(name)) for name in minimums} == minimums


def test_the_constraints_pin_each_lower_bound_but_torchs():
    project = {
        "name": "ours",
        "dependencies": ["a>=1.2", "b.c[d] <3, >= 2.0.1"],
        "optional-dependencies": {
            "chosen": ["ours[other]", "e-f~=4.1; python_version >= '3.12'", "torch>=2", "torchrl==5"],
            "other": ["g>=6"],
        },
    }
    pins = ["a==1.2", "b.c==2.0.1", "e-f==4.1; python_version >= '3.12'", "torchrl==5"]
    assert constraints(project, ["core", "chosen"]) == pins


@pytest.mark.parametrize("requirement", ["a", "a<2", "a>1", "a!=1", "a; python_version >= '3.12'"])
def test_a_dependency_with_no_lower_bound_is_refused(requirement):
    with pytest.raises(SystemExit, match="needs a lower bound"):
        constraints({"name": "ours", "dependencies": [requirement], "optional-dependencies": {}}, ["core"])
