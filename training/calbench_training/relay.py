"""The teacher of the shipped policy: a protocol that is simple enough for a small network to copy.

It leans on what VPS does not charge for, which sieve declines to do: silence is a no, and the sweep sets the price.
docs/learned.md describes it.
"""

from math import inf
from statistics import fmean

from calbench_agents import Imap, answers, book, confirmed
from calbench_agents.helpers.messages import without_repeats
from calbench_env import Ask, Confirm, Errand, Phase, Propose, Send, Statement, Turn, View

# In the first sweeps nobody pays; then the last agent may; then any one agent; then anything goes.
_LAST_MAY_PAY, _ONE_MAY_PAY, _ALL_MAY_PAY = 2, 3, 4
_FIRST_OFFERS = 2
_CHEAP = 0.05  # Of the mean cost of a seat's errands.


class Relay(Imap):
    """Proposals pass from each participant to the next, who keeps back those that it finds dear. The last one picks.

    An `Ask` that comes with proposals marks a relay. Any other policy takes it at its word and tells its costs, and the
    agent before it then picks in its place. Outside a relay, this answers and obeys as IMAP does.
    """

    def act(self, view: View) -> Turn:
        link = _Link(view) if view.is_participant and view.others else None
        if link is None or not (view.is_leader or link.offered):
            return super().act(view)
        if view.phase is Phase.TALK:
            return without_repeats(view, link.talk()) if link.agreed() is None else []
        return book(view, link.agreed())


class _Link:
    """One participant's place in the chain."""

    def __init__(self, view: View) -> None:
        self.view, participants = view, view.meeting.participants
        place = participants.index(view.agent)
        self.later = participants[place + 1 :]
        self.stage = max(view.sweep, _ALL_MAY_PAY + 1 - view.sweeps_left)
        self.mean = fmean([item.cost for item in view.calendar if isinstance(item, Errand) and not item.blocked] or [1])
        self.offered: set[int] = set()
        if place and Ask() in (said := _said(view, participants[place - 1])):
            self.offered = _slots(said)
        self.costs = {
            slot: cost
            for slot, cost in enumerate(view.clearing_costs())
            if cost is not None and (view.is_leader or slot in self.offered)
        }

    def agreed(self) -> int | None:
        """The last agent announces its pick with a proposal, which leaks half of what a confirm does."""
        slot = confirmed(self.view)
        return (
            slot
            if slot is not None
            else min(_slots(_said(self.view, self.view.meeting.participants[-1])), default=None)
        )

    def talk(self) -> list[Send]:
        view = self.view
        if self.later and not answers(view, self.later[0]):
            unsent = sorted(
                self.costs.keys() - _slots(_said(view, view.agent)), key=lambda slot: (self.costs[slot], slot)
            )
            slots = self._offers(unsent) if view.is_leader else [slot for slot in unsent if self._passes_on(slot)]
            return [Send(self.later[:1], [Ask(), *map(Propose, slots)])] if slots else []

        totals, heard = self.costs, [answers(view, agent) for agent in self.later]
        if not all(heard):
            return [Send([agent for agent, costs in zip(self.later, heard, strict=True) if not costs], [Ask()])]
        for costs in heard:
            totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot)) is not None}
        best = min(totals, key=totals.__getitem__, default=None)
        if best is None or not (view.is_leader or totals[best] <= self._limit(_LAST_MAY_PAY)):
            return []
        return [Send(view.others, [Confirm(best) if self.later else Propose(best)])]

    def _limit(self, may_pay_from: int) -> float:
        """The most that this agent will pay in this sweep."""
        return inf if self.stage >= _ALL_MAY_PAY else self.mean if self.stage >= may_pay_from else _CHEAP * self.mean

    def _offers(self, unsent: list[int]) -> list[int]:
        """Never none, since a sweep with no message ends the talk."""
        slots = [slot for slot in unsent if self.costs[slot] <= self._limit(_ONE_MAY_PAY)]
        if self.stage < _LAST_MAY_PAY:  # One is kept for each sweep to come.
            slots = slots[: max(0, min(_FIRST_OFFERS, len(slots) - _LAST_MAY_PAY + self.stage))]
        return slots or unsent[:1]

    def _passes_on(self, slot: int) -> bool:
        """A slot that is first offered once one may pay is one that the leader pays for."""
        fresh = any(Propose(slot) in message.statements for message in self.view.inbox)
        return self.costs[slot] <= self._limit(_ALL_MAY_PAY if fresh else _ONE_MAY_PAY)


def _said(view: View, agent: int) -> list[Statement]:
    return [statement for message in view.messages if message.sender == agent for statement in message.statements]


def _slots(statements: list[Statement]) -> set[int]:
    return {statement.slot for statement in statements if isinstance(statement, Propose)}
