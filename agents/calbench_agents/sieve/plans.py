"""Ranks the plans for placing a meeting by their expected cost, and decides which questions to ask about them next."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heapify, heappop, heappush
from math import ceil, inf
from typing import NamedTuple

from calbench_agents.sieve.beliefs import Cell, Memory, Prior, Talk
from calbench_env import Available, Cost, Meeting, View

# The new meeting may displace an earlier one, and that one another.
_LONGEST_CHAIN = 3
# The most displaced meetings that one ranking tries to place. This bounds the work on crowded calendars.
_MAX_DISPLACED = 12
# The rough number of questions that a pressed agent asks per successful search for a new slot.
_QUESTIONS_PER_PRESS = 15

# Sweeps needed from each stage: a press is sent, accepted and judged, then `Confirm` and `Move` follow.
SWEEPS_TO_PRESS, SWEEPS_TO_JUDGE, SWEEPS_TO_MOVE = 4, 3, 2


class Plan(NamedTuple):
    """Plans sort by `priority`, best first."""

    priority: float
    """`cost`, plus an allowance for the answers still missing and for the price of asking."""
    appeal: float
    slots: tuple[int, ...]
    """The new meeting goes in the first slot. This seat's meeting in each slot, if any, moves to the next."""
    cost: float
    """The part of the cost that is known from answers or from memory."""
    questions: tuple[Cell, ...] = ()
    presses: tuple[Cell, ...] = ()
    awaited: bool = False
    delegated: bool = False
    """Whether another participant has to move a meeting for it."""

    @property
    def settled(self) -> bool:
        return not (self.questions or self.presses or self.awaited)

    @property
    def moves(self) -> dict[int, int]:
        return dict(zip(self.slots, self.slots[1:], strict=False))


class Planner:
    """Places the round's meeting or, given `vacating`, the earlier meeting that is in that slot."""

    def __init__(self, view: View, talk: Talk, prior: Prior, memory: Memory, vacating: int | None = None) -> None:
        self._view, self._talk, self._prior, self._memory = view, talk, prior, memory
        self._own = view.clearing_costs()
        self._appeal = memory.appeal(prior, ignoring=view.meeting.participants)
        self._budget = inf if vacating is None else prior.move_budget(self._meeting_in(vacating))
        self.first_steps = list(self._extensions(Plan(0, 0, () if vacating is None else (vacating,), 0)))

    def ranked(self, settled_only: bool = False) -> Iterator[Plan]:
        """Yield complete plans, best first. A plan's displaced meeting is placed only when that plan ranks first."""
        heap, displaced = self.first_steps.copy(), 0
        heapify(heap)
        while heap:
            plan = heappop(heap)
            if settled_only and not plan.settled:
                continue
            if not isinstance(self._view.calendar[plan.slots[-1]], Meeting):
                yield plan
            elif (displaced := displaced + 1) <= _MAX_DISPLACED:
                for longer in self._extensions(plan, answered_only=settled_only):
                    heappush(heap, longer)

    @cached_property
    def best(self) -> Plan | None:
        """The cheapest plan that is known to work."""
        return next(self.ranked(settled_only=True), None)

    @cached_property
    def _answered(self) -> list[int]:
        """The slots that may need no question, because they have an answer or hold a meeting."""
        spoken = {slot for _, slot in self._talk.costs}
        return [slot for slot, item in enumerate(self._view.calendar) if slot in spoken or isinstance(item, Meeting)]

    def _meeting_in(self, slot: int) -> Meeting:
        meeting = self._view.calendar[slot]
        assert isinstance(meeting, Meeting)
        return meeting

    def _extensions(self, plan: Plan, answered_only: bool = False) -> Iterator[Plan]:
        """Yield the plan extended by each possible slot for the meeting that it has not yet placed."""
        view = self._view
        meeting = self._meeting_in(plan.slots[-1]) if plan.slots else view.meeting
        fee = meeting.cost * len(meeting.participants) if plan.slots else 0
        others = [agent for agent in meeting.participants if agent != view.agent]
        for slot in self._answered if answered_only and others else range(view.num_slots):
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
        return Plan(
            plan.priority + cost + prior.reservation(len(unknown)) + asking * prior.price,
            self._appeal.get(slot, 0.0),
            (*plan.slots, slot),
            plan.cost + cost,
            (*plan.questions, *unknown, *stale),
            presses,
            awaited,
            bool(refused),
        )

    def _may_free_slot(self, refused: list[Cell]) -> bool:
        """Whether one of these participants may yet free the slot by moving one meeting, in the sweeps left."""
        talk, sweeps = self._talk, self._view.sweeps_left
        if not talk.pressed.issuperset(refused):
            return sweeps >= SWEEPS_TO_PRESS and all(talk.answer_type[cell] is Cost for cell in refused)
        searchers = [cell for cell in refused if cell in talk.searching]
        if len(searchers) != 1 or not all(talk.verdicts.get(cell, cell in searchers) for cell in refused):
            return False
        return sweeps >= (SWEEPS_TO_MOVE if searchers[0] in talk.verdicts else SWEEPS_TO_JUDGE)


@dataclass
class Step:
    """The questions and presses of one turn. It is falsy if there is nothing to ask or to wait for."""

    questions: dict[Cell, None] = field(default_factory=dict)
    presses: dict[Cell, None] = field(default_factory=dict)
    waiting: bool = False

    def __bool__(self) -> bool:
        return bool(self.questions or self.presses or self.waiting)


def next_step(planner: Planner, asked: int, sweeps: int) -> Step:
    """Ask about the plans that rank above the best settled plan. In the last sweep, ask every open question."""
    sweeps = max(1, sweeps)
    width = inf if sweeps == 1 else _width(planner, asked, sweeps)
    step = Step()
    for plan in planner.ranked():
        if plan.settled or len(step.questions) + len(step.presses) >= width:
            break
        if plan.questions:  # If time allows, ask one agent at a time: one high cost can rule the plan out.
            step.questions |= dict.fromkeys(plan.questions[: ceil(len(plan.questions) / sweeps)])
        elif plan.presses:
            step.presses |= dict.fromkeys(plan.presses)
        else:
            step.waiting = True
    return step


def _width(planner: Planner, asked: int, sweeps: int) -> int:
    """Return this sweep's number of questions. The total grows geometrically, so an early success wastes few."""
    best = planner.best
    ceiling = best.priority if best else inf
    pending = sum([len(plan.questions) + len(plan.presses) for plan in planner.first_steps if plan.priority < ceiling])
    growth = (1 + pending / (asked + 1)) ** (1 / sweeps)
    return max(1, round((asked + 1) * (float(growth) - 1)))
