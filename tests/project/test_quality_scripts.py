import subprocess
import sys

import pytest

from calbench_agents.baselines import BASELINES
from helpers import ROOT

MINE = "from calbench_agents import Silent\n\nclass Mine(Silent):\n    def reset(self, seed):\n        print('hm')\n"


def run(script, *args, cwd):
    command = [sys.executable, ROOT / "benchmarks" / "quality" / script, *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def test_paired_compares_a_team_from_the_working_folder_with_each_baseline(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    result = run("paired.py", "--team", "mine:Mine", "--games", "3", cwd=tmp_path)
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in result.stdout.splitlines()[2:]]
    assert [row[1] for row in rows] == ["mine:Mine", *BASELINES] * 3
    for row in rows[1:5]:
        assert float(row[7].split()[0]) == pytest.approx(float(rows[0][6]) - float(row[6]), abs=0.002)


@pytest.mark.parametrize("script", ["paired.py", "frontier.py"])
def test_a_bad_team_is_one_line(script, tmp_path):
    result = run(script, "--team", "seive", "--games", "20", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "did you mean 'sieve'" in result.stderr
