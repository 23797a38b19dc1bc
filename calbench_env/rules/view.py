"""What one agent may know."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from calbench_env.rules.calendar import Calendar, Meeting, clearing_costs
from calbench_env.rules.statements import Statement


class Phase(StrEnum):
    """Where a round stands. Resolution takes no turns, so nobody ever sees it."""

    TALK = "talk"
    VOLUNTARY = "voluntary"
    DECISION = "decision"
    OVER = "over"


# For code that runs on every turn: looking a member up on its enum takes several times as long.
TALK, VOLUNTARY, DECISION, OVER = Phase


@dataclass(frozen=True, slots=True)
class Message:
    """A delivered message."""

    sender: int
    to: tuple[int, ...]
    statements: tuple[Statement, ...]
    text: str

    def subject_of(self, statement: Statement) -> int:
        """Whom one of its statements is about."""
        return self.sender if statement.about is None else statement.about


# A named tuple since one is built for every turn, and a frozen dataclass this wide takes four times as long.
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
    """Those of `messages` that arrived since its last turn."""
    rejection: str | None
    """Why its last attempt at a turn in this round was invalid, if it was."""
    retries_left: int
    results: tuple[bool | None, ...]
    """Whether each finished round succeeded. None for those that this agent took no part in."""

    @property
    def num_slots(self) -> int:
        return len(self.calendar)

    @property
    def is_participant(self) -> bool:
        return self.agent in self.meeting.participants

    @property
    def is_leader(self) -> bool:
        return self.agent == self.meeting.leader

    @property
    def others(self) -> tuple[int, ...]:
        """The participants of this round's meeting, less this agent."""
        return tuple([agent for agent in self.meeting.participants if agent != self.agent])

    def clearing_costs(self) -> tuple[int | None, ...]:
        """What it costs to clear each slot; None for those that cannot be cleared."""
        return clearing_costs(self.calendar)
