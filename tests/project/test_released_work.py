"""Models and runs of release 0.1 go on as they did in that release. `test_folders.py` has its training folder."""

import json
import shutil

import pytest
from sb3_contrib import MaskablePPO

import unfinished
from calbench_env import load_trace
from calbench_training import SlotPolicy
from helpers import FIXTURES

STORED = FIXTURES / "release-0.1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_a_saved_model_plays_as_it_did_and_learns_on():
    upgrade = {"policy_class": SlotPolicy}  # The file names the module that the class was in then.
    model = MaskablePPO.load(STORED / "model.zip", unfinished.seat_among("imap")(), custom_objects=upgrade)
    assert unfinished.choices(model) == EXPECTED["model"]
    assert model.learn(64, reset_num_timesteps=False).num_timesteps == 128


@pytest.mark.filterwarnings("default:run was begun with other CalBench code")
@pytest.mark.filterwarnings("default:this run began with version 1 of the prompts")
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
