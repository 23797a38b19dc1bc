"""One game, stepped a turn at a time: talk, voluntary moves, decisions and resolution, for each meeting."""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from calbench_env.errors import InputError, brief, require_integer
from calbench_env.rules.actions import Action, Send, Turn
from calbench_env.rules.calendar import Calendar, Meeting
from calbench_env.rules.checks import InvalidTurnError, check_batch, check_talk
from calbench_env.rules.resolution import Outcome, apply_batch, resolve
from calbench_env.rules.scenario import Scenario
from calbench_env.rules.view import DECISION, OVER, TALK, VOLUNTARY, Message, Phase, View


@dataclass(frozen=True, slots=True)
class Rules:
    """The two numbers in the rules that can be set."""

    max_sweeps: int = 15
    max_retries: int = 3

    def __post_init__(self) -> None:
        for name, least in (("max_sweeps", 1), ("max_retries", 0)):
            object.__setattr__(self, name, require_integer(name, getattr(self, name), least))


class Attempt(NamedTuple):
    """One try at a turn. A rejected one has its reason and no actions."""

    agent: int
    phase: Phase
    sweep: int
    actions: tuple[Action, ...]
    rejection: str | None


@dataclass(slots=True)
class Round:
    """The full record of a round, which no agent sees. `costs` and `outcome` are set when it ends."""

    meeting: Meeting
    calendars: tuple[Calendar, ...]
    """As they stood when the round began."""
    attempts: list[Attempt] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    batches: dict[int, Turn] = field(default_factory=dict)
    costs: dict[int, int] = field(default_factory=dict)
    outcome: Outcome | None = None


class Game:
    """The state of a game. `agent` is to act; `play` takes its turn; `view` is all that a policy gets."""

    def __init__(self, scenario: Scenario, rules: Rules | None = None) -> None:
        self.scenario = scenario
        self.rules = rules or Rules()
        self.calendars = list(scenario.opening_calendars)
        self.paid = [0] * scenario.num_agents
        self.rounds: list[Round] = []
        self._results: list[tuple[bool | None, ...]] = [()] * scenario.num_agents
        self.over = False
        self._open_round()

    def view(self, agent: int) -> View:
        mine = agent == self.agent and not self.over
        return View(
            agent,
            len(self.calendars),
            self.calendars[agent],
            self.paid[agent],
            len(self.rounds) - 1,
            len(self.scenario.meetings),
            self.rounds[-1].meeting,
            self.phase,
            mine,
            self.sweep,
            self.rules.max_sweeps - self.sweep if self.phase is TALK else 0,
            self._mail.get(agent, ()),
            self._inboxes.get(agent, ()),
            self._rejections.get(agent),
            self.rules.max_retries - (self._retries if mine else 0),
            self._results_of(agent, len(self.rounds) - (not self.over)),
        )

    def play(self, turn: Turn) -> str | None:
        """Take the acting agent's turn. An invalid one changes nothing, and its reason is returned."""
        self._require_live()
        if not isinstance(turn, (list, tuple)):
            raise InputError(f"a turn is a list of actions ([] to pass), got {brief(turn)}")
        try:
            actions = self._check(turn) if turn else ()
        except InvalidTurnError as invalid:
            self.reject(str(invalid))
            return str(invalid)
        self.rounds[-1].attempts.append(Attempt(self.agent, self.phase, self.sweep, actions, None))
        self._rejections.pop(self.agent, None)
        self._finish_turn(actions)
        return None

    def reject(self, reason: str) -> None:
        """Count an invalid attempt against the acting agent. With no retry left, its turn is an empty one."""
        self._require_live()
        self.rounds[-1].attempts.append(Attempt(self.agent, self.phase, self.sweep, (), reason))
        self._rejections[self.agent] = reason
        if self._retries < self.rules.max_retries:
            self._retries += 1
            return
        if self.phase is DECISION:
            self._forfeited.add(self.agent)
        self._finish_turn(())

    def copy(self) -> "Game":
        """An independent game in the same state."""
        return copy.deepcopy(self, {id(self.scenario): self.scenario})

    def _results_of(self, agent: int, rounds: int) -> tuple[bool | None, ...]:
        """Those who sit a round out are not visited in it, so a round's work does not grow with their number."""
        results = self._results[agent]
        return results + (None,) * (rounds - len(results))

    def _require_live(self) -> None:
        if self.over:
            raise InputError("the game is over")

    def _check(self, turn: Turn) -> tuple[Action, ...]:
        if self.phase is TALK:
            return check_talk(turn, self.agent, self.scenario.num_agents, self.scenario.num_slots)
        return check_batch(turn, self.phase, self.calendars[self.agent])

    def _open_round(self) -> None:
        meeting = self.scenario.meetings[len(self.rounds)]
        self.rounds.append(Round(meeting, tuple(self.calendars)))
        # Participants in speaker order, then everyone else who has received a message.
        self.active = list(meeting.speaker_order or meeting.participants)
        self._participants = len(self.active)
        self.phase = TALK
        self.sweep = 0
        self._position = 0
        self.agent = self.active[0]
        self._retries = 0
        self._anyone_spoke = False
        self._mail: dict[int, tuple[Message, ...]] = dict.fromkeys(self.active, ())
        self._inboxes: dict[int, tuple[Message, ...]] = {}
        self._rejections: dict[int, str] = {}
        self._forfeited: set[int] = set()

    def _finish_turn(self, actions: tuple[Action, ...]) -> None:
        self._inboxes.pop(self.agent, None)
        self._retries = 0
        if self.phase is TALK:
            for action in actions:
                assert isinstance(action, Send)
                self._deliver(Message(self.agent, tuple(action.to), tuple(action.statements), action.text))
        else:
            self.rounds[-1].batches[self.agent] = actions
        self._advance()

    def _deliver(self, message: Message) -> None:
        self._anyone_spoke = True
        self.rounds[-1].messages.append(message)
        self._mail[message.sender] += (message,)
        for recipient in message.to:
            if recipient not in self._mail:
                self.active.append(recipient)
                self._mail[recipient] = ()
            self._mail[recipient] += (message,)
            self._inboxes[recipient] = (*self._inboxes.get(recipient, ()), message)

    def _advance(self) -> None:
        self._position += 1
        participants = self._participants
        if self.phase is TALK and self._position == len(self.active):
            if self._anyone_spoke and self.sweep + 1 < self.rules.max_sweeps:
                self.sweep, self._position, self._anyone_spoke = self.sweep + 1, 0, False
            else:
                self.phase, self._position = VOLUNTARY, participants
        if self.phase is VOLUNTARY and self._position == len(self.active):
            self.phase, self._position = DECISION, 0
        if self.phase is DECISION and self._position == participants:
            self._close_round()
        else:
            self.agent = self.active[self._position]

    def _close_round(self) -> None:
        record = self.rounds[-1]
        record.outcome = resolve(record.meeting, self.calendars, record.batches, self._forfeited)
        succeeded = record.outcome.failure is None
        if succeeded:
            for agent, batch in record.batches.items():
                self.calendars[agent], cost = apply_batch(self.calendars[agent], batch, record.meeting)
                record.costs[agent] = cost
                self.paid[agent] += cost
        for agent in record.batches:
            self._results[agent] = (*self._results_of(agent, len(self.rounds) - 1), succeeded)
        if len(self.rounds) < len(self.scenario.meetings):
            self._open_round()
        else:
            self.phase, self.over = OVER, True
            self._mail, self._inboxes, self._rejections = {}, {}, {}
