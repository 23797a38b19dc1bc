"""Prints pip constraints that pin direct dependencies to the lower bounds in pyproject.toml.

    python .ci/minimums.py core,llm

The argument lists extras, and `core` for the rest.
This runs before anything is installed, so it uses only the standard library.
"""

import re
import sys
import tomllib
from pathlib import Path

# PyPI's old releases of PyTorch are CUDA builds of several GB.
UNPINNED = {"torch"}


def constraints(project: dict, groups: list[str]) -> list[str]:
    declared = {"core": project["dependencies"], **project["optional-dependencies"]}
    lines = []
    for requirement in (requirement for group in groups for requirement in declared[group]):
        versions, separator, marker = requirement.partition(";")
        name = re.split(r"[^\w.-]", versions)[0]
        if name == project["name"] or name in UNPINNED:
            continue
        bound = re.search(r"[>~=]=\s*([^,\s]+)", versions)
        if not bound:
            raise SystemExit(f"pyproject.toml: {requirement} needs a lower bound, written with >=")
        lines.append(f"{name}=={bound[1]}{separator}{marker}")
    return lines


if __name__ == "__main__":
    pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    print(*constraints(pyproject["project"], sys.argv[1].split(",")), sep="\n")
