"""Policies that are given as instances, classes or functions, in place of a SPEC."""

import json
import subprocess
import sys
from functools import partial

import pytest

from calbench_agents import Imap
from calbench_env import load_suite
from calbench_eval import evaluate, exposure, load_tables, play
from helpers import scenario

pytestmark = pytest.mark.usefixtures("no_exposure")

TASK = scenario(["5 . 1", "# 9 ."], [0, 1])


class Moody(Imap):
    def __init__(self, plays=True):
        self.plays = plays

    def act(self, view):
        return super().act(view) if self.plays else []

    def __call__(self, _):
        """A policy may be callable, as a PyTorch module is."""


@pytest.mark.parametrize("team", [Imap(), Imap, Moody(), lambda: Imap(), [Imap, Moody()], ["imap", partial(Moody)]])
def test_objects_play_as_their_spec_does(tmp_path, read_csv, team):
    right = play(TASK, "imap").metrics()
    assert (play(TASK, team).metrics(), exposure(TASK, team)) == (right, exposure(TASK, "imap"))
    assert [evaluate([team], [TASK], out=tmp_path).played for _ in range(2)] == [1, 0]
    assert float(read_csv(tmp_path / "games.csv")[0]["score"]) == pytest.approx(right.score, abs=1e-4)


def test_teams_are_named_and_reach_workers(calbench, read_csv):
    named = {"quiet": lambda: Moody(False), "pair": [Imap, "imap"]}
    evaluate([Moody(), Moody(False), named], [TASK], out="run", workers=2)
    found = [(row["team"], row["scheduled"]) for row in read_csv("run/games.csv")]
    assert found == [("Moody", "1"), ("Moody#2", "0"), ("quiet", "0"), ("pair", "1")]
    assert len(load_tables("run").games) == 4


@pytest.mark.parametrize(
    "make", [Moody, lambda plays: lambda: Moody(plays), lambda plays: {"mine": "imap" if plays else "idle"}]
)
def test_the_games_of_one_object_never_pass_for_those_of_another(tmp_path, make):
    assert [evaluate(make(True), [TASK], out=tmp_path).played for _ in range(2)] == [1, 0]
    with pytest.raises(ValueError, match="other policy code"):
        evaluate(make(False), [TASK], out=tmp_path)


@pytest.mark.slow
def test_a_script_with_its_own_class_resumes(tmp_path):
    (tmp_path / "script.py").write_text(
        "import calbench_agents, calbench_env, calbench_eval\n"
        "class Mine(calbench_agents.Imap):\n    words = {'a', 'b', 'c', 'd'}\n"
        "    def act(self, view): return super().act(view)\n"
        "print(calbench_eval.evaluate([Mine(), Mine], calbench_env.load_suite('varied')[:1], out='run', "
        "exposure=False).played)"
    )
    assert [int(subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path)) for _ in range(2)] == [2, 0]


def test_objects_in_a_folder_of_an_earlier_release_resume(tmp_path):
    evaluate([Moody(), "learned"], load_suite("varied")[:1], out=tmp_path)
    stored = json.loads((path := tmp_path / "run.json").read_text()) | {"policy_helpers": {}}
    stored["policy_code"]["Moody"] = "a digest of another kind"
    path.write_text(json.dumps(stored))
    assert evaluate([Moody(), "learned"], load_suite("varied")[:1], out=tmp_path).resumed == 2
    stored["policy_code"]["learned"] = "other weights"
    path.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="other policy code"):
        evaluate([Moody(), "learned"], load_suite("varied")[:1], out=tmp_path)
