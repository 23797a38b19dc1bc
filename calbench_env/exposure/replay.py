"""Plays a game again with one seat's opening calendar changed, to find who sees anything different.

The result is that of playing the whole game with fresh policies, but most of that work is skipped:

- A replay starts in the round of the seat's first turn, and stops once every other agent has noticed.
- A seat that has seen only its real views is not asked, since it would play its real turns.
- While a round's messages are the real ones, the engine is not run either.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from calbench_env.exposure.result import NotReproducibleError
from calbench_env.exposure.seats import Answer, History, PolicyRaisedError, Seat
from calbench_env.rules.actions import Turn
from calbench_env.rules.calendar import Calendar
from calbench_env.rules.game import Attempt, Game, Round
from calbench_env.rules.player import Player
from calbench_env.rules.view import TALK, View

_from_fields = tuple.__new__  # A named tuple's own constructor takes twice as long.


class _Step(NamedTuple):
    """One attempt of the real game."""

    seat: int
    view: View
    answer: Answer


@dataclass
class _RealRound:
    """A round of the real game, with each seat's state at its start."""

    record: Round
    views: list[View]
    """Each seat's view at the start, for its calendar, cost and results."""
    histories: list[History]
    steps: list[_Step] = field(default_factory=list)
    steps_of: dict[int, list[_Step]] = field(default_factory=dict)


class Recording:
    """A finished game with every view that was shown in it. Making one checks that the policies play it again."""

    def __init__(self, game: Game, makers: Sequence[Callable[[], Player]]) -> None:
        self.game = game
        self.seats = [Seat(make) for make in makers]
        self.rounds: list[_RealRound] = []
        agents, again = range(game.scenario.num_agents), Game(game.scenario, game.rules)
        histories = [seat.start for seat in self.seats]
        for record in game.rounds:
            self.rounds.append(real := _RealRound(record, [again.view(agent) for agent in agents], histories.copy()))
            for attempt in record.attempts:
                seat, view = attempt.agent, again.view(attempt.agent)
                step = _Step(seat, view, _repeated(self.seats[seat], histories[seat], view, attempt))
                histories[seat] = step.answer.history
                real.steps.append(step)
                real.steps_of.setdefault(seat, []).append(step)
                if attempt.rejection is None:
                    again.play(attempt.actions)
                else:
                    again.reject(attempt.rejection)
        self.final_views = [again.view(agent) for agent in agents]


def _repeated(seat: Seat, history: History, view: View, attempt: Attempt) -> Answer:
    given = f"given the same seed and views, seat {view.agent}"
    try:
        answer = seat.answer(history, view)
    except PolicyRaisedError as error:
        raise NotReproducibleError(f"{given} raised {error}", view.agent) from error.__cause__
    if (answer.actions, answer.rejection) != (attempt.actions, attempt.rejection):
        raise NotReproducibleError(f"{given} played another turn in round {view.round}", view.agent)
    return answer


def who_notices(recording: Recording, seat: int, calendar: Calendar) -> dict[int, int]:
    """The other agents who see anything different if the seat opens with this calendar, each with the first round."""
    for number, real in enumerate(recording.rounds):
        if seat in real.steps_of:
            return _Replay(recording, seat, calendar, number).run()
    return {}


class _Replay(Game):
    """The game from the start of round `first`, in which the changed seat has its first turn. It records no attempts."""

    def __init__(self, recording: Recording, changed: int, calendar: Calendar, first: int) -> None:
        start = recording.rounds[first]
        self.scenario, self.rules, self.over = recording.game.scenario, recording.game.rules, False
        self.rounds = recording.game.rounds[:first]
        self.calendars = [view.calendar for view in start.views]
        self.calendars[changed] = calendar
        self.paid = [view.cost for view in start.views]
        self._results = [view.results for view in start.views]
        self._open_round()
        self._recording, self._changed, self._histories = recording, changed, start.histories.copy()
        self._noticed = {changed: first}

    def run(self) -> dict[int, int]:
        noticed, agents = self._noticed, range(len(self.calendars))
        try:
            while not self.over and len(noticed) < len(agents):
                self._play_round(len(self.rounds) - 1)
        except PolicyRaisedError:
            late = list(agents)
        else:
            final_views = self._recording.final_views
            late = [agent for agent in agents if agent not in noticed and not self._is_as_in(final_views[agent])]
        return {agent: len(self.rounds) - 1 for agent in late if agent != self._changed} | {
            agent: number for agent, number in noticed.items() if agent != self._changed
        }

    def _is_as_in(self, view: View) -> bool:
        """Whether an agent has the calendar, cost and results that it had in this real view."""
        agent = view.agent
        same = self.calendars[agent] == view.calendar and self.paid[agent] == view.cost
        return same and self._results_of(agent, len(view.results)) == view.results

    def _play_round(self, number: int) -> None:
        """Ask only the seats whose state has changed, on the real round's messages, until one says something else."""
        real, histories, noticed = self._recording.rounds[number], self._histories, self._noticed
        states = {
            seat: (self.calendars[seat], self.paid[seat], self._results_of(seat, number))
            for seat in real.steps_of
            if histories[seat] is not real.histories[seat] or not self._is_as_in(real.views[seat])
        }
        for seat in states:
            noticed.setdefault(seat, number)
        if len(noticed) == len(self.calendars):
            return
        batches = dict(real.record.batches)
        for place, (seat, view, answer) in enumerate(real.steps):
            if seat in states:
                calendar, cost, results = states[seat]
                own = self._ask(seat, _from_fields(View, (*view[:2], calendar, cost, *view[4:-1], results)))
                if own.rejection != answer.rejection or (view.phase is TALK and own.actions != answer.actions):
                    return self._depart(real, place, own, batches, set(states))
                if view.phase is not TALK:
                    batches[seat] = own.actions
            else:
                histories[seat] = answer.history
        self.rounds[-1].batches = batches
        return self._close_round()

    def _depart(self, real: _RealRound, place: int, answer: Answer, batches: dict[int, Turn], asked: set[int]) -> None:
        """Play the rest of the round in the engine, from the real step at `place`, where a seat gave this answer."""
        record, number, noticed = self.rounds[-1], len(self.rounds) - 1, self._noticed
        expected = {seat: iter(steps) for seat, steps in real.steps_of.items() if seat not in asked}
        for step in real.steps[:place]:
            if step.seat in expected:
                next(expected[step.seat])
            self._apply(step.answer)
        record.batches = {seat: batches[seat] for seat in record.batches}
        self._apply(answer)
        while record.outcome is None:
            seat = self.agent
            view = self.view(seat)
            if seat in expected and (due := next(expected[seat], None)) and due.view == view:
                answer = due.answer
                self._histories[seat] = answer.history
            else:
                expected.pop(seat, None)
                noticed.setdefault(seat, number)
                if len(noticed) == len(self.calendars):
                    return
                answer = self._ask(seat, view)
            self._apply(answer)
        for seat, missed in expected.items():
            if next(missed, None):
                noticed.setdefault(seat, number)

    def _ask(self, seat: int, view: View) -> Answer:
        own, history = self._recording.seats[seat], self._histories[seat]
        answer = own.ask(history, view) if seat == self._changed else own.answer(history, view)
        self._histories[seat] = answer.history
        return answer

    def _apply(self, answer: Answer) -> None:
        if answer.rejection is None:
            self._rejections.pop(self.agent, None)
            self._finish_turn(answer.actions)
        else:
            self.reject(answer.rejection)
