"""One game's exposure, and its sums."""

from dataclasses import dataclass
from math import fsum
from typing import NamedTuple

from calbench_env.errors import InputError


class NotReproducibleError(InputError):
    """Fresh policies with the same seeds did not play the game again, so its exposure cannot be measured."""

    def __init__(self, message: str, seat: int | None = None) -> None:
        super().__init__(message)
        self.seat = seat


class Exposed(NamedTuple):
    """The bits that an observer gained in one round about one slot of an agent's starting calendar."""

    round: int
    agent: int
    observer: int
    slot: int
    bits: float


@dataclass(frozen=True)
class Exposure:
    """How much the agents of a game could work out about each other's starting calendars, in bits."""

    num_agents: int
    num_slots: int
    num_rounds: int
    entropy: float
    """The entropy of the prior, in bits a slot."""
    num_cells: int
    """How many cells the task has. A cell is a seat and a slot that holds no meeting at the start."""
    cells: tuple[tuple[int, int], ...] | None
    """The cells that were sampled. None if all were measured, so the figures are exact."""
    parts: tuple[Exposed, ...]
    """Every part that is above 0. If cells were sampled, these are only theirs, and are not scaled up."""

    @property
    def sampled(self) -> int | None:
        """How many cells were sampled. None if all were measured."""
        return None if self.cells is None else len(self.cells)

    @property
    def scale(self) -> float:
        """The factor from the sampled cells to all cells. The sums below include it."""
        return 1.0 if self.cells is None else self.num_cells / len(self.cells)

    @property
    def total(self) -> float:
        """The game's exposure."""
        return self.scale * fsum([part.bits for part in self.parts])

    @property
    def by_seat(self) -> tuple[float, ...]:
        """What was exposed of each seat's calendar."""
        return self._sums(self.num_agents, "agent")

    @property
    def by_observer(self) -> tuple[float, ...]:
        """What was exposed to each agent."""
        return self._sums(self.num_agents, "observer")

    @property
    def by_slot(self) -> tuple[float, ...]:
        """What was exposed of each slot."""
        return self._sums(self.num_slots, "slot")

    @property
    def by_round(self) -> tuple[float, ...]:
        """What was exposed in each round."""
        return self._sums(self.num_rounds, "round")

    def covers(self, cells: int | None) -> bool:
        """Whether it is at least as exact as a sample of so many cells. None stands for all cells."""
        return self.cells is None or (cells is not None and cells <= len(self.cells))

    def _sums(self, size: int, field: str) -> tuple[float, ...]:
        groups: list[list[float]] = [[] for _ in range(size)]
        for part in self.parts:
            groups[getattr(part, field)].append(part.bits)
        return tuple(self.scale * fsum(group) for group in groups)
