"""Collects the claims in one message, and converts them to statements."""

from collections.abc import Iterable, Iterator

from calbench_env.limits import MAX_COST
from calbench_env.rules.statements import TOP_SCORE, Ask, Available, Confirm, Cost, Move, Propose, Score, Statement
from calbench_env.text_reader.found import Found, Vague
from calbench_env.text_reader.stances import Act, Stance
from calbench_env.text_reader.subjects import SPEAKER, Subjects


class Claims:
    """A message's claims so far. A later claim about a slot replaces an earlier one of the same kind."""

    def __init__(self, sender: int, num_agents: int) -> None:
        self._sender, self._num_agents = sender, num_agents
        self._values: dict[tuple[Act, int, int], int] = {}  # By act, subject and slot.
        self._others: dict[Statement, None] = {}
        self._vague: dict[int, str] = {}

    def add(self, stance: Stance, subjects: Subjects, slots: tuple[int, ...]) -> None:
        if stance.act is Act.ASK:
            self._others[Ask()] = None
        elif stance.act is Act.MOVE:
            self._others |= {Move(*slots): None} if len(slots) == 2 else {}
        elif stance.act is not Act.VOID:
            self._values |= {
                (stance.act, agent, slot): stance.value for agent in self._agents(subjects) for slot in slots
            }

    def add_vague(self, grade: str, subjects: Subjects, slots: Iterable[int]) -> None:
        if self._sender in self._agents(subjects):
            self._vague |= dict.fromkeys(slots, grade)

    def retract(self, act: Act, subjects: Subjects, slots: Iterable[int]) -> None:
        for slot in slots:
            for agent in self._agents(subjects):
                self._values.pop((act, agent, slot), None)

    def named(self, subjects: Subjects) -> set[int]:
        """Return the slots of these agents about which the message has made a claim."""
        agents = self._agents(subjects)
        return {slot for _, agent, slot in self._values if agent in agents} | self._vague.keys()

    def found(self) -> Found:
        # Costs and scores come after a plain yes, because policies use the latest answer.
        statements = sorted(self._statements(), key=lambda statement: isinstance(statement, (Cost, Score)))
        vague = (Vague(*pair) for pair in self._vague.items() if (Act.COST, self._sender, pair[0]) not in self._values)
        stated = {slot for act, agent, slot in self._values if agent == self._sender and act is not Act.GUESS}
        implied = (
            Available(slot, bool(value))
            for (act, agent, slot), value in self._values.items()
            if act is Act.GUESS and agent == self._sender and slot not in stated and slot not in self._vague
        )
        return Found((*statements, *self._others), tuple(vague), implied=tuple(implied))

    def _statements(self) -> Iterator[Statement]:
        for (act, agent, slot), value in self._values.items():
            about = None if agent == self._sender else agent
            also = {other for other in (Act.AVAILABLE, Act.COST, Act.CONFIRM) if (other, agent, slot) in self._values}
            match act:
                case Act.AVAILABLE if value or also == {act}:
                    yield Available(slot, bool(value), about)
                case Act.HOLDS if not also and (about is not None or slot not in self._vague):
                    yield Available(slot, bool(value), about)
                case Act.PROPOSE if Act.CONFIRM not in also:
                    yield Propose(slot, about)
                case Act.CONFIRM:
                    yield Confirm(slot, about)
                case Act.COST if value <= MAX_COST:
                    yield Cost(slot, value, about)
                case Act.SCORE if value <= TOP_SCORE:
                    yield Score(slot, value, about)

    def _agents(self, subjects: Subjects) -> list[int]:
        return [self._sender if agent == SPEAKER else agent for agent in subjects if agent < self._num_agents]
