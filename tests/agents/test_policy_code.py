"""Which files count as a policy's code, in the layouts that projects have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_exposure")

MINE = "from calbench_agents import Imap\nclass Mine(Imap): pass\n"
FRONT = "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), '..', 'lib'))\n"
PROJECT = {
    "shared.py": "",
    "unused.py": "",
    "agents/plain.py": f"import shared\n{MINE}",
    "front/entry.py": f"{FRONT}from pol import Mine\nimport functools\nclass Sub(Mine): pass\n"
    "def make(): return Mine()\npart = functools.partial(Mine)\n",
    "front/packed.py": f"{FRONT}from rel import Mine\n",
    "lib/pol.py": f"import helper\n{MINE}",
    "lib/helper.py": "",
    "lib/rel/__init__.py": "from .inner.core import Mine",
    "lib/rel/inner/core.py": f"from .. import knobs\n{MINE}",
    "lib/rel/knobs.py": "from .deep import *",
    "lib/rel/deep.py": "",
    "lib/rel/plots.py": "",
    "calbench_mine/__init__.py": "",
    "calbench_mine/core.py": f"from calbench_mine import knobs\nimport shared\n{MINE}",
    "calbench_mine/knobs.py": "",
    "calbench_mine/plots.py": "",
    "src/plugin.py": f"import aid\n{MINE}",
    "src/aid.py": "",
    "src/x-1.dist-info/METADATA": "Name: x\nVersion: 1\n",
    "src/x-1.dist-info/entry_points.txt": "[calbench.policies]\nmine = plugin:Mine\n",
    "site-packages/bought.py": f"import part\n{MINE}",
    "site-packages/part.py": "",
}
PACKAGE = "calbench_mine/__init__.py calbench_mine/knobs.py shared.py"
HELPERS = {
    "agents/plain.py:Mine": "shared.py",
    "front/entry.py:Mine": "front/entry.py lib/helper.py",
    "front/entry.py:part": "front/entry.py lib/helper.py",
    "front/entry.py:Sub": "lib/helper.py",
    "front/entry.py:make": "lib/helper.py",
    "front/packed.py:Mine": "front/packed.py lib/rel/__init__.py lib/rel/deep.py lib/rel/knobs.py",
    "calbench_mine.core:Mine": PACKAGE,
    "calbench_mine/core.py:Mine": PACKAGE,
    "mine": "src/aid.py",
    "bought:Mine": "",
    "imap": "",
}
LISTING = """
import os, sys
from calbench_agents import make_policy
from calbench_agents.loading.source_digests import helpers_of
from calbench_agents.loading.specs import resolve
for spec in sys.argv[2:]:
    helpers = helpers_of(resolve(spec), make_policy(spec))
    print(*sorted(os.path.relpath(path, sys.argv[1]) for path in helpers.values()))
"""


@pytest.fixture
def helpers(tmp_path):
    for name, text in PROJECT.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    paths = [os.environ.get("PYTHONPATH", ""), str(tmp_path / "src"), str(tmp_path / "site-packages")]

    def listed(specs, folder="."):
        command, env = [sys.executable, "-c", LISTING, tmp_path, *specs], {"PYTHONPATH": os.pathsep.join(paths)}
        lines = subprocess.check_output(command, cwd=tmp_path / folder, env=os.environ | env, text=True).splitlines()
        return dict(zip(specs, lines, strict=True))

    return listed


@pytest.mark.parametrize("order", [list, reversed])
def test_the_helpers_are_what_a_policy_imports_from_its_project_whatever_was_loaded_before(helpers, order):
    assert helpers([*order(HELPERS)]) == HELPERS


def test_a_registered_policy_has_the_same_helpers_in_any_working_folder(helpers):
    assert helpers(["mine"], "src") == helpers(["mine"], "lib") == {"mine": "src/aid.py"}
