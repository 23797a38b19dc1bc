"""Which files count as a policy's code, in the layouts that projects have."""

import sys
from pathlib import Path

import pytest

from calbench_agents.loading.teams import Roster

MINE = "from calbench_agents import Imap\nclass Mine(Imap): pass\n"
FRONT = "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), '..', 'lib'))\n"
PROJECT = {
    "shared.py": "",
    "unused.py": "",
    "mine/plain.py": f"import shared\n{MINE}",
    "front/entry.py": f"{FRONT}from pol import Mine\nimport functools\nclass Sub(Mine): pass\n"
    "def make(): return Mine()\npart = functools.partial(Mine)\n",
    "front/packed.py": f"{FRONT}from rel import Mine\n",
    "lib/pol.py": f"import aide\n{MINE}",
    "lib/aide.py": "",
    "lib/rel/__init__.py": "from .core import Mine",
    "lib/rel/core.py": f"from . import knobs\n{MINE}",
    "lib/rel/knobs.py": "",
    "lib/rel/plots.py": "",
    "site-packages/bought.py": f"import part\n{MINE}",
    "site-packages/part.py": "",
}
MODULES = {
    "mine/plain.py:Mine": "plain.py shared",
    **{f"front/entry.py:{name}": "aide entry.py pol" for name in ("Mine", "part", "Sub", "make")},
    "front/packed.py:Mine": "packed.py rel rel.core rel.knobs",
    "bought:Mine": "",
    "imap": "",
}


@pytest.fixture
def _project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    yield
    for name in ("shared", "pol", "aide", "rel", "rel.core", "rel.knobs", "bought", "part"):
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("_project")
@pytest.mark.parametrize("spec", MODULES)
def test_the_modules_that_a_policy_has_loaded_from_its_project_are_watched(spec):
    assert sorted(name.removeprefix("module ") for name in Roster([spec]).module_digests(spec)) == MODULES[spec].split()
