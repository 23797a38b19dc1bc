"""A seat's prior over other calendars, estimated from its own. All cost thresholds come from here."""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache

from calbench_env import Errand, Meeting
from calbench_env.metrics.sums import ordered_sum
from calbench_env.rules.calendar import Calendar

# (cost, probability) pairs, cheapest first. They sum to less than 1 if some slots cannot be cleared.
_Distribution = tuple[tuple[float, float], ...]

_MAX_DISTINCT_COSTS = 12


class Prior:
    """Assumes that every other calendar has the same distribution of costs as this one."""

    def __init__(self, calendar: Calendar, privacy: float) -> None:
        self.calendar = calendar
        self._costs = sorted([item.cost for item in calendar if isinstance(item, Errand) and not item.blocked]) or [1]
        self._mean = sum(self._costs) / len(self._costs) or 1.0
        self.cheap = self._costs[(len(self._costs) - 1) // 3]
        """The highest cost among the cheapest third of errands."""
        self.max_cost = self._costs[-1]
        self.price = privacy * self._mean
        """The price of one question and its answer."""
        self._distribution = _distribution(tuple(self._costs), sum([item is None for item in calendar]), len(calendar))
        self._reservations: dict[int, float] = {}

    def reservation(self, agents: int) -> float:
        """How much cheaper than the best plan a slot must be, to be worth asking this many agents about."""
        if agents not in self._reservations:  # Every plan needs one, and the distribution is slow to hash.
            self._reservations[agents] = _reservation(self._distribution, self.price, agents)[0]
        return self._reservations[agents]

    def likely_move(self, meeting: Meeting) -> float:
        """The cost of moving this meeting to a slot that is cheap for every attendee."""
        return len(meeting.participants) * (meeting.cost + self.cheap)

    def move_budget(self, meeting: Meeting) -> float:
        """The highest cost at which moving this meeting still counts as cheap."""
        return max(self.likely_move(meeting), len(meeting.participants) * meeting.cost + self._mean / 4)

    def at_least(self, cost: int) -> float:
        """The expected cost of an errand that is known only to cost at least `cost`."""
        above = [own for own in self._costs if own >= cost] or [cost]
        return sum(above) / len(above)

    def rank(self, cost: float) -> float:
        """The share of slots that are cheaper, with ties counted as half."""
        return ordered_sum([chance * ((own < cost) + (own == cost) / 2) for own, chance in self._distribution])


@lru_cache(maxsize=256)
def _distribution(costs: tuple[int, ...], free: int, num_slots: int) -> _Distribution:
    slots = Counter(costs) + Counter({0: max(1, free)})  # Others may have a free slot even if this calendar has none.
    total = max(num_slots, slots.total())
    return _coarsen({cost: count / total for cost, count in slots.items()})


@lru_cache(maxsize=4096)
def _reservation(distribution: _Distribution, price: float, agents: int) -> tuple[float, _Distribution]:
    """The reservation value, as in Pandora's box problem, of asking some agents in turn with the option to stop.

    It is the margin at which the expected gain of the first question equals its price. Also returns the distribution
    of the slot's cost including question prices, from which the value for one more agent is computed.
    """
    if agents == 0:
        return 0.0, ((0.0, 1.0),)
    totals: dict[float, float] = defaultdict(float)
    for rest, rest_chance in _reservation(distribution, price, agents - 1)[1]:
        for cost, chance in distribution:
            totals[cost + rest] += chance * rest_chance

    value, mass, weighted = 0.0, 0.0, 0.0
    for cost, chance in sorted(totals.items()):
        if mass and value <= cost:
            break
        mass, weighted = mass + chance, weighted + chance * cost
        # With hundreds of agents the chance that all can clear a slot underflows, and the value must stay finite.
        value = min((price + weighted) / max(mass, sys.float_info.min), sys.float_info.max**0.5)

    folded: dict[float, float] = defaultdict(float)
    for cost, chance in totals.items():
        folded[max(cost, value)] += chance
    return value, _coarsen(folded)


def _coarsen(chances: Mapping[float, float]) -> _Distribution:
    """Merge neighbouring costs, but never the lowest, so that the work does not grow with their number."""
    lowest, *rest = sorted(chances.items())
    step = -(-len(rest) // _MAX_DISTINCT_COSTS) or 1
    groups = (rest[start : start + step] for start in range(0, len(rest), step))
    return (lowest, *((group[len(group) // 2][0], ordered_sum(chance for _, chance in group)) for group in groups))
