"""Renders a user's templates on a sample game, so that errors appear before any model call."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from calbench_env.metrics.score import Weights
from calbench_env.rules.actions import Schedule, Send, Turn, Unreadable
from calbench_env.rules.calendar import Errand, Meeting
from calbench_env.rules.game import Game, Rules
from calbench_env.rules.scenario import Scenario
from calbench_env.rules.statements import Ask
from calbench_env.rules.view import Phase, View
from calbench_env.text.conversation import Conversation
from calbench_env.text.exchanges import Completion
from calbench_env.text.prompts import DEFAULT_WEIGHTS, Prompts
from calbench_env.text.settings import TextSettings


def load_prompts(settings: TextSettings, weights: Weights = DEFAULT_WEIGHTS) -> Prompts:
    prompts = Prompts.load(settings, weights)
    if prompts.replaced:
        # Emptiness is checked last, since another error, such as a misspelt variable, says more.
        _render_samples(_MayBeEmpty(settings, prompts.replaced, weights))
        _render_samples(prompts)
    return prompts


class _MayBeEmpty(Prompts):
    def render(self, name: str, variables: Mapping[str, Any]) -> str:
        return self._text(name, variables)


def _render_samples(prompts: Prompts) -> None:
    conversations = {view.agent: Conversation(prompts, nosy=True) for view in _sample_views()}
    for view in _sample_views():
        conversations[view.agent].read(view, Completion(None))


@cache
def _sample_views() -> list[View]:
    """Views of a three-round game with a success, a failure, a non-participant and a seat that runs out of retries."""
    earlier = Meeting(90, (0, 1))
    errands = (None, None, Errand(1, 5), Errand(2, 100, label="An errand"), Errand(3, 1, blocked=True), *[None] * 10)
    calendars = tuple((*errands, earlier if agent in earlier.participants else None) for agent in range(5))
    game = Game(Scenario("trial", calendars, tuple(Meeting(key, (0, 1)) for key in (1, 2, 3))), Rules(2, 1))
    views = []
    while not game.over:
        views.append(view := game.view(game.agent))
        turn: Turn = []
        if view.phase is Phase.TALK and view.agent == 0:
            turn = [Send([1, 2], [Ask()], "Hello."), Send([1], text="Hello."), Send([1], [Ask()])]
        elif view.agent == 1 and (view.phase is Phase.TALK or view.round == 1):
            turn = [Unreadable("a reason")]
        elif view.phase is Phase.DECISION:
            turn = [Schedule(view.round % 2)]
        game.play(turn)
    return [*views, game.view(0)]
