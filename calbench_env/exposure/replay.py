"""Plays a game again with one seat's opening calendar changed, to find who sees anything different.

The result is that of playing the whole game with fresh policies, but most of that work is skipped. A deterministic
policy's turn follows from the views that it has been shown, so a seat that has seen only its real views repeats its
real turns. And a replay stops once every other agent has noticed.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

from calbench_env.exposure.result import NotReproducibleError
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.game import Attempt, Game, Player, turn_of
from calbench_env.rules.player import Message, Phase, View
from calbench_env.rules.scenario import Calendar

Makers = Sequence[Callable[[], Player]]
_History = tuple[View, ...]
"""The views that a policy may remember."""
_SeatState = tuple[_History, Calendar, int, tuple[bool | None, ...]]
"""All that a seat carries from one round to the next: its history, calendar, cost and results."""
_Cue = tuple[int, Phase, tuple[Message, ...]]
"""A view's sweep, phase and messages. The rest of it follows from the seat's state and its earlier turns."""


class _PolicyRaisedError(Exception):
    """A policy raised, or returned something that is not a turn."""


class _Seat:
    """One seat in all the replays of a game. Its policy is never copied: a fresh one is shown the history instead.

    Any turn may change a policy's state, unless its class lists the phases that do in `_memory_phases`. A subclass does
    not inherit that promise, since it may add state of its own.
    """

    def __init__(self, make: Callable[[], Player]) -> None:
        self._make = make
        self._policy: Player | None = None
        self._history: _History = ()  # That of `_policy`.
        self._memory_phases: Collection[Phase] = ()

    def play(self, game: Game, history: _History) -> _History:
        """Play the seat's turn with a policy that has this history, and return its history afterwards."""
        view = game.view(game.agent)
        try:
            game.play(turn_of(self._catch_up(history), view))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
            self._policy = None
            raise _PolicyRaisedError(f"{type(error).__name__}: {error}") from error
        self._history = (*history, view) if view.phase in self._memory_phases else history
        return self._history

    def _catch_up(self, history: _History) -> Player:
        """Return a policy with this history: the current one if the history continues its own, or else a fresh one."""
        if self._policy is None or history[: len(self._history)] != self._history:
            self._policy, self._history = self._make(), ()
            self._memory_phases = vars(type(self._policy)).get("_memory_phases", tuple(Phase))
        for view in history[len(self._history) :]:
            with suppress(InvalidTurnError):  # The check matters too, since it runs any generator in the turn.
                check_turn(turn_of(self._policy, view), view.phase, view.agent, view.num_agents, view.calendar)
        return self._policy


class _Rerun(Game):
    """A game with the scenario and rules of another, which keeps each seat's history."""

    def __init__(self, game: Game) -> None:
        super().__init__(game.scenario, game.rules)
        self.histories: list[_History] = [()] * len(self.calendars)

    def state(self, seat: int) -> _SeatState:
        return self.histories[seat], self.calendars[seat], self.paid[seat], self._results[seat]

    def cue(self) -> _Cue:
        return self.sweep, self.phase, self._mail[self.agent]


class Recording:
    """A finished game, for replays to compare with. Making one checks that fresh policies play the same game."""

    def __init__(self, game: Game, makers: Makers) -> None:
        self.game, self.seats, again = game, [_Seat(make) for make in makers], _Rerun(game)
        self.states = [[again.state(seat) for seat in range(len(makers))]]  # At the start, and after each round.
        self.turns: list[dict[int, list[tuple[_Cue, Attempt, _History]]]] = [{} for _ in game.rounds]  # By seat.
        for number, record in enumerate(game.rounds):
            for attempt in record.attempts:
                seat, cue = attempt.agent, again.cue()
                problem = f"given the same seed and views, seat {seat}"
                try:
                    again.histories[seat] = self.seats[seat].play(again, again.histories[seat])
                except _PolicyRaisedError as error:
                    raise NotReproducibleError(f"{problem} raised {error}", seat) from error
                if again.rounds[number].attempts[-1] != attempt:
                    raise NotReproducibleError(f"{problem} played another turn in round {number}", seat)
                self.turns[number].setdefault(seat, []).append((cue, attempt, again.histories[seat]))
            self.states.append([again.state(seat) for seat in range(len(makers))])

    def who_notices(self, seat: int, calendar: Calendar) -> dict[int, int]:
        """The others who see anything different if the seat opens with this calendar, each with the first round."""
        return _Replay(self, seat, calendar).run()


class _Replay(_Rerun):
    """The game in which one seat opens with another calendar."""

    def __init__(self, real: Recording, changed: int, calendar: Calendar) -> None:
        super().__init__(real.game)
        self.calendars[changed] = calendar
        self._real, self._number = real, 0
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
                if (turn := next(expected[seat], None)) and turn[0] == self.cue():
                    _, attempt, self.histories[seat] = turn
                    self._apply(attempt)
                    continue
                del expected[seat]
            if seat in self._unaware:
                self._notice([seat])
            else:
                self.histories[seat] = real.seats[seat].play(self, self.histories[seat])
        self._notice([seat for seat, missed in expected.items() if next(missed, None)])
