"""Module paths, models and folders of release 0.1 load, and go on as they did in that release."""

import importlib
import json
import shutil
import subprocess
import sys

import pytest
from sb3_contrib import MaskablePPO

import unfinished
from calbench_agents import make_policy
from calbench_env import load_trace
from calbench_env.compat import ALIASES
from calbench_training import Recipe, train
from helpers import FIXTURES

STORED = FIXTURES / "release-0.1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("old", ALIASES)
def test_an_old_path_is_the_same_module_as_its_new_one(old):
    assert importlib.import_module(old) is importlib.import_module(ALIASES[old])


def test_the_documented_paths_import_first_thing_and_without_pytorch():
    code = (
        "from calbench_agents.teams import seat_env; from calbench_env.encoding import spell\n"
        "from calbench_agents.llm import ContextOverflowError; import calbench_training.relay, sys\n"
        "import calbench_eval; print(calbench_eval.plan.RunOptions().repeats, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "False"]
    assert type(make_policy("calbench_agents.imap:Imap")) is type(make_policy("imap"))


def test_a_saved_model_plays_as_it_did_and_learns_on():
    model = MaskablePPO.load(STORED / "model.zip", unfinished.seat_among("imap")())
    assert unfinished.choices(model) == EXPECTED["model"]
    assert model.learn(64, reset_num_timesteps=False).num_timesteps == 128


@pytest.mark.filterwarnings("default:run was begun with other CalBench code")
def test_an_unfinished_run_with_a_model_goes_on_from_its_stored_turns_and_replies(tmp_path, monkeypatch, read_csv):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    stored = read_csv("run/games.csv")
    assert "errored" in [row["status"] for row in stored]
    before = [load_trace(f"run/{row['trace']}") for row in stored]
    run = unfinished.run_with_a_model("run")
    after = [load_trace(f"run/{row['trace']}") for row in stored]
    for old, new in zip(before, after, strict=True):
        assert (new.stored.status, new.exchanges[: len(old.exchanges)]) == ("ok", old.exchanges)
    assert run.spent.calls == sum(len(trace.exchanges) for trace in after) > sum(len(old.exchanges) for old in before)


def test_an_unfinished_training_folder_goes_on_from_its_checkpoint(tmp_path, read_csv):
    folder = shutil.copytree(STORED / "training", tmp_path / "training")
    (first,) = read_csv(folder / "curve.csv")
    curve = train(Recipe(**unfinished.RECIPE), folder).curve
    assert [row["stage"] for row in curve] == ["lesson 1", "lesson 2", "ppo"]
    assert read_csv(folder / "curve.csv")[0] == first
