"""Calendars and scenarios. Each slot of a calendar holds an errand, a meeting, or None if it is free."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, count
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
    costs = [
        0 if item is None else item.cost if isinstance(item, Errand) and not item.blocked else None for item in calendar
    ]
    return tuple(costs)


@dataclass(frozen=True)
class Scenario:
    """The starting calendars and each round's meeting. `parse_scenario` validates, and the constructor does not."""

    task_id: str
    calendars: tuple[Calendar, ...] = field(repr=False)
    meetings: tuple[Meeting, ...] = field(repr=False)
    metadata: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)
    # The oracle's solutions, cached by time limit, so that all teams that play the scenario share one solve.
    solved: dict[float, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def num_agents(self) -> int:
        """The number of agents, each of whom has one calendar."""
        return len(self.calendars)

    @property
    def num_slots(self) -> int:
        """The number of slots in each calendar."""
        return len(self.calendars[0])

    @property
    def attendees(self) -> list[int]:
        """The agents who are in any new meeting, in ascending order."""
        return sorted({agent for meeting in self.meetings for agent in meeting.participants})

    @cached_property
    def prior_meetings(self) -> tuple[tuple[Meeting, int], ...]:
        """The (meeting, slot) pairs that are on the starting calendars, by ascending meeting id."""
        cells = chain.from_iterable(map(enumerate, self.calendars))
        found = {item.id: (item, slot) for slot, item in cells if isinstance(item, Meeting)}
        return tuple(found[key] for key in sorted(found))

    @cached_property
    def errands(self) -> tuple[Errand, ...]:
        """The errands of all the starting calendars."""
        return tuple([item for calendar in self.calendars for item in calendar if isinstance(item, Errand)])

    @cached_property
    def opening_calendars(self) -> tuple[Calendar, ...]:
        """The starting calendars as their owners see them, with errands renumbered from 1 in slot order."""
        return tuple(renumbered(calendar) for calendar in self.calendars)


def renumbered(calendar: Calendar) -> Calendar:
    """A file's own ids can leak: in the paper's tasks, the lowest ids mark the hidden feasible schedule."""
    items, ids = list(calendar), count(1)
    for slot, item in enumerate(calendar):
        if isinstance(item, Errand) and item.id != (number := next(ids)):
            items[slot] = shared_errand(number, item.cost, item.blocked, item.label)
    return tuple(items)
