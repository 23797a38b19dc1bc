"""Repeating a training command never loses trained weights, and a run says what its weights were trained for."""

import json
import shutil

import pytest

from calbench_agents import Emergent, Learned
from calbench_env import InputError, load_suite
from calbench_training import load_recipe, train
from damaged_training import ALWAYS_REFUSED, contents, refusals_after_damage, train_until

pytestmark = pytest.mark.slow
ends_early = pytest.mark.filterwarnings("ignore:the real game was never reached")

TINY = {
    "env": {"num_agents": 2, "num_slots": 4, "num_meetings": 1, "meeting_size": 2},
    "network": {"blocks": 1, "slot_width": 4, "context_width": 4},
    "ppo": {"steps": 64, "envs": 4, "rollout_steps": 8, "batch_size": 32, "free_talk": 0},
    "evaluation": {"games": 2, "times": 2},
}
TAUGHT = {"teammates": "imap", "imitation": {"teacher": "imap", "lessons": 2, "games": 3, "epochs": 1}}
INTEGERS, TURNS = load_recipe("scratch", TINY | TAUGHT), load_recipe("selfplay", TINY)
FLAGS = [f"--set={table}.{key}={value}" for table, settings in TINY.items() for key, value in settings.items()]


@ends_early
@pytest.mark.parametrize(
    ("recipe", "evaluations", "also_refused"),
    [
        pytest.param(INTEGERS, 1, {"lessons/0.npz": ["empty", "half"]}, id="integers, in imitation"),
        pytest.param(INTEGERS, 3, {}, id="integers, in PPO"),
        pytest.param(INTEGERS, None, {}, id="integers, finished"),
        pytest.param(TURNS, 2, {}, id="turns, in PPO"),
        pytest.param(TURNS, None, {}, id="turns, finished"),
    ],
)
def test_a_damaged_folder_gives_the_same_result_or_is_refused(tmp_path, recipe, evaluations, also_refused):
    if evaluations:
        train_until(recipe, tmp_path / "run", evaluations)
    else:
        train(recipe, tmp_path / "run", threads=1)
    assert refusals_after_damage(recipe, tmp_path / "run", tmp_path) == ALWAYS_REFUSED | also_refused


@ends_early
def test_a_finished_run_with_no_checkpoint_is_refused_and_nothing_changes(calbench, tmp_path):
    command = ("train", "selfplay", *FLAGS, "--out", "run")
    assert calbench(*command).status == 0
    (tmp_path / "run/checkpoint.pt").unlink()
    before, result = contents(tmp_path / "run"), calbench(*command)
    assert (result.status, contents(tmp_path / "run")) == (2, before)
    assert "checkpoint.pt is missing, and starting again would replace curve.csv, curve.png, policy.npz" in result.err


@ends_early
@pytest.mark.parametrize("swapped", ["checkpoint.pt", "policy.npz"])
def test_weights_that_the_checkpoint_lacks_are_not_replaced(tmp_path, swapped):
    train_until(TURNS, tmp_path / "run", 2)
    earlier = shutil.copytree(tmp_path / "run", tmp_path / "earlier")
    Emergent().save(earlier / "policy.npz")
    weights = train(TURNS, tmp_path / "run").weights
    shutil.copy(earlier / swapped, tmp_path / "run")
    before = weights.read_bytes()
    with pytest.raises(InputError, match=r"policy\.npz has weights that checkpoint\.pt does not have"):
        train(TURNS, tmp_path / "run")
    assert weights.read_bytes() == before


@ends_early
def test_a_run_that_was_killed_between_its_checkpoint_and_its_weights_resumes(tmp_path):
    train_until(TURNS, tmp_path, 2)
    earlier = (tmp_path / "policy.npz").read_bytes()
    finished = Learned(train(TURNS, tmp_path).weights).fingerprint()
    (tmp_path / "policy.npz").write_bytes(earlier)
    assert Learned(tmp_path).fingerprint() != finished
    assert Learned(train(TURNS, tmp_path).weights).fingerprint() == finished


@pytest.mark.filterwarnings("always:the real game was never reached")
class TestShortfall:
    def test_the_command_says_that_the_real_game_was_never_reached(self, calbench):
        result = calbench("train", "selfplay", *FLAGS, "--out", "run")
        assert "never reached: training ended in the curriculum's games of one meeting and 2 slots" in result.err
        assert ("The real game was never reached" in result.out, "Trained" in result.out) == (True, False)
        assert Learned("run").outside_training(load_suite()[0]) == "was trained with 2 slots, not 16"

    @pytest.mark.parametrize(
        ("turns", "shortfall"),
        [
            ({"advance_at": 0.0}, "one meeting and 3 slots"),  # The last rollout passes the last stage.
            ({"advance_at": 1.0, "patience": 1}, "2 slots, after 2 restart"),
            ({"curriculum": False, "price_at": 1.0}, "talk had 0% of its price"),
        ],
    )
    def test_the_function_says_so_too(self, tmp_path, turns, shortfall):
        with pytest.warns(UserWarning, match=f"never reached: .*{shortfall}"):
            run = train(load_recipe("selfplay", TINY | {"turns": turns}), tmp_path)
        assert shortfall in run.shortfall

    def test_a_run_that_reaches_the_real_game_is_trained(self, calbench):
        eager = [f"--set=turns.{name}=0" for name in ("advance_at", "price_at", "price_ramp")]
        longer = [flag.replace("ppo.steps=64", "ppo.steps=128") for flag in FLAGS]
        result = calbench("train", "selfplay", *longer, *eager)
        assert ("Trained in" in result.out, "never reached" in result.err) == (True, False)


@pytest.mark.filterwarnings("always:learned.*was trained for")
def test_a_policy_that_was_trained_for_two_sweeps_is_evaluated_with_two(calbench, tmp_path):
    train(INTEGERS, "trained")
    calbench("generate", "--count", 1, "--agents", 2, "--slots", 4, "--meetings", 1, "--out", "tasks.jsonl")
    result = calbench("eval", "--team", "learned:trained", "--tasks", "tasks.jsonl", "--out", "run")
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["max_sweeps"] == 2
    assert "learned:trained was trained for 2 sweeps, so every team plays with 2" in result.err
    assert str(Learned("trained/imitation.npz").network.sweeps) == "2 sweeps"
