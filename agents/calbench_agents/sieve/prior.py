"""What a seat expects of other calendars, judging by its own. Every threshold on cost comes from here."""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache

from calbench_env import Errand, Meeting
from calbench_env.rules.calendar import Calendar

# Costs and their chances, cheapest first. The chances add up to less than 1 if some slots cannot be cleared.
_Odds = tuple[tuple[float, float], ...]

_MOST_COSTS = 12


class Prior:
    """Takes every other calendar to have the same mix of slots as this one."""

    def __init__(self, calendar: Calendar, privacy: float) -> None:
        self._costs = sorted([item.cost for item in calendar if isinstance(item, Errand) and not item.blocked]) or [1]
        self._mean = sum(self._costs) / len(self._costs) or 1.0
        self.cheap = self._costs[(len(self._costs) - 1) // 3]
        """The top of the cheapest third of errands."""
        self.dearest = self._costs[-1]
        self.price = privacy * self._mean
        """Of one question and its answer."""
        # Others may have a free slot even if this calendar has none.
        slots = Counter(self._costs) + Counter({0: max(1, calendar.count(None))})
        total = max(len(calendar), slots.total())
        self._odds = _coarse({cost: count / total for cost, count in slots.items()})

    def reservation(self, agents: int) -> float:
        """How much a slot must undercut the best so far, for it to be worth putting to this many agents."""
        return _reservation(self._odds, self.price, agents)[0]

    def likely_move(self, meeting: Meeting) -> float:
        """What it costs to move such a meeting to a slot that is cheap for all."""
        return len(meeting.participants) * (meeting.cost + self.cheap)

    def move_budget(self, meeting: Meeting) -> float:
        """The most that a move may cost if it is to be called cheap."""
        return max(self.likely_move(meeting), len(meeting.participants) * meeting.cost + self._mean / 4)

    def at_least(self, cost: int) -> float:
        """The likely cost of an errand of which only this bound is known."""
        above = [own for own in self._costs if own >= cost] or [cost]
        return sum(above) / len(above)

    def rank(self, cost: float) -> float:
        """The share of slots that are cheaper, with ties counted as half."""
        return sum([chance * ((own < cost) + (own == cost) / 2) for own, chance in self._odds])


@lru_cache(maxsize=4096)
def _reservation(odds: _Odds, price: float, agents: int) -> tuple[float, _Odds]:
    """The reservation value, as in Pandora's box problem, of asking some agents in turn with the option to stop.

    It is the margin at which the first question is expected to gain just its price. The odds that come with it
    are of the slot's cost with all prices folded in, which is what a question to one more agent is a bet on.
    """
    if agents == 0:
        return 0.0, ((0.0, 1.0),)
    totals: dict[float, float] = defaultdict(float)
    for rest, rest_chance in _reservation(odds, price, agents - 1)[1]:
        for cost, chance in odds:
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
    return value, _coarse(folded)


def _coarse(chances: Mapping[float, float]) -> _Odds:
    """Merge neighbouring costs, but never the lowest, so that the work does not grow with their number."""
    lowest, *rest = sorted(chances.items())
    step = -(-len(rest) // _MOST_COSTS) or 1
    groups = (rest[start : start + step] for start in range(0, len(rest), step))
    return (lowest, *((group[len(group) // 2][0], sum([chance for _, chance in group])) for group in groups))
