"""What a seat believes about other calendars: a prior, this round's talk, and its memory of earlier rounds.

A press is the leader's request that a participant free a slot by moving a meeting. Its verdict is the yes or no.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from math import inf

from calbench_agents.helpers.messages import other_attendees
from calbench_env import Available, Cost, Errand, Meeting, Message, Propose, Score, View
from calbench_env.metrics.score import ordered_sum
from calbench_env.rules.scenario import Calendar
from calbench_env.rules.statements import Answer, cost_of

# (cost, probability) pairs, cheapest first. They sum to less than 1 if some slots cannot be cleared.
_Distribution = tuple[tuple[float, float], ...]

_MAX_DISTINCT_COSTS = 12
Cell = tuple[int, int]  # An agent and a slot.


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


class Talk:
    """The state of a round's talk, by (other agent, slot). Statements about third parties are ignored."""

    def __init__(self, view: View, prior: Prior) -> None:
        self.asked: set[Cell] = set()
        self.costs: dict[Cell, float] = {}
        """The latest answers, as costs. Infinity means that the slot cannot be cleared."""
        self.answer_type: dict[Cell, type[Answer]] = {}
        self.swaps: set[Cell] = set()
        """Slots refused because the calendar is full, whose errand could cheaply swap with a meeting that moves."""

        self.pressed: set[Cell] = set()
        """Refusals that this seat, as leader, has pressed."""
        self.searching: set[Cell] = set()
        """Presses whose recipient is searching for a new slot for the meeting in the way."""
        self.verdicts: dict[Cell, bool] = {}

        self.pressed_on: dict[int, int | None] = {}
        """The slots on which the leader pressed this seat, each with the message index of this seat's verdict."""

        self._view, self._prior = view, prior
        self._refused: set[Cell] = set()
        for place, message in enumerate(view.messages):
            if message.sender == view.agent:
                self._add_sent(message, place)
            else:
                self._add_received(message)

    def _add_sent(self, message: Message, place: int) -> None:
        for statement in message.statements:
            if not isinstance(statement, (Propose, Cost, Available)):
                continue
            for agent in message.to:
                cell = (agent, statement.slot)
                if isinstance(statement, Propose):
                    self.asked.add(cell)
                elif isinstance(statement, Cost):
                    if statement.value is None:
                        self._refused.add(cell)
                elif self._view.is_leader:
                    if statement.value:
                        self.pressed.add(cell)
                elif statement.slot in self.pressed_on:
                    self.pressed_on[statement.slot] = place

    def _add_received(self, message: Message) -> None:
        from_leader = message.sender == self._view.meeting.leader and self._view.is_participant
        for statement in message.statements:
            if statement.about is not None or not isinstance(statement, (Propose, Cost, Score, Available)):
                continue
            cell = (message.sender, statement.slot)
            if isinstance(statement, Propose):
                if cell in self.pressed:
                    self.searching.add(cell)
                elif self.costs.get(cell) == inf and Cost(statement.slot, None) in message.statements:
                    self.swaps.add(cell)
            elif isinstance(statement, Available) and cell in self.pressed:
                self.verdicts[cell] = statement.value
            elif isinstance(statement, Available) and statement.value and from_leader and cell in self._refused:
                self.pressed_on.setdefault(statement.slot, None)
            else:
                self.costs[cell], self.answer_type[cell] = self._cost(statement), type(statement)

    def _cost(self, answer: Answer) -> float:
        cost = cost_of(answer)
        if cost is None:
            return inf
        # The lowest score covers every cost from 10 up.
        return self._prior.at_least(cost) if isinstance(answer, Score) and answer.value == 1 else cost


class Memory:
    """What earlier rounds showed. It may be stale, so it guides questions and never replaces one."""

    def __init__(self) -> None:
        self.costs: dict[Cell, float] = {}
        self.unmoved: set[Cell] = set()
        """Refusals that were final, or that a press did not change."""

    def learn(self, view: View, talk: Talk, prior: Prior, slot: int | None, moves: Mapping[int, int]) -> None:
        """Update the memory from a round, assuming that its agreement is carried out."""
        self.costs |= talk.costs | dict.fromkeys(talk.swaps, prior.cheap)
        self.unmoved |= {cell for cell in talk.pressed if not talk.verdicts.get(cell)}
        self.unmoved |= {
            cell for cell, cost in talk.costs.items() if cost == inf and talk.answer_type[cell] is not Cost
        }
        self.costs |= {(agent, source): 0.0 for source in moves for agent in other_attendees(view, source)}
        self.costs |= {(agent, moves[source]): inf for source in moves for agent in other_attendees(view, source)}
        if slot is None and not view.is_participant:  # Non-participants get no `Confirm`, so infer the slot.
            slot = min(moves.keys() - moves.values(), default=None)
        if slot is not None:
            self.costs |= {(agent, slot): inf for agent in view.others}

    def appeal(self, prior: Prior, ignoring: Collection[int] = ()) -> Mapping[int, float]:
        """Score how useful each slot is to other agents, and so to later meetings. An unknown slot scores 0."""
        ranks = {cost: 1.0 if cost == inf else prior.rank(cost) for cost in set(self.costs.values())}
        appeal: dict[int, float] = defaultdict(float)
        for (agent, slot), cost in self.costs.items():
            if agent not in ignoring:
                appeal[slot] += 0.5 - ranks[cost]
        return appeal
