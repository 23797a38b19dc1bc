from itertools import product

import pytest

from calbench_agents.baselines import BASELINES
from calbench_env import load_suite
from calbench_eval import play

tables = pytest.mark.parametrize(
    "seatings",
    [
        list(product(BASELINES, repeat=5)),
        [seating for seating in product((*BASELINES, "sieve"), repeat=5) if "sieve" in seating],
    ],
    ids=["baselines", "with-sieve"],
)


@tables
@pytest.mark.slow
def test_every_seating_schedules_its_share_of_standard(seatings):
    tasks = load_suite("standard")
    for index, seating in enumerate(seatings):
        assert play(tasks[index % len(tasks)], seating).metrics().scheduled == 5, seating


@pytest.mark.exhaustive
@tables
@pytest.mark.parametrize("task", load_suite("standard"), ids=lambda task: task.task_id)
def test_every_seating_schedules_all_of_standard(task, seatings):
    assert [seating for seating in seatings if play(task, seating).metrics().scheduled < 5] == []
