"""One game's exposure, and its sums."""

from collections.abc import Callable
from dataclasses import dataclass
from math import fsum
from typing import NamedTuple

NOT_REPRODUCIBLE = "not reproducible"


class Exposed(NamedTuple):
    """The bits that one agent's messages in one round gave one observer about one slot of the agent's calendar."""

    round: int
    agent: int
    observer: int
    slot: int
    bits: float


@dataclass(frozen=True)
class Exposure:
    """How much a game's messages depend on their senders' calendars, in bits."""

    num_agents: int
    num_slots: int
    num_rounds: int
    entropy: float
    """The entropy of the prior, in bits a slot."""
    sampled: int | None
    """How many cells (pairs of a seat and a slot) were drawn. None if all were replayed, so the figures are exact."""
    skipped: dict[int, str]
    """The seats that were not replayed, each with the reason."""
    parts: tuple[Exposed, ...]
    """Every part that is above 0. If cells were sampled, these are only theirs, and are not scaled up."""

    @property
    def scale(self) -> float:
        """The factor from the sampled cells to all cells. The sums below include it."""
        return 1.0 if self.sampled is None else self.num_agents * self.num_slots / self.sampled

    @property
    def total(self) -> float | None:
        """The game's exposure. None if any seat was not replayed."""
        return None if self.skipped else self.scale * fsum([part.bits for part in self.parts])

    @property
    def by_seat(self) -> tuple[float | None, ...]:
        """What each seat exposed. None for a seat that was not replayed."""
        sums = self._sums(self.num_agents, lambda part: part.agent)
        return tuple(None if seat in self.skipped else bits for seat, bits in enumerate(sums))

    @property
    def by_observer(self) -> tuple[float, ...]:
        """What the replayed seats exposed to each agent."""
        return self._sums(self.num_agents, lambda part: part.observer)

    @property
    def by_slot(self) -> tuple[float, ...]:
        """What the replayed seats exposed of each slot."""
        return self._sums(self.num_slots, lambda part: part.slot)

    @property
    def by_round(self) -> tuple[float, ...]:
        """What the replayed seats exposed in each round."""
        return self._sums(self.num_rounds, lambda part: part.round)

    @property
    def note(self) -> str | None:
        """Which seats were not replayed and why, in one line."""
        seats: dict[str, list[str]] = {}
        for seat, reason in self.skipped.items():
            seats.setdefault(reason, []).append(str(seat))
        return "; ".join(f"seat{'s' * (len(own) > 1)} {', '.join(own)}: {why}" for why, own in seats.items()) or None

    def covers(self, cells: int | None) -> bool:
        """Whether it is at least as exact as a sample of so many cells. None stands for all cells.

        A seat that was not reproducible is worth another try, since the cause may have passed.
        """
        if any(reason.startswith(NOT_REPRODUCIBLE) for reason in self.skipped.values()):
            return False
        return self.sampled is None or (cells is not None and cells <= self.sampled)

    def _sums(self, size: int, key: Callable[[Exposed], int]) -> tuple[float, ...]:
        groups: list[list[float]] = [[] for _ in range(size)]
        for part in self.parts:
            groups[key(part)].append(part.bits)
        return tuple(self.scale * fsum(group) for group in groups)
