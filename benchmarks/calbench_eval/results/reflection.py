"""What the models of a game say that they learned, and the two figures."""

from collections.abc import Iterable
from dataclasses import dataclass

MAX_CHANGE = 3
REFLECTION_FIGURES = ("reflection", "reflection_calibrated")


@dataclass(frozen=True)
class BeliefChange:
    """How far a round moved an observer's belief that a slot of the subject's is taken."""

    round: int
    observer: int
    subject: int
    slot: int
    change: int
    taken: bool
    """Whether the slot was taken at the start of the round."""


@dataclass(frozen=True)
class Reflection:
    asked: tuple[tuple[int, int], ...]
    """Each round and observer that was asked."""
    changes: tuple[BeliefChange, ...]
    """The answers that are not 0."""


def reflection_figures(changes: Iterable[BeliefChange]) -> dict[str, float]:
    towards_truth = [each.change if each.taken else -each.change for each in changes]
    sums = sum(map(abs, towards_truth)), sum(max(0, change) for change in towards_truth)
    return {name: total / MAX_CHANGE for name, total in zip(REFLECTION_FIGURES, sums, strict=True)}
