"""What a seat believes about other calendars, and the plans for placing a meeting, ranked by their expected cost.

A press is the leader's request that a participant free a slot by moving a meeting. Its verdict is the yes or no.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

from calbench_env import Available, Cost, Errand, Meeting, Message, Propose, Score, View
from calbench_env.metrics.score import ordered_sum
from calbench_env.rules.scenario import Calendar
from calbench_env.rules.statements import Answer, cost_of

# (cost, probability) pairs, cheapest first. They sum to less than 1 if some slots cannot be cleared.
_Distribution = tuple[tuple[float, float], ...]
Cell = tuple[int, int]  # An agent and a slot.

_MAX_DISTINCT_COSTS = 12
_LONGEST_CHAIN = 3  # The new meeting may displace an earlier one, and that one another.
_MAX_DISPLACED = 12  # The most displaced meetings that one ranking places, to bound the work on crowded calendars.
_QUESTIONS_PER_PRESS = 15  # Roughly how many a pressed agent asks for each new slot that it finds.

# Sweeps needed from each stage: a press is sent, accepted and judged, then `Confirm` and `Move` follow.
SWEEPS_TO_PRESS, SWEEPS_TO_JUDGE, SWEEPS_TO_MOVE = 4, 3, 2


class Prior:
    """Assumes that every other calendar has the same distribution of costs as this one."""

    def __init__(self, calendar: Calendar, privacy: float) -> None:
        self.calendar = calendar
        self._costs = sorted([item.cost for item in calendar if isinstance(item, Errand) and not item.blocked]) or [1]
        self._mean = sum(self._costs) / len(self._costs) or 1.0
        self.cheap = self._costs[(len(self._costs) - 1) // 3]  # The dearest of the cheapest third of errands.
        self.max_cost = self._costs[-1]
        self.price = privacy * self._mean  # The price of one question and its answer.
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
        self.costs: dict[Cell, float] = {}  # The latest answers. Infinity: the slot cannot be cleared.
        self.answer_type: dict[Cell, type[Answer]] = {}
        self.swaps: set[Cell] = set()
        """Slots refused because the calendar is full, whose errand could cheaply swap with a meeting that moves."""

        self.pressed: set[Cell] = set()  # Refusals that this seat, as leader, has pressed.
        self.searching: set[Cell] = set()  # Presses whose recipient seeks a new slot for the meeting in the way.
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


def other_attendees(view: View, slot: int) -> list[int]:
    """Return the other attendees of this agent's meeting in `slot`."""
    item = view.calendar[slot]
    return [agent for agent in item.participants if agent != view.agent] if isinstance(item, Meeting) else []


class Memory:
    """What earlier rounds showed. It may be stale, so it guides questions and never replaces one."""

    def __init__(self) -> None:
        self.costs: dict[Cell, float] = {}
        self.unmoved: set[Cell] = set()  # Refusals that were final, or that a press did not change.

    def learn(self, view: View, talk: Talk, prior: Prior, slot: int | None, moves: Mapping[int, int]) -> None:
        """Update the memory from a round, assuming that its agreement is carried out."""
        self.costs |= talk.costs | dict.fromkeys(talk.swaps, prior.cheap)
        self.unmoved |= {cell for cell in talk.pressed if not talk.verdicts.get(cell)}
        self.unmoved |= {cell for cell in talk.costs if talk.costs[cell] == inf and talk.answer_type[cell] is not Cost}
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


class Plan(NamedTuple):
    """Plans sort by `priority`, best first."""

    priority: float  # `cost`, plus an allowance for the answers still missing and for the price of asking.
    appeal: float
    slots: tuple[int, ...]  # The new meeting takes the first, and each meeting that is displaced takes the next.
    cost: float  # The part of the cost that is known from answers or from memory.
    questions: tuple[Cell, ...] = ()
    presses: tuple[Cell, ...] = ()
    awaited: bool = False
    delegated: bool = False  # Whether another participant has to move a meeting for it.

    @property
    def settled(self) -> bool:
        return not (self.questions or self.presses or self.awaited)


