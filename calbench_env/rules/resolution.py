"""Resolution: a round's sealed batches apply together, or not at all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from calbench_env.rules.actions import Reschedule, Schedule, Turn
from calbench_env.rules.calendar import Calendar, Meeting


class Failure(StrEnum):
    """Why a round failed. Where several reasons hold, the first of these is recorded."""

    DECLINED = "declined"
    INVALID = "invalid"
    MISMATCH = "mismatch"
    HALF_MOVED = "half_moved"


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a round ended: in a slot, or in a failure and the agents behind it."""

    slot: int | None
    failure: Failure | None = None
    culprits: tuple[int, ...] = ()


def resolve(
    meeting: Meeting, calendars: Sequence[Calendar], batches: Mapping[int, Turn], forfeited: Collection[int]
) -> Outcome:
    """Judge checked batches. `forfeited` agents have an empty one because they ran out of retries."""
    absent = [agent for agent in meeting.participants if not batches[agent]]
    if declined := tuple(agent for agent in absent if agent not in forfeited):
        return Outcome(None, Failure.DECLINED, declined)
    if absent:
        return Outcome(None, Failure.INVALID, tuple(absent))

    slots = {action.slot for batch in batches.values() for action in batch if isinstance(action, Schedule)}
    if len(slots) > 1:
        return Outcome(None, Failure.MISMATCH, meeting.participants)
    if culprits := _half_movers(calendars, batches):
        return Outcome(None, Failure.HALF_MOVED, culprits)
    return Outcome(slots.pop())


def _half_movers(calendars: Sequence[Calendar], batches: Mapping[int, Turn]) -> tuple[int, ...]:
    """Those who left a moved meeting behind, or all of its attendees if they chose different slots."""
    targets: dict[Meeting, dict[int, int]] = {}
    for agent, batch in batches.items():
        for move in batch:
            if isinstance(move, Reschedule) and isinstance(item := calendars[agent][move.from_slot], Meeting):
                targets.setdefault(item, {})[agent] = move.to_slot
    culprits: set[int] = set()
    for moved, chosen in targets.items():
        split = len(set(chosen.values())) > 1
        culprits.update(agent for agent in moved.participants if split or agent not in chosen)
    return tuple(sorted(culprits))


def apply_batch(calendar: Calendar, batch: Turn, meeting: Meeting) -> tuple[Calendar, int]:
    """The calendar after a checked batch, and what the batch costs."""
    after = list(calendar)
    cost = 0
    for action in batch:
        if isinstance(action, Reschedule):
            after[action.from_slot] = None
    for action in batch:
        if isinstance(action, Schedule):
            after[action.slot] = meeting
        elif isinstance(action, Reschedule):
            item = after[action.to_slot] = calendar[action.from_slot]
            assert item is not None
            cost += item.cost
    return tuple(after), cost
