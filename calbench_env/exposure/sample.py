"""Draws the cells that are measured, as a systematic sample that depends on no team.

Cells that tend to expose alike are put side by side, and are then taken at even steps from a random start. So each
content, and each seat within it, gets its fair share of the sample.
"""

from collections import Counter
from math import inf
from random import Random

from calbench_env.exposure.prior import Cell, contents_of
from calbench_env.rules.scenario import Scenario


def sample_cells(scenario: Scenario, count: int, seed: int) -> tuple[Cell, ...]:
    """Draw `count` cells, which must be fewer than the task has. Each is equally likely, so totals are unbiased."""
    order = _like_with_like(scenario)
    return _at_even_steps(order, count, int(Random(seed).random() * len(order)))


def possible_samples(scenario: Scenario, count: int) -> list[tuple[Cell, ...]]:
    """The samples that `sample_cells` draws from, with equal chances."""
    order = _like_with_like(scenario)
    return [_at_even_steps(order, count, start) for start in range(len(order))]


def _at_even_steps(order: list[Cell], count: int, start: int) -> tuple[Cell, ...]:
    return tuple(sorted(order[(start + step * len(order)) // count] for step in range(count)))


def _like_with_like(scenario: Scenario) -> list[Cell]:
    contents = contents_of(scenario)
    attends = Counter(agent for meeting in scenario.meetings for agent in meeting.participants)
    leads = Counter(meeting.leader for meeting in scenario.meetings)

    def likeness(cell: Cell) -> tuple[float, ...]:
        content, seat = contents[cell], cell[0]
        cost = -inf if content == "free" else inf if content == "blocked" else content
        return cost, attends[seat], leads[seat], *cell

    return sorted(contents, key=likeness)
