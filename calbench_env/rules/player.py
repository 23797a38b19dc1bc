"""A player's side of the game: the view that it is shown, and the actions that it can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from calbench_env.rules.scenario import Calendar, Meeting, clearing_costs
from calbench_env.rules.statements import Statement


class Phase(StrEnum):
    """The phase of the current round, or OVER once the game has ended."""

    TALK = "talk"
    VOLUNTARY = "voluntary"
    DECISION = "decision"
    OVER = "over"


# Aliases for code that runs on every turn, where an enum attribute lookup is several times slower.
TALK, VOLUNTARY, DECISION, OVER = Phase


@dataclass(frozen=True, slots=True)
class Message:
    """A delivered message."""

    sender: int
    to: tuple[int, ...]
    statements: tuple[Statement, ...]
    text: str

    def subject_of(self, statement: Statement) -> int:
        """The agent that one of this message's statements is about."""
        return self.sender if statement.about is None else statement.about


# A view is built on every turn, and a named tuple builds four times faster than a frozen dataclass of this size.
class View(NamedTuple):
    """An immutable snapshot of all that one agent may know. Rounds, sweeps, agents and slots count from 0."""

    agent: int
    num_agents: int
    calendar: Calendar
    cost: int
    """What this agent has paid so far."""
    round: int
    num_rounds: int
    meeting: Meeting
    phase: Phase
    my_turn: bool
    sweep: int
    sweeps_left: int
    """The most sweeps that talk can still take, this one included. 0 once talk has ended."""
    messages: tuple[Message, ...]
    """This round's messages to and from this agent, oldest first."""
    inbox: tuple[Message, ...]
    """The messages that this agent has received since its last turn."""
    rejection: str | None
    """Why this agent's last attempt at a turn in this round was rejected, or None if it was not."""
    retries_left: int
    results: tuple[bool | None, ...]
    """Whether each finished round succeeded, or None for a round that this agent took no part in."""

    @property
    def num_slots(self) -> int:
        """The number of slots in each calendar."""
        return len(self.calendar)

    @property
    def is_participant(self) -> bool:
        """Whether this agent is a participant of this round's meeting."""
        return self.agent in self.meeting.participants

    @property
    def is_leader(self) -> bool:
        """Whether this agent is the lowest-numbered participant of this round's meeting."""
        return self.agent == self.meeting.participants[0]

    @property
    def others(self) -> tuple[int, ...]:
        """The participants of this round's meeting, other than this agent."""
        own = self.agent
        return tuple([agent for agent in self.meeting.participants if agent != own])

    def clearing_costs(self) -> tuple[int | None, ...]:
        """What it costs this agent to clear each slot, or None for a slot that it cannot clear."""
        return clearing_costs(self.calendar)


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
