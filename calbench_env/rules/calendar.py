"""What a calendar holds."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any


@dataclass(frozen=True, slots=True)
class Errand:
    """A private item. Its owner pays `cost` to move it, unless it is blocked and never moves."""

    id: int
    cost: int
    blocked: bool = False
    label: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Several times as quick as a dataclass's own way, and an unpickled errand is shared like any other."""
        return _unpickled, (self.id, self.cost, self.blocked, self.label)


@dataclass(frozen=True, slots=True)
class Meeting:
    """A shared item. Each of its participants (in ascending order) pays `cost` when it moves."""

    id: int
    participants: tuple[int, ...]
    cost: int = 1
    speaker_order: tuple[int, ...] | None = None

    @property
    def leader(self) -> int:
        """The lowest-numbered participant. The rules give it no power; it is a convention to meet on."""
        return self.participants[0]


Item = Errand | Meeting
Calendar = tuple[Item | None, ...]

# Errands recur from one scenario to the next, and sharing them saves most of the time and memory of a reset.
shared_errand = lru_cache(maxsize=16384)(Errand)


def _unpickled(*fields: Any) -> Errand:
    return shared_errand(*fields)


def is_movable(item: Item | None) -> bool:
    return item is not None and not (isinstance(item, Errand) and item.blocked)


def clearing_costs(calendar: Calendar) -> tuple[int | None, ...]:
    """For each slot: 0 if it is free, its errand's cost if that can go to a free slot, and otherwise None."""
    if all(calendar):
        return (None,) * len(calendar)
    return tuple(
        [
            0 if item is None else item.cost if isinstance(item, Errand) and not item.blocked else None
            for item in calendar
        ]
    )
