"""The order of play. A game has one round for each meeting, and a round has four steps.

1. Talk: the participants, and anyone who has received a message, take turns to send messages. One turn for each is a
   sweep. Talk ends after a sweep with no message, or after `max_sweeps`.
2. Voluntary: each non-participant who received a message submits a batch of moves on its own calendar.
3. Decision: each participant submits a batch of moves and one `Schedule`, or declines with an empty turn.
4. Resolution: all the batches apply if they agree, and otherwise none does.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from calbench_env.errors import InputError, brief
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.player import DECISION, TALK, Action, Message, Phase, Reschedule, Schedule, Send, Turn, View
from calbench_env.rules.scenario import Calendar, Meeting, Scenario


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


def resolve(meeting: Meeting, calendars: list[Calendar], batches: dict[int, Turn], forfeited: set[int]) -> Outcome:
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


def _half_movers(calendars: list[Calendar], batches: dict[int, Turn]) -> tuple[int, ...]:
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


_from_fields = tuple.__new__  # Every turn makes two named tuples, and their own constructors take twice as long.


@dataclass(frozen=True, slots=True)
class Rules:
    """The configurable limits: sweeps of talk in a round, and retries after an invalid turn."""

    max_sweeps: int = 15
    max_retries: int = 3


class Attempt(NamedTuple):
    """One attempt at a turn. A rejected attempt has no actions, and `rejection` gives the reason."""

    agent: int
    phase: Phase
    sweep: int
    actions: tuple[Action, ...]
    rejection: str | None


@dataclass(slots=True)
class Round:
    """The full record of a round, which no agent sees. `costs` and `outcome` are set when it ends."""

    meeting: Meeting
    calendars: tuple[Calendar, ...]  # The calendars at the start of the round.
    attempts: list[Attempt] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    batches: dict[int, Turn] = field(default_factory=dict)
    costs: dict[int, int] = field(default_factory=dict)
    outcome: Outcome | None = None


class Game:
    """The state of a game. `agent` is the agent to act, and `play` takes its turn. Policies get only a `view`."""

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
        mine, rounds, results = agent == self.agent and not self.over, self.rounds, self._results[agent]
        finished = len(rounds) - (not self.over)
        fields = (
            agent,
            len(self.calendars),
            self.calendars[agent],
            self.paid[agent],
            len(rounds) - 1,
            len(self.scenario.meetings),
            rounds[-1].meeting,
            self.phase,
            mine,
            self.sweep,
            self.rules.max_sweeps - self.sweep if self.phase is TALK else 0,
            self._mail.get(agent, ()),
            self._inboxes.get(agent, ()),
            self._rejections.get(agent),
            self.rules.max_retries - (self._retries if mine else 0),
            results if len(results) == finished else self._results_of(agent, finished),
        )
        return _from_fields(View, fields)

    def play(self, turn: Turn) -> str | None:
        """Play the acting agent's turn. If it is invalid, apply none of it, use up a retry, and return the reason."""
        if self.over:
            raise InputError("the game is over")
        if not isinstance(turn, (list, tuple)):
            raise InputError(f"a turn is a list of actions ([] to pass), got {brief(turn)}")
        agent, phase, calendars = self.agent, self.phase, self.calendars
        try:
            actions = check_turn(turn, phase, agent, len(calendars), calendars[agent]) if turn else ()
        except InvalidTurnError as invalid:
            self.reject(str(invalid))
            return str(invalid)
        self._apply(_from_fields(Attempt, (agent, phase, self.sweep, actions, None)))
        return None

    def reject(self, reason: str) -> None:
        """Record an invalid attempt by the acting agent. If it has no retry left, its turn ends as an empty one."""
        if self.over:
            raise InputError("the game is over")
        self._apply(Attempt(self.agent, self.phase, self.sweep, (), reason))

    def abandon(self, seat: int) -> None:
        """End the game, because this seat's policy cannot go on. Every meeting that is left fails."""
        while not self.over:
            self.rounds[-1].outcome = Outcome(None, Failure.CRASHED, (seat,))
            self._next_round()

    def copy(self) -> "Game":
        """Return an independent copy of the game."""
        return copy.deepcopy(self, {id(self.scenario): self.scenario})

    def _results_of(self, agent: int, rounds: int) -> tuple[bool | None, ...]:
        """Pad an agent's results with None for rounds that it sat out, so that a round need not update every agent."""
        results = self._results[agent]
        return results + (None,) * (rounds - len(results))

    def _open_round(self) -> None:
        meeting = self.scenario.meetings[len(self.rounds)]
        self.rounds.append(Round(meeting, tuple(self.calendars)))
        # The order of play: the participants in speaker order, then each other agent once it receives a message.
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

    def _apply(self, attempt: Attempt) -> None:
        """Carry out an attempt that has been checked."""
        self.rounds[-1].attempts.append(attempt)
        if attempt.rejection is None:
            self._rejections.pop(self.agent, None)
        else:
            self._rejections[self.agent] = attempt.rejection
            if self._retries < self.rules.max_retries:
                self._retries += 1
                return
            if self.phase is DECISION:
                self._forfeited.add(self.agent)
        self._finish_turn(attempt.actions)

    def _finish_turn(self, actions: tuple[Action, ...]) -> None:
        """Record the acting agent's valid actions, and pass the turn on."""
        self._inboxes.pop(self.agent, None)
        self._retries = 0
        if self.phase is TALK:
            for action in actions:
                assert isinstance(action, Send)
                self._deliver(Message(self.agent, tuple(action.to), tuple(action.statements), action.text))
        else:
            self.rounds[-1].batches[self.agent] = actions

        position, participants, active = self._position + 1, self._participants, self.active
        if self.phase is TALK and position == len(active):
            if self._anyone_spoke and self.sweep + 1 < self.rules.max_sweeps:
                self.sweep, position, self._anyone_spoke = self.sweep + 1, 0, False
            else:
                self.phase, position = Phase.VOLUNTARY, participants
        if position == len(active) and self.phase is Phase.VOLUNTARY:
            self.phase, position = DECISION, 0
        self._position = position
        if self.phase is DECISION and position == participants:
            self._close_round()
        else:
            self.agent = active[position]

    def _deliver(self, message: Message) -> None:
        self._anyone_spoke = True
        self.rounds[-1].messages.append(message)
        mail, inboxes, new = self._mail, self._inboxes, (message,)
        mail[message.sender] += new
        for recipient in message.to:
            if recipient not in mail:
                self.active.append(recipient)
                mail[recipient] = ()
            mail[recipient] += new
            inboxes[recipient] = inboxes.get(recipient, ()) + new

    def _close_round(self) -> None:
        record = self.rounds[-1]
        record.outcome = resolve(record.meeting, self.calendars, record.batches, self._forfeited)
        succeeded = record.outcome.failure is None
        if succeeded:
            for agent, batch in record.batches.items():
                self.calendars[agent], record.costs[agent] = apply_batch(self.calendars[agent], batch, record.meeting)
                self.paid[agent] += record.costs[agent]
        for agent in record.batches:
            self._results[agent] = (*self._results_of(agent, len(self.rounds) - 1), succeeded)
        self._next_round()

    def _next_round(self) -> None:
        if len(self.rounds) < len(self.scenario.meetings):
            self._open_round()
        else:
            self.phase, self.over = Phase.OVER, True
            self._mail, self._inboxes, self._rejections = {}, {}, {}


class Player(Protocol):
    def act(self, view: View) -> Turn: ...


def turn_of(policy: Player, view: View) -> Turn:
    """Ask a policy for its turn. Only its type is checked here; the rules check its actions."""
    turn = policy.act(view)
    if not isinstance(turn, (list, tuple)):
        source = f"{type(policy).__name__}, as agent_{view.agent}"
        raise InputError(f"act must return a list of actions ([] to pass), got {brief(turn)} from {source}")
    return turn


def play_to_end(game: Game, policies: Sequence[Player | None], play: Callable[[Turn], object] | None = None) -> None:
    """Play a game with a policy for each seat. If a policy raises, `game.agent` is its seat.

    It pauses at a seat whose policy is None. `play` takes each turn in place of `game.play`, which it must call.
    """
    play = play or game.play
    while not game.over and (policy := policies[game.agent]) is not None:
        play(turn_of(policy, game.view(game.agent)))


def repeat_attempt(game: Game, attempt: Attempt) -> None:
    if attempt.rejection is None:
        game.play(attempt.actions)
    else:
        game.reject(attempt.rejection)
