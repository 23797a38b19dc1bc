"""Repeating a training command never loses trained weights, and a run says what its weights were trained for."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from bare_games import bare_game
from calbench_agents import Learned
from calbench_env import InputError, generate_scenarios
from calbench_training import Recipe, load_recipe, train
from damaged_training import ALWAYS_REFUSED, contents, refusals_after_damage, train_until
from helpers import FIXTURES
from stored_weights import RECIPE, TRAINING
from stored_weights import TURNS as WHOLE_TURNS

pytestmark = pytest.mark.slow
ends_early = pytest.mark.filterwarnings("ignore:the real game was never reached")

TINY = {
    "env": {"num_agents": 2, "num_slots": 4, "num_meetings": 1, "meeting_size": 2},
    "network": {"blocks": 1, "slot_width": 4, "context_width": 4},
    "ppo": {"steps": 64, "envs": 4, "rollout_steps": 8, "batch_size": 32},
    "evaluation": {"games": 2, "times": 2},
}
LESSONS = {"teammates": "imap", "imitation": {"teacher": "imap", "lessons": 2, "games": 3, "epochs": 1}}
TAUGHT, SELF_PLAY = load_recipe("scratch", TINY | LESSONS), load_recipe("selfplay", TINY)
FLAGS = [f"--set={table}.{key}={value}" for table, settings in TINY.items() for key, value in settings.items()]


@ends_early
@pytest.mark.parametrize(
    ("recipe", "evaluations", "also_refused"),
    [
        pytest.param(TAUGHT, 1, {"lessons/0.npz": ["empty", "half"]}, id="in imitation"),
        pytest.param(SELF_PLAY, 2, {}, id="in PPO"),
        pytest.param(TAUGHT, None, {}, id="finished"),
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
    train_until(SELF_PLAY, tmp_path / "run", 2)
    earlier = shutil.copytree(tmp_path / "run", tmp_path / "earlier")
    Learned(WHOLE_TURNS).save(earlier / "policy.npz")
    weights = train(SELF_PLAY, tmp_path / "run").weights
    shutil.copy(earlier / swapped, tmp_path / "run")
    before = weights.read_bytes()
    with pytest.raises(InputError, match=r"policy\.npz has weights that checkpoint\.pt does not have"):
        train(SELF_PLAY, tmp_path / "run")
    assert weights.read_bytes() == before


@ends_early
def test_a_run_that_was_killed_between_its_checkpoint_and_its_weights_resumes(tmp_path):
    train_until(SELF_PLAY, tmp_path, 2)
    earlier = (tmp_path / "policy.npz").read_bytes()
    finished = Learned(train(SELF_PLAY, tmp_path).weights).fingerprint()
    (tmp_path / "policy.npz").write_bytes(earlier)
    assert Learned(tmp_path).fingerprint() != finished
    assert Learned(train(SELF_PLAY, tmp_path).weights).fingerprint() == finished


@pytest.mark.filterwarnings("always:the real game was never reached")
class TestShortfall:
    @pytest.mark.parametrize(
        ("curriculum", "shortfall"),
        [
            ("prices_rise=[0.25, 0.75]", "when talk had 50% of its price; train with more --steps"),
            ("channel_opens=0.75", "while all talk went through the curriculum's ring"),
        ],
    )
    def test_the_command_says_that_the_real_game_was_never_reached(self, calbench, curriculum, shortfall):
        result = calbench("train", "selfplay", *FLAGS, f"--set=curriculum.{curriculum}")
        assert f"never reached: training ended {shortfall}" in result.err
        assert ("The real game was never reached" in result.out, "Trained" in result.out) == (True, False)

    def test_a_run_whose_last_rollout_is_of_the_real_game_is_trained(self, calbench):
        result = calbench("train", "selfplay", *FLAGS, "--set=curriculum.channel_opens=0.5")
        assert ("Trained in" in result.out, "never reached" in result.err) == (True, False)


def test_a_stored_folder_of_this_format_resumes(tmp_path, read_csv):
    folder, steps = shutil.copytree(TRAINING, tmp_path / "run"), []
    before = read_csv(folder / "curve.csv")
    train(Recipe(**RECIPE), folder, on_progress=lambda what, done, _: what == "PPO" and steps.append(done))
    assert (steps, read_csv(folder / "curve.csv")[:-1]) == ([256, 384], before)


@pytest.mark.parametrize(
    ("stored", "weights", "game"),
    [
        ("release-0.1", None, {"num_agents": 2, "num_slots": 4, "num_meetings": 1, "max_sweeps": 2}),
        ("format-1", None, {"num_agents": 3, "num_slots": 6, "num_meetings": 2, "meeting_size": 2, "max_sweeps": 3}),
        ("format-1", WHOLE_TURNS, {"num_agents": 3, "num_slots": 6, "num_meetings": 2, "meeting_size": 2}),
    ],
    ids=["integers, in imitation", "integers, in PPO", "whole turns"],
)
def test_an_earlier_trainers_folder_is_left_as_it_is_and_teaches_a_new_run(calbench, stored, weights, game):
    old = Path(shutil.copytree(FIXTURES / stored / "training", "old"))
    if weights:
        shutil.copy(weights, old / "policy.npz")
    before, flags = contents(old), [f"--set=env.{name}={value}" for name, value in game.items()]
    refused = calbench("train", *flags, "--out", "old")
    assert (refused.status, "--teacher learned:old and another --out" in refused.err) == (2, True)
    flags += [f"--set=imitation.{each}" for each in ("lessons=1", "games=100", "epochs=10", "batch_size=32")]
    taught = calbench("train", *flags, "--teacher=learned:old", "--steps=0", "--set=evaluation.games=2", "--out=new")
    assert (taught.status, contents(old), (old / ".lock").exists()) == (0, before, False), taught.err
    sweeps = {"max_sweeps": game.pop("max_sweeps", 15)}
    teacher, student = (
        [
            record.outcome.slot
            for task in generate_scenarios(20, seed=3, **game)
            for record in bare_game(task, team, **sweeps).rounds
        ]
        for team in ("learned:old", "learned:new")
    )
    assert fmean(one == other for one, other in zip(teacher, student, strict=True)) >= 0.7


@pytest.mark.filterwarnings("always:learned.*was trained for")
def test_a_policy_that_was_trained_for_two_sweeps_is_evaluated_with_two(calbench, tmp_path):
    train(TAUGHT, "trained")
    calbench("generate", "--count", 1, "--agents", 2, "--slots", 4, "--meetings", 1, "--out", "tasks.jsonl")
    result = calbench("eval", "--team", "learned:trained", "--tasks", "tasks.jsonl", "--out", "run")
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["max_sweeps"] == 2
    assert "learned:trained was trained for 2 sweeps, so every team plays with 2" in result.err
    assert str(Learned("trained/imitation.npz").network.sweeps) == "2 sweeps"
