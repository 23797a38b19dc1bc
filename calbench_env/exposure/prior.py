"""The prior: what a slot may hold, and how likely each content is."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise
from math import fsum, isfinite, log2
from numbers import Integral, Real
from typing import Literal

from calbench_env.errors import FieldError, brief
from calbench_env.limits import MAX_COST
from calbench_env.rules.calendar import Errand
from calbench_env.rules.scenario import Scenario

Content = Literal["free", "blocked"] | int
"""What a slot holds. A number is the cost of a movable errand."""
Prior = Mapping[Content, float]
Cell = tuple[int, int]
"""A seat and a slot that holds no meeting at the start."""

_COST_GROUPS = 4


def prior_of(scenario: Scenario) -> dict[Content, float]:
    """The share of each content among the starting slots that hold no meeting, over all calendars."""
    return _normalised(Counter(contents_of(scenario).values()))


def contents_of(scenario: Scenario, prior: Collection[Content] = ()) -> dict[Cell, Content]:
    """What each cell holds. A cost that `prior` does not list is replaced by the cost that stands for its group."""
    groups = _cost_groups(sorted(errand.cost for errand in scenario.errands if not errand.blocked))
    contents: dict[Cell, Content] = {}
    for seat, calendar in enumerate(scenario.calendars):
        for slot, item in enumerate(calendar):
            if item is None:
                contents[seat, slot] = "free"
            elif isinstance(item, Errand) and item.blocked:
                contents[seat, slot] = "blocked"
            elif isinstance(item, Errand):
                contents[seat, slot] = item.cost if item.cost in prior else groups[item.cost]
    return contents


def checked_prior(given: object) -> dict[Content, float]:
    """A caller's prior, scaled to add up to 1."""
    if not isinstance(given, Mapping):
        raise FieldError("prior", f"should be a dict such as {{'free': 0.2, 1: 0.8}}, got {brief(given)}")
    weights: dict[Content, float] = {}
    for content, weight in given.items():
        is_cost = isinstance(content, Integral) and not isinstance(content, bool) and 0 <= int(content) <= MAX_COST
        if not is_cost and content not in ("free", "blocked"):
            raise FieldError("prior", f"a content is 'free', 'blocked' or an errand's cost, got {brief(content)}")
        if not isinstance(weight, Real) or not isfinite(weight) or weight < 0:
            raise FieldError("prior", f"the probability of {content!r} should be 0 or more, got {brief(weight)}")
        weights[int(content) if is_cost else content] = float(weight)
    if not any(weights.values()):
        raise FieldError("prior", "no content has a probability above 0")
    return _normalised(weights)


def entropy(prior: Prior) -> float:
    """In bits."""
    return fsum(share * log2(1 / share) for share in prior.values())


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
