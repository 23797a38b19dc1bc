"""A calendar is a tuple of slots. Each slot holds an errand, a meeting, or None if it is free."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any


@dataclass(frozen=True, slots=True)
class Errand:
    """A private calendar item. Its owner pays `cost` to move it. A blocked errand cannot move."""

    id: int
    cost: int
    blocked: bool = False
    label: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle several times faster than a dataclass does by default, and unpickle through `shared_errand`."""
        return shared_errand, (self.id, self.cost, self.blocked, self.label)


@dataclass(frozen=True, slots=True)
class Meeting:
    """A shared calendar item. `participants` is in ascending order, and each pays `cost` if the meeting moves."""

    id: int
    participants: tuple[int, ...]
    cost: int = 1
    speaker_order: tuple[int, ...] | None = None

    @property
    def leader(self) -> int:
        """The lowest-numbered participant. Policies may let it coordinate, but the rules give it no special power."""
        return self.participants[0]


Item = Errand | Meeting
Calendar = tuple[Item | None, ...]


@lru_cache(maxsize=16384)
def shared_errand(*fields: Any) -> Errand:
    """Equal errands recur across scenarios. Reusing the instances saves most of the time and memory of a reset."""
    return Errand(*fields)


def is_movable(item: Item | None) -> bool:
    return item is not None and not (isinstance(item, Errand) and item.blocked)


def clearing_costs(calendar: Calendar) -> tuple[int | None, ...]:
    """Each slot's clearing cost: 0 if free, the errand's cost if it can move to a free slot, and otherwise None."""
    if all(calendar):
        return (None,) * len(calendar)
    return tuple(
        [
            0 if item is None else item.cost if isinstance(item, Errand) and not item.blocked else None
            for item in calendar
        ]
    )
