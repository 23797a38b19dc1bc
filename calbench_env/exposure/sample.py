"""Draws the cells that are measured."""

from random import Random

from calbench_env.exposure.prior import Cell, contents_of
from calbench_env.rules.scenario import Scenario


def sample_cells(scenario: Scenario, count: int, seed: int) -> tuple[Cell, ...]:
    """Draw `count` cells, which must be fewer than the task has. Each is equally likely, whatever the team."""
    rng, contents = Random(seed), contents_of(scenario)
    order = sorted(contents, key=lambda cell: (str(contents[cell]), cell[1], rng.random()))
    start = rng.randrange(len(order))
    return tuple(sorted(order[(start + step * len(order)) // count] for step in range(count)))
