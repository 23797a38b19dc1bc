"""Compiled teammates play as their Python twins do, whatever the learner does."""

import random
import warnings
from collections import Counter
from typing import get_args

import gymnasium
import numpy as np
import pytest

import calbench_env
from calbench_agents import Habits, Imap, Population
from calbench_agents.baselines import BASELINES
from calbench_env import InputError, Meeting, Move, Phase, Reschedule
from calbench_env.turns import Say, TurnEncoder

GAMES = {
    "paper": {"costs": "varied", "density_choices": (0.6, 0.8, 1.0)},
    "blocked": {"costs": (1, 10, 100), "blocked": 4, "max_sweeps": 6, "reward_mode": "individual", "truthful": False},
    "mixed": {"num_slots": 8, "num_meetings": 4, "prior_meetings": 3, "meeting_size": (1, 4), "density": 0.3},
    "crowded": {"num_agents": 4, "num_slots": 5, "num_meetings": 3, "meeting_size": (2, 4), "max_sweeps": 3},
}
NUMBERS = {
    "batch": (1, 2, 5),
    "reveals": (1, 3, 99),
    "concedes": (0, 2, 99),
    "stalls": (0, 0, 2),
    "overstates": (1, 500),
}


def any_habits(rng):
    choices = {
        name: NUMBERS.get(name) or get_args(field.annotation) or (False, True)
        for name, field in Habits.model_fields.items()
    }
    return "partner:" + ":".join(f"{name}={rng.choice(values)}" for name, values in choices.items())


class AnyHabits(Population):
    members = tuple(any_habits(random.Random(seed)) for seed in range(300))


class Mixed(Population):
    members = (*BASELINES, "sd-map", "sd-map", "dsm-private:lmax=5:theta=0.1", *AnyHabits.members[:4])


def choose(env, rng):
    """IMAP's turn, often with random talk on top: questions, confirmations and moves at any time."""
    view, layout = env.view(), env.turn_layout
    if layout is None:
        mask = env.action_masks()
        return 0 if view.phase is Phase.TALK and mask[0] and rng.random() < 0.25 else rng.choice(mask.nonzero()[0])
    try:
        action = TurnEncoder(layout.truthful).to_action(view, Imap().act(view))
    except InputError:  # Several meetings are to move.
        action = np.zeros_like(layout.nvec)
    parts, noise = layout.split_action(action), layout.split_action(rng.integers(layout.nvec))
    if view.phase is Phase.TALK and rng.random() < 0.5:
        noise.say[rng.random(noise.say.shape) < 0.4] = rng.choice([Say.PROPOSE, Say.MOVE])
        meetings = np.array([isinstance(item, Meeting) for item in view.calendar])
        chosen = rng.random(parts.say.shape) < rng.choice([0.02, 0.1]) + 0.2 * meetings
        parts.say[chosen], parts.commit[2] = noise.say[chosen], noise.commit[2]
        parts.ask[:] |= rng.random(len(parts.ask)) < 0.05
        if parts.claim is not None:
            parts.claim[:] = noise.claim
    return action


def lockstep(teammates, settings, count, seed=0, actions="turns", first=None):
    """Plays one game in each of `count` places, then plays each again in a Gymnasium seat with the same partners."""
    rng, seen = np.random.default_rng(seed), Counter()
    settings = {"actions": actions, **settings}
    probe, vector = (calbench_env.vector_env(count, seed=seed, teammates=teammates, **settings) for _ in range(2))
    probe.reset(options={"scenario": first})
    observations, infos = vector.reset(options={"scenario": first})
    # The partners are named only at the end, so a copy of the games is played to its end first.
    partners = {}
    while len(partners) < count:
        _, _, ended, _, last = probe.step(np.zeros(probe.action_space.shape, int))
        partners = {game: last["final_info"]["partners"][game] for game in np.flatnonzero(ended)} | partners
    seats = {}
    for game in range(count):
        seats[game] = gymnasium.make("calbench_env:CalBench-v0", **settings)
        options = {"scenario": vector.scenario(game), "seat": infos["seat"][game], "teammates": partners[game]}
        assert_same(observations, game, seats[game].reset(options=options)[0])
    owed = np.zeros(count)
    while seats:
        chosen = np.zeros(vector.action_space.shape, int)
        for game, env in seats.items():
            chosen[game] = choose(env, rng)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*masked out")
            observations, rewards, ended, _, infos = vector.step(chosen)
        states = vector.state()
        for game, env in list(seats.items()):
            observation, reward, over, _, _ = env.step(chosen[game])
            owed[game] += reward - rewards[game]
            assert ended[game] == over
            assert owed[game] == 0 or (actions == "integers" and not over)
            assert_same(infos["final_obs"] if over else observations, game, observation)
            if not over:
                assert np.array_equal(states[game], env.aec.state())
                continue
            metrics, final = seats.pop(game).metrics(), infos["final_info"]
            for name in ("success_rate", "excess_cost", "vps", "score"):
                assert final[name][game] == getattr(metrics, name)
            assert final["partners"][game] == partners[game]
            seen.update(what_happened(env))
    return seen


def assert_same(ours, game, theirs):
    if isinstance(theirs, dict):
        ours = {key: rows[game] for key, rows in ours.items()} if isinstance(ours, dict) else ours[game]
        assert all(np.array_equal(ours[key], theirs[key]) for key in theirs)
    else:
        assert np.argwhere(ours[game] != theirs).tolist() == []


def what_happened(env):
    for record in env.aec.game.rounds:
        yield "failed" if record.outcome.failure else "scheduled"
        for message in record.messages:
            if message.sender != env.seat:
                yield from (
                    ["empty"]
                    if not message.statements
                    else ["bump" for said in message.statements if isinstance(said, Move)]
                )
        for agent, batch in record.batches.items():
            moves = [each for each in batch if isinstance(each, Reschedule)]
            meetings = sum(isinstance(record.calendars[agent][move.from_slot], Meeting) for move in moves)
            yield from [f"moved {min(meetings, 2)}"] * (agent != env.seat)


@pytest.mark.parametrize("game", GAMES)
def test_partners_with_any_habits(game):
    seen = lockstep(AnyHabits, GAMES[game], 24)
    assert seen["scheduled"]
    assert seen["failed"]
    assert seen["empty"]


@pytest.mark.parametrize("game", GAMES)
def test_baselines_among_each_other_and_partners(game):
    seen = lockstep(Mixed, GAMES[game], 24)
    assert seen["scheduled"]
    assert seen["moved 1"]


def test_sd_map_bumps_meetings():
    seen = lockstep("sd-map", GAMES["mixed"], 60)
    assert seen["bump"]
    assert seen["moved 2"]


def test_any_speaker_order():
    assert lockstep(Mixed, {}, 12, first=calbench_env.load_suite("blocked90")[:12])["scheduled"]


@pytest.mark.slow
def test_integer_actions():
    assert lockstep(Mixed, GAMES["mixed"], 40, actions="integers")["moved 1"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("teammates", [AnyHabits, Mixed, "sd-map"])
@pytest.mark.parametrize("game", GAMES)
def test_many_games(teammates, game):
    assert lockstep(teammates, GAMES[game], 300, seed=1)["scheduled"]
