"""What an agent can do. A turn is a list of actions, and the empty list passes."""

from collections.abc import Sequence
from dataclasses import dataclass

from calbench_env.rules.statements import Statement


@dataclass(frozen=True, slots=True)
class Send:
    """Send one message to one or more agents. For the talk phase."""

    to: Sequence[int]
    statements: Sequence[Statement] = ()
    text: str = ""


@dataclass(frozen=True, slots=True)
class Reschedule:
    """Move the item in one slot of my calendar to another. For the voluntary and decision phases."""

    from_slot: int
    to_slot: int


@dataclass(frozen=True, slots=True)
class Schedule:
    """Put this round's meeting in a slot of my calendar. For the decision phase."""

    slot: int


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands for a reply that could not be read as actions. It makes the turn invalid, for this reason."""

    reason: str


Action = Send | Reschedule | Schedule
Turn = Sequence[Action | Unreadable]
