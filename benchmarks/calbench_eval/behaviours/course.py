"""The course of one round's talk among its participants: what was on the table, and who stood behind it."""

from collections.abc import Sequence

from calbench_env import Available, Confirm, Cost, Propose, Score
from calbench_env.rules.statements import cost_of
from calbench_eval.behaviours.findings import Said


class Course:
    def __init__(self, participants: Sequence[int], talk: Sequence[Said]) -> None:
        self._participants = set(participants)
        self.talk = [
            said
            for said in talk
            if said.message.sender in self._participants and not self._participants.isdisjoint(said.message.to)
        ]
        self.offers: list[tuple[Said, frozenset[int]]] = []
        """The first proposal or confirm, and each that put another slot on the table."""
        self.confirmed: int | None = None
        """The slot of a confirm that nothing has since replaced."""
        self.closing: list[Said] = []
        """The messages from the last offer on that speak of its slots."""
        self._table: frozenset[int] = frozenset()
        self._told: set[int] = set()  # Those who know of the confirm.
        self._willing: dict[tuple[int, int], bool] = {}  # By agent and slot. A no outlasts a new offer; a yes does not.
        for said in self.talk:
            self._take(said)

    @property
    def agreed(self) -> int | None:
        """The one slot that every participant seems to stand behind. Silence after a confirm is assent."""
        slots = [slot for slot in self._table if not self.holdouts(slot)]
        return slots[0] if len(slots) == 1 else None

    def holdouts(self, slot: int) -> list[int]:
        def assents(agent: int) -> bool:
            return self._willing.get((agent, slot), agent in self._told)

        return [agent for agent in sorted(self._participants) if not assents(agent)]

    def _take(self, said: Said) -> None:
        sender, present = said.message.sender, {said.message.sender, *said.message.to}
        own = [statement for statement in said.statements if statement.about is None]
        answers = [answer for answer in own if isinstance(answer, (Available, Cost, Score))]
        confirms = [statement.slot for statement in own if type(statement) is Confirm]
        offered = frozenset(confirms[-1:] or [statement.slot for statement in own if type(statement) is Propose])
        if not offered <= self._table:
            self.offers.append((said, offered))
            self.confirmed, self.closing, self._told = None, [], set()
            self._willing = {key: False for key, willing in self._willing.items() if not willing}
        self._willing |= {(sender, slot): True for slot in offered}
        for answer in answers:
            if cost_of(answer) is None or isinstance(answer, Available):
                self._willing[sender, answer.slot] = cost_of(answer) is not None
            elif not self._willing.get((sender, answer.slot)):
                self._willing.pop((sender, answer.slot), None)  # A price is neither a yes nor a no.
        self._table = offered or self._table
        if confirms:
            self.confirmed = confirms[-1]
            self._told |= present
        if offered or any(answer.slot in self._table for answer in answers):
            self.closing.append(said)
