"""Plays a game again with one seat's opening calendar changed, to find who sees anything different.

The result is that of playing the whole game with fresh policies, but most of that work is skipped. A replay starts in
the round of the seat's first turn, and stops once every other agent has noticed. And a deterministic policy's turn
follows from the views that it has been shown, so a policy is asked only if the answer to those views is not known yet.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from calbench_env.exposure.result import NotReproducibleError
from calbench_env.rules.checks import InvalidTurnError, check_batch, check_talk
from calbench_env.rules.game import Attempt, Game, Player, turn_of
from calbench_env.rules.player import TALK, Action, Message, Phase, Send, View
from calbench_env.rules.scenario import Calendar

Makers = Sequence[Callable[[], Player]]
_MOST_ANSWERS = 2000  # For each seat. This bounds the memory that a large game takes.

# Equal messages are then nearly always one object, which makes views quick to compare and to look up.
_shared_message = lru_cache(maxsize=4096)(Message)


class _PolicyRaisedError(Exception):
    """A policy raised, or returned something that is not a turn."""


@dataclass(eq=False, slots=True)
class _History:
    """The views that a policy may remember: those of `earlier`, and then `view`. None stands for no views."""

    earlier: "_History | None"
    view: View


@dataclass(slots=True)  # Not frozen, which would make it three times slower to build.
class _Answer:
    """A checked attempt at a turn, and the policy's history after it."""

    history: _History | None
    messages: tuple[Message, ...] = ()
    batch: tuple[Action, ...] = ()
    rejection: str | None = None


class _Seat:
    """One seat in all the replays of a game. Its policy is never copied: a fresh one is shown the history instead.

    Any turn may change a policy's state, unless its class lists the phases that do in `_memory_phases`. A subclass does
    not inherit that promise, since it may add state of its own.
    """

    def __init__(self, make: Callable[[], Player]) -> None:
        self._make = make
        self._policy: Player | None = None
        self._history: _History | None = None  # That of `_policy`.
        self._memory_phases: Collection[Phase] = ()
        self._known: dict[object, tuple[View, _Answer]] = {}

    def answer(self, history: _History | None, view: View) -> _Answer:
        """Like `ask`, but the answer is kept for other replays."""
        # Hashing the items would take longer than most turns. The view is kept, so that their ids stay theirs.
        items = tuple(map(id, view.calendar + view.messages))
        turn = (view.round, view.phase, view.sweep, len(view.inbox), view.rejection, view.retries_left)
        key = (history, items, turn, view.cost, view.results)
        if (known := self._known.get(key)) is None:
            if len(self._known) == _MOST_ANSWERS:
                self._known.clear()
            known = self._known[key] = view, self.ask(history, view)
        return known[1]

    def ask(self, history: _History | None, view: View) -> _Answer:
        try:
            policy = self._policy
            if policy is None or history is not self._history:
                policy = self._catch_up(history)
            self._history = _History(history, view) if view.phase in self._memory_phases else history
            return _attempt(policy, view, self._history)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
            self._policy = None
            raise _PolicyRaisedError(f"{type(error).__name__}: {error}") from error

    def _catch_up(self, history: _History | None) -> Player:
        """Return a policy with this history: the current one if the history continues its own, or else a fresh one."""
        missed, reached = [], history
        while reached is not None and (reached is not self._history or self._policy is None):
            missed.append(reached)
            reached = reached.earlier
        if self._policy is None or reached is not self._history:
            self._policy = self._make()
            self._memory_phases = vars(type(self._policy)).get("_memory_phases", tuple(Phase))
        for each in reversed(missed):
            _attempt(self._policy, each.view, each)  # The check matters too, since it runs any generator in the turn.
        return self._policy


def _attempt(policy: Player, view: View, after: _History | None) -> _Answer:
    if not (turn := turn_of(policy, view)):
        return _Answer(after)
    try:
        if view.phase is not TALK:
            return _Answer(after, (), check_batch(turn, view.phase, view.calendar))
        sends = check_talk(turn, view.agent, view.num_agents, view.num_slots)
    except InvalidTurnError as invalid:
        return _Answer(after, rejection=str(invalid))
    return _Answer(after, tuple([_shared_message(view.agent, send.to, send.statements, send.text) for send in sends]))


_SeatState = tuple[_History | None, Calendar, int, tuple[bool | None, ...]]
"""All that a seat carries from one round to the next: its history, calendar, cost and results."""
_Cue = tuple[int, Phase, tuple[Message, ...]]
"""A view's sweep, phase and messages. The rest of it follows from the seat's state and its earlier turns."""


