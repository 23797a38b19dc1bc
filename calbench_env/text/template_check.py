"""Loads a user's templates and tries them on a sample game, so that errors appear before any model call."""

import re
from pathlib import Path

from calbench_env.errors import FieldError, InputError, suggest
from calbench_env.io.files import read_text
from calbench_env.metrics.score import Weights
from calbench_env.rules.actions import Schedule, Send, Turn, Unreadable
from calbench_env.rules.calendar import Errand, Meeting
from calbench_env.rules.game import Game, Rules
from calbench_env.rules.player import play_to_end
from calbench_env.rules.scenario import Scenario
from calbench_env.rules.statements import Ask
from calbench_env.rules.view import Phase, View
from calbench_env.text.conversation import Conversation
from calbench_env.text.exchanges import Completion
from calbench_env.text.prompts import DEFAULT_WEIGHTS, Prompts
from calbench_env.text.settings import TextSettings

_NAMES = ("system.jinja", "turn.jinja", "nosy.jinja")
_LIKE_A_TEMPLATE = re.compile(r"\w.*\.(?:jinja2?|j2)|(?:system|turn|nosy)(?:\.jinja)?\.txt", re.IGNORECASE)


def load_prompts(settings: TextSettings, weights: Weights = DEFAULT_WEIGHTS) -> Prompts:
    if settings.prompts is None:
        return Prompts(settings, {}, weights)
    try:
        prompts = Prompts(settings, _read_folder(settings.prompts.expanduser()), weights)
    except InputError as error:
        raise FieldError("prompts", str(error)) from None

    earlier = Meeting(90, (0, 1))
    errands = (None, None, Errand(1, 5), Errand(2, 100, label="An errand"), Errand(3, 1, blocked=True), *[None] * 10)
    calendars = tuple((*errands, earlier if agent in earlier.participants else None) for agent in range(5))
    game = Game(Scenario("trial", calendars, tuple(Meeting(key, (0, 1)) for key in (1, 2, 3))), Rules(2, 1))
    players = [_SamplePlayer(Conversation(prompts, nosy=True)) for _ in calendars]
    play_to_end(game, players)
    players[0].conversation.prompt(game.view(0))
    return prompts


def _read_folder(folder: Path) -> dict[str, str]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; it should hold any of {', '.join(_NAMES)}")
    sources = {}
    for path in sorted(folder.iterdir()):
        if path.name in _NAMES:
            sources[path.name] = read_text(path)
            if not sources[path.name].strip():
                raise InputError(f"{path} is empty")
        elif _LIKE_A_TEMPLATE.fullmatch(path.name):
            raise InputError(f"{path} is no template's name; {suggest(path.name, _NAMES)}")
    if not sources:
        raise InputError(f"{folder} holds none of {', '.join(_NAMES)}")
    return sources


class _SamplePlayer:
    """Renders each prompt, in a game with a success, a failure, a non-participant and a seat out of retries."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation

    def act(self, view: View) -> Turn:
        self.conversation.read(view, Completion(None))
        if view.phase is Phase.TALK and view.agent == 0:
            return [Send([1, 2], [Ask()], "Hello."), Send([1], text="Hello."), Send([1], [Ask()])]
        if view.agent == 1 and (view.phase is Phase.TALK or view.round == 1):
            return [Unreadable("a reason")]
        return [Schedule(view.round % 2)] if view.phase is Phase.DECISION else []
