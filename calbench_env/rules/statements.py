"""The vocabulary that every kind of policy shares.

A statement is about its sender unless `about` names another agent. Nothing binds, and nothing has to be true.
"""

from dataclasses import dataclass
from typing import ClassVar

TOP_SCORE = 11


@dataclass(frozen=True, slots=True)
class Ask:
    """Tell me about all your slots."""

    kind: ClassVar[str] = "ask"
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Propose:
    """How about this slot?"""

    kind: ClassVar[str] = "propose"
    slot: int
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Available:
    """I can, or cannot, clear this slot."""

    kind: ClassVar[str] = "available"
    slot: int
    value: bool
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Cost:
    """Clearing this slot costs me `value`. None: I cannot clear it."""

    kind: ClassVar[str] = "cost"
    slot: int
    value: int | None
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Score:
    """How much I like this slot, from 0 (I cannot clear it) to 11 (it is free)."""

    kind: ClassVar[str] = "score"
    slot: int
    value: int
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Confirm:
    """The meeting goes here."""

    kind: ClassVar[str] = "confirm"
    slot: int
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """Let us move the earlier meeting that we share."""

    kind: ClassVar[str] = "move"
    from_slot: int
    to_slot: int
    about: int | None = None


Answer = Available | Cost | Score
Statement = Ask | Propose | Available | Cost | Score | Confirm | Move


def score_of(cost: int | None) -> int:
    """The truthful score of a slot with this clearing cost."""
    return 0 if cost is None else max(1, TOP_SCORE - cost)


def cost_of(answer: Answer) -> int | None:
    """The least clearing cost that fits an answer, or None if it says that the slot cannot be cleared."""
    if isinstance(answer, Cost):
        return answer.value
    if not answer.value:
        return None
    return 0 if isinstance(answer, Available) else TOP_SCORE - answer.value


def slots_of(statement: Statement) -> tuple[int, ...]:
    """The slots that a statement names."""
    if isinstance(statement, Move):
        return (statement.from_slot, statement.to_slot)
    return () if isinstance(statement, Ask) else (statement.slot,)
