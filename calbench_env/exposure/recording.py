"""A finished game with every view that was shown in it, for replays to follow and to compare with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from calbench_env.exposure.result import NotReproducibleError
from calbench_env.exposure.seats import Answer, History, PolicyRaisedError, Seat
from calbench_env.rules.actions import Send
from calbench_env.rules.game import Attempt, Game
from calbench_env.rules.player import Player
from calbench_env.rules.view import View


class Engine(Game):
    """A game that takes answers, which have been checked already. Its record of attempts is incomplete."""

    def apply(self, answer: Answer) -> None:
        if answer.rejection is not None:
            self.reject(answer.rejection)
            return
        self._rejections.pop(self.agent, None)
        for message in answer.messages:
            self._deliver(message)
        self._finish_turn(answer.batch)


class Step(NamedTuple):
    """One attempt of the real game, with the seat's history after it."""

    seat: int
    view: View
    answer: Answer
    history: History | None
    seen: tuple[int, ...]
    """The places of the view's messages among those of the round."""


@dataclass
class RealRound:
    views: list[View]
    """Each seat's view at the start, for its calendar, cost and results."""
    histories: list[History | None]
    """Each seat's history at the start."""
    steps: list[Step] = field(default_factory=list)
    steps_of: dict[int, list[Step]] = field(default_factory=dict)


class Recording:
    """Making one checks that fresh policies play the same game."""

    def __init__(self, game: Game, makers: Sequence[Callable[[], Player]]) -> None:
        self.game = game
        self.seats = [Seat(make) for make in makers]
        self.rounds: list[RealRound] = []
        agents, again = range(game.scenario.num_agents), Engine(game.scenario, game.rules)
        histories: list[History | None] = [None for _ in agents]
        for record in game.rounds:
            self.rounds.append(real := RealRound([again.view(agent) for agent in agents], histories.copy()))
            seen: list[list[int]] = [[] for _ in agents]
            for attempt in record.attempts:
                seat, view = attempt.agent, again.view(attempt.agent)
                answer, histories[seat] = self._repeat(attempt, view, histories[seat])
                real.steps.append(step := Step(seat, view, answer, histories[seat], tuple(seen[seat])))
                real.steps_of.setdefault(seat, []).append(step)
                for place, message in enumerate(answer.messages, len(again.rounds[-1].messages)):
                    for agent in (seat, *message.to):
                        seen[agent].append(place)
                again.apply(answer)
        self.final_views = [again.view(agent) for agent in agents]

    def _repeat(self, attempt: Attempt, view: View, history: History | None) -> tuple[Answer, History | None]:
        seat = attempt.agent
        try:
            answer, history = self.seats[seat].answer(history, view)
        except PolicyRaisedError as error:
            raise NotReproducibleError(f"given the same seed and views, seat {seat} raised {error}", seat) from error
        actions = answer.batch or tuple([Send(each.to, each.statements, each.text) for each in answer.messages])
        if (actions, answer.rejection) != (attempt.actions, attempt.rejection):
            raise NotReproducibleError(
                f"given the same seed and views, seat {seat} played another turn in round {view.round}", seat
            )
        return answer, history
