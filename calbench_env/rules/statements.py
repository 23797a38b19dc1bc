"""Typed statements: the structured content of messages, which every kind of policy can send and read.

A statement is about its sender unless `about` names another agent. Statements are not binding and may be false.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

TOP_SCORE = 11


@dataclass(frozen=True, slots=True)
class Ask:
    """Asks the recipients about all their slots."""

    kind: ClassVar[str] = "ask"
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Propose:
    """Proposes a slot for this round's meeting."""

    kind: ClassVar[str] = "propose"
    slot: int
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Available:
    """Says whether the sender can clear a slot."""

    kind: ClassVar[str] = "available"
    slot: int
    value: bool
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Cost:
    """Says what clearing a slot costs the sender. A `value` of None means that it cannot be cleared."""

    kind: ClassVar[str] = "cost"
    slot: int
    value: int | None
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Score:
    """Rates a slot from 0 (the sender cannot clear it) to 11 (it is free)."""

    kind: ClassVar[str] = "score"
    slot: int
    value: int
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Confirm:
    """Announces the slot chosen for this round's meeting."""

    kind: ClassVar[str] = "confirm"
    slot: int
    about: int | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """Proposes moving an earlier meeting that the sender shares with the recipients."""

    kind: ClassVar[str] = "move"
    from_slot: int
    to_slot: int
    about: int | None = None


Answer = Available | Cost | Score
Statement = Ask | Propose | Available | Cost | Score | Confirm | Move
"""Any typed statement that a message can carry."""


def score_of(cost: int | None) -> int:
    """The truthful score of a slot with this clearing cost."""
    return 0 if cost is None else max(1, TOP_SCORE - cost)


@lru_cache(maxsize=8192)  # The same answers recur in every game, and a look-up is faster than building one.
def answer_of(kind: str, slot: int, cost: int | None) -> Statement:
    """The truthful `available`, `cost` or `score` of a slot with this clearing cost."""
    if kind == Available.kind:
        return Available(slot, cost is not None)
    return Cost(slot, cost) if kind == Cost.kind else Score(slot, score_of(cost))


def cost_of(answer: Answer) -> int | None:
    """The lowest clearing cost consistent with an answer, or None if it says that the slot cannot be cleared."""
    if isinstance(answer, Cost):
        return answer.value
    if not answer.value:
        return None
    return 0 if isinstance(answer, Available) else TOP_SCORE - answer.value


def slots_of(statement: Statement) -> tuple[int, ...]:
    if isinstance(statement, Move):
        return (statement.from_slot, statement.to_slot)
    return () if isinstance(statement, Ask) else (statement.slot,)
