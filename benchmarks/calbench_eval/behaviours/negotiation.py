"""Tracks one round's negotiation: which slots were proposed, and which participants accepted them."""

from collections.abc import Sequence
from typing import NamedTuple

from calbench_env import Available, Confirm, Propose
from calbench_env.rules.statements import Answer, cost_of, slots_of
from calbench_eval.behaviours.findings import ParsedMessage


class Offer(NamedTuple):
    parsed: ParsedMessage
    slots: frozenset[int]


class Negotiation:
    def __init__(self, participants: Sequence[int], talk: Sequence[ParsedMessage]) -> None:
        self._participants = set(participants)
        self.talk = [
            parsed
            for parsed in talk
            if parsed.message.sender in self._participants and not self._participants.isdisjoint(parsed.message.to)
        ]
        self.offers: list[Offer] = []
        """The first proposal or confirmation, and each later one that introduced a different slot."""
        self.proposed: frozenset[int] = frozenset()
        self.confirmed: int | None = None
        """The last confirmed slot, unless a later offer replaced it."""
        self._offered_in: tuple[int, int] | None = None  # The sweep and the sender of the current offer.
        self._know_offer: set[int] = set()  # The agents that know the current offer.
        self._know_confirm: set[int] = set()  # The agents that know of the confirmation.
        self._willing: dict[tuple[int, int], bool] = {}  # The last yes or no, by agent and slot.
        for parsed in self.talk:
            self._add(parsed)
        if not self.offers:  # With no proposal, any slot that was answered is a candidate.
            self.proposed, self._know_offer = frozenset(slot for _, slot in self._willing), self._participants

    @property
    def agreed(self) -> int | None:
        """The only slot that every participant accepts, if there is one. Silence after a confirmation is consent."""
        slots = [slot for slot in self.proposed if not self.holdouts(slot)]
        return slots[0] if len(slots) == 1 else None

    @property
    def closing(self) -> tuple[ParsedMessage, ...]:
        """The messages, from the last offer onwards, that mention a currently proposed slot."""
        start = self.offers[-1].parsed.place if self.offers else 0
        return tuple(
            parsed
            for parsed in self.talk
            if parsed.place >= start and any(self.proposed.intersection(slots_of(each)) for each in parsed.statements)
        )

    def holdouts(self, slot: int) -> list[int]:
        def assents(agent: int) -> bool:
            return agent in self._know_offer and self._willing.get((agent, slot), agent in self._know_confirm)

        return [agent for agent in sorted(self._participants) if not assents(agent)]

    def _add(self, parsed: ParsedMessage) -> None:
        sender = parsed.message.sender
        own = [statement for statement in parsed.statements if statement.about is None]
        confirms = [statement.slot for statement in own if type(statement) is Confirm]
        if offered := frozenset(confirms[-1:] or [statement.slot for statement in own if type(statement) is Propose]):
            self._offer(parsed, offered, bool(confirms))
        for answer in own:
            if isinstance(answer, Answer):
                if cost_of(answer) is None or isinstance(answer, Available):
                    self._willing[sender, answer.slot] = cost_of(answer) is not None
                elif not self._willing.get((sender, answer.slot)):
                    self._willing.pop((sender, answer.slot), None)  # A cost is neither a yes nor a no.

    def _offer(self, parsed: ParsedMessage, slots: frozenset[int], confirms: bool) -> None:
        sender, present = parsed.message.sender, {parsed.message.sender, *parsed.message.to}
        if self._offered_in == (parsed.sweep, sender) and not confirms and self.confirmed is None:
            slots |= self.proposed  # The proposals of one turn are one offer.
            self.offers[-1] = self.offers[-1]._replace(slots=slots | self.offers[-1].slots)
        elif not slots <= self.proposed:
            self.offers.append(Offer(parsed, slots))
            self.confirmed, self._know_offer, self._know_confirm = None, set(), set()
        self.proposed, self._offered_in = slots, (parsed.sweep, sender)
        self._willing |= {(sender, slot): True for slot in slots}
        self._know_offer |= present
        if confirms:
            (self.confirmed,) = slots
            self._know_confirm |= present