class Planner:
    """Places the round's meeting or, given `vacating`, the earlier meeting that is in that slot."""

    def __init__(self, view: View, talk: Talk, prior: Prior, memory: Memory, vacating: int | None = None) -> None:
        self._view, self._talk, self._prior, self._memory = view, talk, prior, memory
        self._own = view.clearing_costs()
        self._appeal = memory.appeal(prior, ignoring=view.meeting.participants)
        self._budget = inf if vacating is None else prior.move_budget(self._meeting_in(vacating))
        self._first = list(self._extensions(Plan(0, 0, () if vacating is None else (vacating,), 0)))

    def ranked(self, settled_only: bool = False) -> Iterator[Plan]:
        """Yield complete plans, best first. A plan's displaced meeting is placed only when that plan ranks first."""
        heap, displaced = self._first.copy(), 0
        heapify(heap)
        while heap:
            plan = heappop(heap)
            if settled_only and not plan.settled:
                continue
            if not isinstance(self._view.calendar[plan.slots[-1]], Meeting):
                yield plan
            elif (displaced := displaced + 1) <= _MAX_DISPLACED:
                for longer in self._extensions(plan):
                    heappush(heap, longer)

    @cached_property
    def best(self) -> Plan | None:
        """The cheapest plan that is known to work."""
        return next(self.ranked(settled_only=True), None)

    def width(self, sweeps: int) -> float:
        """Return this sweep's number of questions. The total grows geometrically, so an early success wastes few."""
        if sweeps == 1:
            return inf
        ceiling, asked = self.best.priority if self.best else inf, len(self._talk.asked)
        pending = sum([len(plan.questions) + len(plan.presses) for plan in self._first if plan.priority < ceiling])
        growth = (1 + pending / (asked + 1)) ** (1 / sweeps)
        return max(1, round((asked + 1) * (float(growth) - 1)))

    def _meeting_in(self, slot: int) -> Meeting:
        meeting = self._view.calendar[slot]
        assert isinstance(meeting, Meeting)
        return meeting

    def _extensions(self, plan: Plan) -> Iterator[Plan]:
        """Yield the plan extended by each possible slot for the meeting that it has not yet placed."""
        view = self._view
        meeting = self._meeting_in(plan.slots[-1]) if plan.slots else view.meeting
        fee = meeting.cost * len(meeting.participants) if plan.slots else 0
        others = [agent for agent in meeting.participants if agent != view.agent]
        for slot in range(view.num_slots):
            item, own = view.calendar[slot], self._own[slot]
            if own is not None:
                longer = self._extend(plan, slot, fee + own, others, moving=bool(plan.slots))
            elif isinstance(item, Meeting) and slot not in plan.slots and len(plan.slots) + 1 < _LONGEST_CHAIN:
                staying = [agent for agent in others if agent not in item.participants]
                longer = self._extend(plan, slot, fee, staying, moving=True)
            else:
                continue
            if longer is not None and longer.cost <= self._budget:
                yield longer

    def _extend(self, plan: Plan, slot: int, cost: float, agents: list[int], moving: bool) -> Plan | None:
        """Add `slot` to the plan, or return None if an agent rules it out. `moving`: this seat moves a meeting."""
        talk, prior, memory = self._talk, self._prior, self._memory
        unknown, stale, refused, likely_refused = [], [], [], False
        for agent in agents:
            cell = (agent, slot)
            if (said := talk.costs.get(cell)) is None:
                if cell in talk.asked:
                    return None
                if (remembered := memory.costs.get(cell)) is None:
                    unknown.append(cell)
                    continue
                stale.append(cell)
                if remembered < inf:
                    cost += remembered
                elif moving or cell in memory.unmoved:
                    cost += (1 + prior.max_cost) * (1 + len(agents))  # Worse than any slot that can be cleared.
                else:
                    likely_refused = True
            elif said < inf:
                cost += said
            elif moving and cell in talk.swaps and agent not in self._view.meeting.participants:
                cost += prior.cheap
            else:
                refused.append(cell)
        # An SD-MAP agent's yes may depend on a move of its own, which could collide with this one.
        if (moving or refused) and Available in [talk.answer_type.get((agent, slot)) for agent in agents]:
            return None
        if refused and (moving or not self._may_free_slot(refused)):
            return None

        presses = tuple([cell for cell in refused if cell not in talk.pressed]) if refused else ()
        if refused or likely_refused:
            cost += prior.likely_move(self._view.meeting)
        asking = len(stale) + (_QUESTIONS_PER_PRESS if presses or likely_refused else 0)
        awaited = bool(refused) and any(cell in talk.pressed and cell not in talk.verdicts for cell in refused)
        priority = plan.priority + cost + prior.reservation(len(unknown)) + asking * prior.price
        questions = (*plan.questions, *unknown, *stale)
        appeal = self._appeal.get(slot, 0.0)
        return Plan(priority, appeal, (*plan.slots, slot), plan.cost + cost, questions, presses, awaited, bool(refused))

    def _may_free_slot(self, refused: list[Cell]) -> bool:
        """Whether one of these participants may yet free the slot by moving one meeting, in the sweeps left."""
        talk, sweeps = self._talk, self._view.sweeps_left
        if not talk.pressed.issuperset(refused):
            return sweeps >= SWEEPS_TO_PRESS and all(talk.answer_type[cell] is Cost for cell in refused)
        searchers = [cell for cell in refused if cell in talk.searching]
        if len(searchers) != 1 or not all(talk.verdicts.get(cell, cell in searchers) for cell in refused):
            return False
        return sweeps >= (SWEEPS_TO_MOVE if searchers[0] in talk.verdicts else SWEEPS_TO_JUDGE)
