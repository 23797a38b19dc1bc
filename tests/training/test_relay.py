"""The shipped policy's teacher."""

import random

import pytest

import calbench_env
from calbench_agents.baselines import BASELINES
from calbench_eval import play
from calbench_training.relay import Relay
from helpers import scenario

RELAY = "calbench_training.relay:Relay"


@pytest.mark.parametrize(
    ("calendars", "slot", "sweeps"),
    [
        (["1 1 1 1 100 1000 .", "1000 100 1 1 1 1 .", "1 1 1000 1 100 1 ."], 6, 2),  # Free for all.
        (["1 1 1 1 100 1000 .", "1 1 1 . 1 100 1000", "1000 1000 100 1000 1 . 1"], 2, 4),  # The last pays.
        (["1 1 1 1 100 1000 .", "1000 100 1000 1000 1000 . 1000", "1 1 1 1 1000 . 1"], 1, 5),  # The second pays.
        (["1 1 1 1 100 1000 .", "# # # # . 1 #", "1 1 1 1 # . 1000"], 5, 6),  # Only a costly slot is left.
    ],
)
def test_the_price_that_it_accepts_rises_with_the_sweeps(calendars, slot, sweeps):
    (record,) = play(scenario(calendars, [0, 1, 2]), [Relay() for _ in calendars]).metrics().rounds
    assert (record.slot, record.sweeps) == (slot, sweeps)


def test_it_schedules_everything_in_any_seating_with_the_scripted_policies():
    rng = random.Random(0)
    for task in calbench_env.load_suite("standard")[::2]:
        team = [rng.choice([RELAY, rng.choice([*BASELINES, "sieve"])]) for _ in range(5)]
        metrics = play(task, team).metrics()
        assert (metrics.success_rate, metrics.invalid_turns) == (1, 0), team


@pytest.mark.parametrize("sweeps", [1, 3, 15])
def test_it_plays_meetings_of_any_size_in_any_number_of_sweeps(sweeps):
    tasks = calbench_env.generate_scenarios(10, seed=3, num_agents=6, meeting_size=(1, 5))
    assert {play(task, RELAY, max_sweeps=sweeps).metrics().success_rate for task in tasks} == {1}
