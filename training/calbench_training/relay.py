"""The teacher of the shipped policy: a protocol that is simple enough for a small network to copy.

Unlike sieve, it exploits signals that VPS does not charge for: silence means no, and the sweep number sets the
acceptable cost. docs/reference/learned.md describes it.
"""

from math import inf
from statistics import fmean

from calbench_agents import Imap, answers, book, confirmed
from calbench_agents.helpers import without_repeats
from calbench_env import Ask, Confirm, Errand, Phase, Propose, Send, Statement, Turn, View

# The sweeps from which the last agent, then any one agent, then all agents accept a costly slot.
_LAST_MAY_PAY, _ONE_MAY_PAY, _ALL_MAY_PAY = 2, 3, 4
_FIRST_OFFERS = 2
_CHEAP = 0.05  # A slot is cheap if it costs at most this share of the mean cost of the seat's errands.


class Relay(Imap):
    """Proposals pass along the participants. Each drops the slots that cost it too much, and the last one picks.

    An `Ask` sent with proposals marks a relay. Other policies answer that `Ask` with their costs, so the agent before
    them picks in their place. Outside a relay, this policy behaves like IMAP.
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
        relayed = place > 0 and Ask() in _statements_by(view, participants[place - 1])
        self.offered = _proposed_by(view, participants[place - 1]) if relayed else set()
        self.costs = {
            slot: cost
            for slot, cost in enumerate(view.clearing_costs())
            if cost is not None and (view.is_leader or slot in self.offered)
        }

    def agreed(self) -> int | None:
        """The agreed slot, if any. The last agent announces it by `Propose`, which leaks half as much as `Confirm`."""
        slot, proposed = confirmed(self.view), _proposed_by(self.view, self.view.meeting.participants[-1])
        return min(proposed, default=None) if slot is None else slot

    def talk(self) -> list[Send]:
        view = self.view
        if self.later and not answers(view, self.later[0]):
            sent = _proposed_by(view, view.agent)
            unsent = sorted(self.costs.keys() - sent, key=lambda slot: (self.costs[slot], slot))
            slots = self._offers(unsent) if view.is_leader else [slot for slot in unsent if self._passes_on(slot)]
            return [Send(self.later[:1], [Ask(), *map(Propose, slots)])] if slots else []

        totals, replies = self.costs, [answers(view, agent) for agent in self.later]
        if not all(replies):
            return [Send([agent for agent, costs in zip(self.later, replies, strict=True) if not costs], [Ask()])]
        for costs in replies:
            totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot)) is not None}
        best = min(totals, key=totals.__getitem__, default=None)
        if best is None or not (view.is_leader or totals[best] <= self._limit(_LAST_MAY_PAY)):
            return []
        return [Send(view.others, [Confirm(best) if self.later else Propose(best)])]

    def _limit(self, may_pay_from: int) -> float:
        """The most that this agent will pay in this sweep."""
        return inf if self.stage >= _ALL_MAY_PAY else self.mean if self.stage >= may_pay_from else _CHEAP * self.mean

    def _offers(self, unsent: list[int]) -> list[int]:
        """The slots that the leader proposes now: at least one, since a sweep with no message ends the talk phase."""
        slots = [slot for slot in unsent if self.costs[slot] <= self._limit(_ONE_MAY_PAY)]
        if self.stage < _LAST_MAY_PAY:  # Keep one slot back for each remaining early sweep.
            slots = slots[: max(0, min(_FIRST_OFFERS, len(slots) - _LAST_MAY_PAY + self.stage))]
        return slots or unsent[:1]

    def _passes_on(self, slot: int) -> bool:
        """Whether to forward a slot. One first proposed from sweep `_ONE_MAY_PAY` on is costly to the leader."""
        fresh = any(Propose(slot) in message.statements for message in self.view.inbox)
        return self.costs[slot] <= self._limit(_ALL_MAY_PAY if fresh else _ONE_MAY_PAY)


def _statements_by(view: View, agent: int) -> list[Statement]:
    return [statement for message in view.messages if message.sender == agent for statement in message.statements]


def _proposed_by(view: View, agent: int) -> set[int]:
    return {statement.slot for statement in _statements_by(view, agent) if isinstance(statement, Propose)}
