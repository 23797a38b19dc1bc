"""The actions that an agent can take."""

from collections.abc import Sequence
from dataclasses import dataclass

from calbench_env.rules.statements import Statement


@dataclass(frozen=True, slots=True)
class Send:
    """Send one message to one or more agents. Allowed in the talk phase."""

    to: Sequence[int]
    statements: Sequence[Statement] = ()
    text: str = ""


@dataclass(frozen=True, slots=True)
class Reschedule:
    """Move an item to another slot of the agent's own calendar. Allowed in the voluntary and decision phases."""

    from_slot: int
    to_slot: int


@dataclass(frozen=True, slots=True)
class Schedule:
    """Put this round's meeting in a slot of the agent's own calendar. Allowed in the decision phase."""

    slot: int


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A model's reply that could not be parsed into actions. The turn is rejected with `reason`."""

    reason: str


Action = Send | Reschedule | Schedule
Turn = Sequence[Action | Unreadable]
"""The actions that an agent takes in one turn. An empty list passes."""
