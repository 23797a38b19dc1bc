"""The end of a round: the agents' batches, submitted unseen by each other, all apply or none does."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from calbench_env.rules.actions import Reschedule, Schedule, Turn
from calbench_env.rules.scenario import Calendar, Meeting


class Failure(StrEnum):
    """Why a round failed. If several reasons hold, the first in this order is recorded."""

    DECLINED = "declined"  # A participant submitted an empty decision.
    INVALID = "invalid"  # A participant ran out of retries in the decision phase.
    MISMATCH = "mismatch"  # The participants scheduled different slots.
    HALF_MOVED = "half_moved"  # An earlier meeting was not moved to the same slot by all its participants.
    CRASHED = "crashed"  # A policy crashed or ran out of time, in this round or an earlier one.


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a round ended: the meeting's slot, or the failure and the agents who caused it (`culprits`)."""

    slot: int | None
    failure: Failure | None = None
    culprits: tuple[int, ...] = ()


def resolve(
    meeting: Meeting, calendars: Sequence[Calendar], batches: Mapping[int, Turn], forfeited: Collection[int]
) -> Outcome:
    """Decide a round's outcome from valid batches. `forfeited` lists the agents who ran out of retries."""
    if absent := [agent for agent in meeting.participants if not batches[agent]]:
        declined = tuple(agent for agent in absent if agent not in forfeited)
        return Outcome(None, Failure.DECLINED, declined) if declined else Outcome(None, Failure.INVALID, tuple(absent))

    slots = {action.slot for batch in batches.values() for action in batch if isinstance(action, Schedule)}
    if len(slots) > 1:
        return Outcome(None, Failure.MISMATCH, meeting.participants)
    if culprits := _half_movers(calendars, batches):
        return Outcome(None, Failure.HALF_MOVED, culprits)
    return Outcome(slots.pop())


def _half_movers(calendars: Sequence[Calendar], batches: Mapping[int, Turn]) -> tuple[int, ...]:
    """The agents who did not move a meeting that others moved, or all its participants if their targets differ."""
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
    """Return the calendar after a valid batch, and the cost of the batch."""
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
