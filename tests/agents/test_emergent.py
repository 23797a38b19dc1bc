"""The policy `emergent`, and weights for whole turns."""

import json
from statistics import fmean

import numpy as np
import pytest

import calbench_env
from calbench_agents import Emergent, Learned
from calbench_agents.learned.policy import EMERGENT
from calbench_env import InputError, generate_scenarios
from calbench_eval import evaluate, play


def rewritten(path, header=None, **changes):
    with np.load(EMERGENT) as stored:
        arrays = dict(stored) | changes
    arrays["header"] = np.array(json.dumps(json.loads(arrays["header"].item()) | (header or {})))
    np.savez(path, **arrays)
    return path


def test_it_is_ahead_of_imap_on_the_strict_score(tmp_path):
    tasks = generate_scenarios(12, seed=3, like="varied")
    ours, imap = evaluate(["emergent", "imap"], tasks, out=tmp_path, exposure_cells=4).summaries
    assert ours.figures["success_rate"].mean == 1
    assert ours.figures["score_strict"].mean > imap.figures["score_strict"].mean + 0.02


@pytest.mark.parametrize(
    "game",
    [
        {"num_slots": 12},
        {"num_slots": 24, "num_agents": 7},
        {"meeting_size": 2},
        {"meeting_size": 4},
        {"num_slots": 40},
    ],
    ids=str,
)
def test_one_file_plays_other_sizes(game):
    games = [play(task, "emergent").metrics() for task in generate_scenarios(3, seed=3, **game)]
    assert fmean(each.success_rate for each in games) >= 0.85
    assert not any(each.invalid_turns for each in games)


def test_a_meeting_of_one_needs_no_talk():
    game = play(generate_scenarios(1, seed=3, meeting_size=1)[0], "emergent").metrics()
    assert (game.success_rate, game.messages) == (1, 0)


def test_a_turn_depends_on_the_view_alone():
    env, team = calbench_env.env(), [Emergent() for _ in range(5)]
    env.reset(seed=0)
    while not env.game.over:
        turn = team[env.game.agent].act(env.view())
        assert turn == Emergent().act(env.view())
        env.step(turn)


@pytest.mark.parametrize(
    ("policy", "game", "note"),
    [
        (Emergent, {}, None),
        (Emergent, {"num_slots": 24, "num_agents": 9}, None),
        (Emergent, {"num_slots": 8}, "was trained with 12 to 24 slots, not 8"),
        (Emergent, {"meeting_size": 5}, "was trained with 2 to 4 participants, not 5"),
        (Learned, {}, None),
        (Learned, {"num_slots": 24}, "was trained with 16 slots, not 24"),
    ],
)
def test_sizes_outside_training_are_named(policy, game, note):
    assert policy().outside_training(generate_scenarios(1, **game)[0]) == note


def test_saved_weights_play_the_same(tmp_path):
    Emergent().save(tmp_path / "copy.npz")
    task = calbench_env.load_suite("varied")[0]
    assert play(task, f"learned:{tmp_path / 'copy.npz'}").metrics() == play(task, "emergent").metrics()


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"header": {"version": 2}}, "format version 2"),
        ({"header": {"vocabulary": {"sweeps": 3}}}, "the header calls for"),
        ({"header": {"vocabulary": {"statements": ["shout"]}}}, "statements"),
        ({"header": {"actor": "Mine"}}, "use calbench_training.load_policy"),
        ({"head.bias": np.full(3, np.nan, np.float32)}, "finite float32"),
    ],
)
def test_bad_weights_are_refused_with_the_cause(tmp_path, changes, problem):
    with pytest.raises(InputError, match=problem):
        Learned(rewritten(tmp_path / "bad.npz", **changes))
