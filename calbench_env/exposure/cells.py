"""The cells that exposure changes: what each holds, what else it might hold, and which are sampled."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from math import fsum, inf, log2
from numbers import Integral, Real
from random import Random
from typing import Any, Literal

from calbench_env.errors import FieldError, brief
from calbench_env.limits import MAX_COST
from calbench_env.rules.scenario import Calendar, Errand, Scenario, renumbered, shared_errand

Cell = tuple[int, int]
"""A seat and a slot that holds no meeting at the start."""
Content = Literal["free", "blocked"] | int
"""What a cell holds. A number is the cost of a movable errand."""
Prior = Mapping[Content, float]
"""How likely each content is."""

_COST_GROUPS = 4


def contents_of(scenario: Scenario, prior: Collection[Content] = ()) -> dict[Cell, Content]:
    """What each cell holds. A cost that `prior` does not list is replaced by the cost that stands for its group."""
    groups = _cost_groups(sorted(errand.cost for errand in scenario.errands if not errand.blocked))
    contents: dict[Cell, Content] = {}
    for seat, calendar in enumerate(scenario.calendars):
        for slot, item in enumerate(calendar):
            if item is None:
                contents[seat, slot] = "free"
            elif isinstance(item, Errand):
                cost = item.cost
                contents[seat, slot] = "blocked" if item.blocked else cost if cost in prior else groups[cost]
    return contents


def prior_of(scenario: Scenario) -> dict[Content, float]:
    """The share of each content among the task's cells."""
    return _normalised(Counter(contents_of(scenario).values()))


def checked_prior(given: Any) -> dict[Content, float]:
    """A caller's prior, scaled to add up to 1."""
    if not (
        isinstance(given, Mapping)
        and all(
            key in ("free", "blocked") or (isinstance(key, Integral) and 0 <= int(key) <= MAX_COST) for key in given
        )
        and all(isinstance(weight, Real) and 0 <= float(weight) < inf for weight in given.values())
        and any(given.values())
    ):
        raise FieldError("prior", f"should map 'free', 'blocked' or costs to probabilities, got {brief(given)}")
    return _normalised({int(key) if isinstance(key, Integral) else key: float(weight) for key, weight in given.items()})


def entropy(prior: Prior) -> float:
    """In bits."""
    return fsum(share * log2(1 / share) for share in prior.values())


def sample_cells(scenario: Scenario, count: int, start: int) -> tuple[Cell, ...]:
    """A systematic sample of `count` cells. If `start` is drawn from all cells' indices, each cell is equally likely.

    Cells that tend to expose alike are put side by side, and are then taken at even steps. So each content, and each
    seat within it, gets its fair share of the sample.
    """
    contents = contents_of(scenario)
    attends = Counter(agent for meeting in scenario.meetings for agent in meeting.participants)
    leads = Counter(meeting.leader for meeting in scenario.meetings)

    def likeness(cell: Cell) -> tuple[float, ...]:
        content, seat = contents[cell], cell[0]
        cost = -inf if content == "free" else inf if content == "blocked" else content
        return cost, attends[seat], leads[seat], *cell

    order = sorted(contents, key=likeness)
    return tuple(sorted(order[(start + step * len(order)) // count] for step in range(count)))


def changed_calendar(scenario: Scenario, cell: Cell, content: Content) -> Calendar:
    """The seat's opening calendar with this content in the slot.

    Its errands are numbered afresh, since a gap or an id out of order would let a policy see the change and undo it.
    """
    seat, slot = cell
    calendar = scenario.opening_calendars[seat]
    old, new = calendar[slot], None
    if content != "free":
        errand = old if isinstance(old, Errand) else shared_errand(0, 1, False, _new_label(scenario, seat))
        cost = errand.cost if isinstance(content, str) else content
        new = shared_errand(errand.id, cost, content == "blocked", errand.label)
    changed = (*calendar[:slot], new, *calendar[slot + 1 :])
    return changed if old and new else renumbered(changed)


def changed_tasks(scenario: Scenario, count: int, seed: int) -> list[Scenario]:
    """`count` tasks that each differ in one cell of an agent who attends a meeting, or all such if there are fewer.

    The agents take turns, so that a few tasks cover as many of them as possible. A changed task may be infeasible.
    """
    rng, prior, contents = Random(seed), prior_of(scenario), contents_of(scenario)
    ranked = []
    for seat in scenario.attendees:
        changes = [(cell, other) for cell in contents if cell[0] == seat for other in prior if other != contents[cell]]
        drawn = rng.sample(changes, min(count, len(changes)))
        ranked += [(turn + rng.random(), change) for turn, change in enumerate(drawn)]
    tasks = []
    for _, (cell, content) in sorted(ranked, key=lambda pair: pair[0])[:count]:
        calendars = list(scenario.calendars)
        calendars[cell[0]] = changed_calendar(scenario, cell, content)
        tasks.append(replace(scenario, calendars=tuple(calendars)))
    return tasks


def _new_label(scenario: Scenario, seat: int) -> str | None:
    """A label from elsewhere in the task, if the seat's errands have labels. It repeats one of them only if it must."""
    own = {item.label for item in scenario.calendars[seat] if isinstance(item, Errand)}
    if own == {None}:
        return None
    labels = [errand.label for errand in scenario.errands if errand.label]
    return min(labels, key=own.__contains__, default=None)


def _normalised(weights: Prior) -> dict[Content, float]:
    total = fsum(weights.values())
    return {content: weight / total for content, weight in weights.items() if weight}


def _cost_groups(costs: list[int]) -> dict[int, int]:
    """Map each of the sorted costs to the lower median of its group. Up to four distinct costs are a group each."""
    counts = Counter(costs)
    if len(counts) <= _COST_GROUPS:
        return {cost: cost for cost in counts}
    edges = [0, *accumulate(counts.values())]  # A cut may fall only between two different costs.
    last = len(edges) - 1

    def halfway(low: int, high: int) -> int:
        middle = (edges[low] + edges[high]) / 2
        above = min(bisect_left(edges, middle, low + 1, high), high - 1)
        return min(max(above - 1, low + 1), above, key=lambda cut: abs(edges[cut] - middle))

    # The most even sizes have the least sum of squares. Given the middle cut, the best others halve its two sides.
    choices = ([edges[cut] for cut in (0, halfway(0, at), at, halfway(at, last), last)] for at in range(2, last - 1))
    best = min(choices, key=lambda cuts: sum((end - start) ** 2 for start, end in pairwise(cuts)))
    return {cost: costs[(start + end - 1) // 2] for start, end in pairwise(best) for cost in costs[start:end]}
