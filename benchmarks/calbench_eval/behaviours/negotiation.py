"""The course of one round's talk among its participants: what was on the table, and who stood behind it."""

from collections.abc import Sequence
from typing import NamedTuple

from calbench_env import Available, Confirm, Propose
from calbench_env.rules.statements import Answer, cost_of, slots_of
from calbench_eval.behaviours.findings import Said


class Offer(NamedTuple):
    said: Said
    slots: frozenset[int]


class Course:
    def __init__(self, participants: Sequence[int], talk: Sequence[Said]) -> None:
        self._participants = set(participants)
        self.talk = [
            said
            for said in talk
            if said.message.sender in self._participants and not self._participants.isdisjoint(said.message.to)
        ]
        self.offers: list[Offer] = []
        """The first proposal or confirm, and each that put another slot on the table."""
        self.table: frozenset[int] = frozenset()
        self.confirmed: int | None = None
        """The slot of a confirm that nothing has since replaced."""
        self._offered_in: tuple[int, int] | None = None  # The sweep and the agent whose turn set the table.
        self._heard: set[int] = set()  # Those who know what is on the table.
        self._told: set[int] = set()  # Those who know of the confirm.
        self._willing: dict[tuple[int, int], bool] = {}  # The last yes or no, by agent and slot.
        for said in self.talk:
            self._take(said)
        if not self.offers:  # Then what all say yes to is all that there is to go by.
            self.table, self._heard = frozenset(slot for _, slot in self._willing), self._participants

    @property
    def agreed(self) -> int | None:
        """The one slot that every participant seems to stand behind. Silence after a confirm is assent."""
        slots = [slot for slot in self.table if not self.holdouts(slot)]
        return slots[0] if len(slots) == 1 else None

    @property
    def closing(self) -> tuple[Said, ...]:
        """The messages from the last offer on that speak of what is on the table."""
        start = self.offers[-1].said.place if self.offers else 0
        return tuple(
            said
            for said in self.talk
            if said.place >= start and any(self.table.intersection(slots_of(each)) for each in said.statements)
        )

    def holdouts(self, slot: int) -> list[int]:
        def assents(agent: int) -> bool:
            return agent in self._heard and self._willing.get((agent, slot), agent in self._told)

        return [agent for agent in sorted(self._participants) if not assents(agent)]

    def _take(self, said: Said) -> None:
        sender = said.message.sender
        own = [statement for statement in said.statements if statement.about is None]
        confirms = [statement.slot for statement in own if type(statement) is Confirm]
        if offered := frozenset(confirms[-1:] or [statement.slot for statement in own if type(statement) is Propose]):
            self._offer(said, offered, bool(confirms))
        for answer in own:
            if isinstance(answer, Answer):
                if cost_of(answer) is None or isinstance(answer, Available):
                    self._willing[sender, answer.slot] = cost_of(answer) is not None
                elif not self._willing.get((sender, answer.slot)):
                    self._willing.pop((sender, answer.slot), None)  # A price is neither a yes nor a no.

    def _offer(self, said: Said, slots: frozenset[int], confirms: bool) -> None:
        sender, present = said.message.sender, {said.message.sender, *said.message.to}
        if self._offered_in == (said.sweep, sender) and not confirms and self.confirmed is None:
            slots |= self.table  # The proposals of one turn are one offer.
            self.offers[-1] = self.offers[-1]._replace(slots=slots | self.offers[-1].slots)
        elif not slots <= self.table:
            self.offers.append(Offer(said, slots))
            self.confirmed, self._heard, self._told = None, set(), set()
        self.table, self._offered_in = slots, (said.sweep, sender)
        self._willing |= {(sender, slot): True for slot in slots}
        self._heard |= present
        if confirms:
            (self.confirmed,) = slots
            self._told |= present