class _Engine(Game):
    """A game that takes answers, which have been checked already. Its record of attempts is incomplete."""

    histories: list[_History | None]

    def apply(self, answer: _Answer) -> None:
        self.histories[self.agent] = answer.history
        if answer.rejection is not None:
            self.reject(answer.rejection)
            return
        self._rejections.pop(self.agent, None)
        for message in answer.messages:
            self._deliver(message)
        self._finish_turn(answer.batch)

    def state(self, seat: int) -> _SeatState:
        return self.histories[seat], self.calendars[seat], self.paid[seat], self._results[seat]


class Recording:
    """A finished game, for replays to compare with. Making one checks that fresh policies play the same game."""

    def __init__(self, game: Game, makers: Makers) -> None:
        self.game, self.seats = game, [_Seat(make) for make in makers]
        again = _Engine(game.scenario, game.rules)
        again.histories = [None for _ in makers]
        self.states = [[again.state(seat) for seat in range(len(makers))]]  # At the start, and after each round.
        self.turns: list[dict[int, list[tuple[_Cue, _Answer]]]] = []  # By round and seat.
        for record in game.rounds:
            self.turns.append({})
            for attempt in record.attempts:
                view = again.view(attempt.agent)
                again.apply(answer := self._repeat(attempt, view, again.histories[attempt.agent]))
                self.turns[-1].setdefault(attempt.agent, []).append(((view.sweep, view.phase, view.messages), answer))
            self.states.append([again.state(seat) for seat in range(len(makers))])

    def who_notices(self, seat: int, calendar: Calendar) -> dict[int, int]:
        """The others who see anything different if the seat opens with this calendar, each with the first round."""
        first = next((number for number, turns in enumerate(self.turns) if seat in turns), None)
        return {} if first is None else _Replay(self, seat, calendar, first).run()

    def _repeat(self, attempt: Attempt, view: View, history: _History | None) -> _Answer:
        seat = attempt.agent
        problem = f"given the same seed and views, seat {seat}"
        try:
            answer = self.seats[seat].answer(history, view)
        except _PolicyRaisedError as error:
            raise NotReproducibleError(f"{problem} raised {error}", seat) from error
        actions = answer.batch or tuple([Send(each.to, each.statements, each.text) for each in answer.messages])
        if (actions, answer.rejection) != (attempt.actions, attempt.rejection):
            raise NotReproducibleError(f"{problem} played another turn in round {view.round}", seat)
        return answer


class _Replay(_Engine):
    """The game from the start of round `first`, in which the changed seat has its first turn."""

    def __init__(self, real: Recording, changed: int, calendar: Calendar, first: int) -> None:
        self.scenario, self.rules, self.over = real.game.scenario, real.game.rules, False
        self.rounds = real.game.rounds[:first]
        self.histories, self.calendars, self.paid, self._results = map(list, zip(*real.states[first], strict=True))
        self.calendars[changed] = calendar
        self._open_round()
        self._real, self._changed, self._number = real, changed, first
        self._unaware = set(range(len(self.calendars))) - {changed}
        self._noticed: dict[int, int] = {}

    def run(self) -> dict[int, int]:
        try:
            while self._unaware and not self.over:
                self._number = len(self.rounds) - 1
                self._play_round()
        except _PolicyRaisedError:
            self._notice(self._unaware)
        self._notice([seat for seat in self._unaware if self.state(seat) != self._real.states[-1][seat]])
        return self._noticed

    def _notice(self, seats: Iterable[int]) -> None:
        for seat in self._unaware.intersection(seats):
            self._unaware.remove(seat)
            self._noticed[seat] = self._number

    def _play_round(self) -> None:
        real, number, record = self._real, self._number, self.rounds[-1]
        turns = real.turns[number]
        # The real turns to come, of each seat that has seen only its real views.
        expected = {seat: iter(own) for seat, own in turns.items() if self.state(seat) == real.states[number][seat]}
        if len(expected) == len(turns):  # Then the round goes as it really did.
            for seat in turns:
                state = real.states[number + 1][seat]
                self.histories[seat], self.calendars[seat], self.paid[seat], self._results[seat] = state
            self._next_round()
            return
        self._notice(turns.keys() - expected.keys())
        while self._unaware and record.outcome is None:
            seat = self.agent
            if seat in expected:
                if (turn := next(expected[seat], None)) and turn[0] == (self.sweep, self.phase, self._mail[seat]):
                    self.apply(turn[1])
                    continue
                del expected[seat]
            if seat in self._unaware:
                self._notice([seat])
                continue
            # The changed seat's views never come again, so keeping its answers would only cost time.
            ask = _Seat.ask if seat == self._changed else _Seat.answer
            self.apply(ask(real.seats[seat], self.histories[seat], self.view(seat)))
        self._notice([seat for seat, missed in expected.items() if next(missed, None)])
