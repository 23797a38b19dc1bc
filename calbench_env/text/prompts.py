"""A seat's prompts: Jinja templates, whose variables come only from that seat's views and its settings."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from calbench_env.errors import MAX_TEXT, MESSAGES_PER_AGENT, FieldError, suggest
from calbench_env.io.files import read_text
from calbench_env.metrics.score import Weights
from calbench_env.rules.game import Game, Rules, play_to_end
from calbench_env.rules.player import Message, Phase, Schedule, Send, Turn, Unreadable, View
from calbench_env.rules.scenario import Errand, Item, Meeting, Scenario
from calbench_env.rules.statements import Ask, Confirm
from calbench_env.settings import TextSettings
from calbench_env.text.exchanges import Chat, Completion, Exchange
from calbench_env.text.replies import parse_reply
from calbench_env.text.wording import quote, sentence, summary

BUILT_IN = Path(__file__).with_name("templates")
DEFAULT_WEIGHTS = Weights()
_ABOUT_THE_GAME = ("agent", "num_agents", "num_slots", "round", "num_rounds", "cost", "is_participant")
_ABOUT_THE_TURN = ("my_turn", "sweep", "sweeps_left", "rejection", "retries_left")
_NO_ANSWER = "(no answer)"  # Some providers refuse a history with an empty message in it.
_NAMES = ("system.jinja", "turn.jinja", "nosy.jinja")
_LIKE_A_TEMPLATE = re.compile(r"\w.*\.(?:jinja2?|j2)|(?:system|turn|nosy)(?:\.jinja)?\.txt", re.IGNORECASE)


class TemplateError(FieldError):
    """A template cannot be rendered."""


@dataclass(frozen=True)
class Prompts:
    """A set of templates. The files are loaded once, so that editing them cannot change a running game."""

    settings: TextSettings
    replaced: Mapping[str, str]  # The source of each user template that replaces a built-in one, by file name.
    weights: Weights = DEFAULT_WEIGHTS  # The weights of the game's score, which the prompts may state.

    def render(self, name: str, variables: Mapping[str, Any]) -> str:
        path = (self.settings.prompts or BUILT_IN) / name
        source = self.replaced.get(name, built_in_source(self.settings.prompt_version, name))
        try:
            text = _renderer(source)(variables).strip()
        except Exception as error:  # A user's template can raise any exception.
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise TemplateError("prompts", f"{path}{line}: {str(error) or type(error).__name__}") from None
        if not text and variables["my_turn"]:  # A prompt is sent only on the seat's turn.
            where = f"agent {variables['agent']} in round {variables['round']}, phase {variables['phase']}"
            raise TemplateError("prompts", f"{path} renders to nothing for {where}")
        return text


@cache
def built_in_source(version: str, name: str) -> str:
    return read_text(BUILT_IN / name if name in ("nosy.jinja", "tools.jinja") else BUILT_IN / version / name)


@cache
def _renderer(source: str) -> Callable[[Mapping[str, Any]], str]:
    from jinja2 import StrictUndefined, sandbox  # Imported late, since only text games need Jinja.

    environment = sandbox.ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source).render


def variables(
    view: View, previous: View | None, settings: TextSettings, weights: Weights = DEFAULT_WEIGHTS
) -> dict[str, Any]:
    """Return the template variables, with all free text quoted. `previous` is the view that the seat last answered."""
    same_round = previous if previous is not None and previous.round == view.round else None
    unread = view.messages[len(same_round.messages) :] if same_round else view.messages
    known = 0 if previous is None else len(previous.results)
    calendar = [_item(item) for item in view.calendar]
    changed = [slot for slot, item in enumerate(view.calendar) if previous is None or previous.calendar[slot] != item]
    leaders = (said for each in view.messages if each.sender == view.meeting.leader for said in each.statements)
    confirms = [said.slot for said in leaders if isinstance(said, Confirm)]
    return {name: getattr(view, name) for name in _ABOUT_THE_GAME + _ABOUT_THE_TURN} | {
        "phase": str(view.phase),
        "first_prompt": previous is None,
        "new_round": same_round is None,
        "retry": same_round is not None and (same_round.phase, same_round.sweep) == (view.phase, view.sweep),
        "results": [{"round": index, "succeeded": result} for index, result in enumerate(view.results)][known:],
        "meeting": _item(view.meeting),
        "leader": view.meeting.leader,
        "calendar": calendar,
        "changes": [{"slot": slot} | calendar[slot] for slot in changed],
        "free_slots": [slot for slot, item in enumerate(view.calendar) if item is None],
        "confirmed": confirms[-1] if confirms else None,
        "inbox": [message_variables(message) for message in unread if message.sender != view.agent],
        "channels": settings.channels,
        "statements": settings.statement_kinds,
        "share_costs": settings.share_costs,
        "instructions": settings.instructions,
        "max_text": MAX_TEXT,
        "max_messages": MESSAGES_PER_AGENT * view.num_agents,
        "weights": {name: f"{weight:g}" for name, weight in (*weights, ("cost", weights.excess + weights.worst))},
    }


def _item(item: Item | None) -> dict[str, Any]:
    if item is None:
        return {"kind": "free"}
    if isinstance(item, Meeting):
        return {"kind": "meeting", "id": item.id, "cost": item.cost, "participants": item.participants}
    label = quote(item.label) if item.label else ""
    return {"kind": "errand", "id": item.id, "cost": item.cost, "blocked": item.blocked, "label": label}


def message_variables(message: Message) -> dict[str, Any]:
    return {
        "sender": message.sender,
        "to": message.to,
        "sentences": [sentence(statement) for statement in message.statements],
        "summary": list(summary(message.statements)),
        "text": quote(message.text) if message.text else "",
    }


class Conversation:
    """Builds prompts from its own seat's views only. Each prompt extends the last, so that prompt caching works."""

    def __init__(self, prompts: Prompts, nosy: bool = False) -> None:
        self.exchanges: list[Exchange] = []
        self.prompts = prompts
        self._system = ("system.jinja", "nosy.jinja") if nosy else ("system.jinja",)
        self._previous: View | None = None
        self._answer = ""
        self._rendered: tuple[View, Chat] | None = None

    def prompt(self, view: View) -> Chat:
        """Return the whole chat, ending with this view. The history does not change."""
        return self.history()[:-1] + [dict(message) for message in self._new_messages(view)]

    def history(self) -> Chat:
        """Return every prompt that has been answered, with its answer."""
        sent = [dict(message) for exchange in self.exchanges for message in exchange.sent]
        return [*sent, chat_message("assistant", self._answer)] if sent else []

    def read(self, view: View, reply: Completion) -> Turn:
        """Record the reply to `prompt(view)`, and return the turn parsed from it."""
        parsed = parse_reply(reply.text or "", view, self.prompts.settings, reply.cut_off)
        turn = (view.round, str(view.phase), view.sweep, view.agent)
        self.exchanges.append(Exchange(*turn, self._new_messages(view), reply, tuple(map(str, parsed.flaws))))
        self._previous, self._answer, self._rendered = view, parsed.answer.strip() or _NO_ANSWER, None
        return parsed.turn

    def _new_messages(self, view: View) -> Chat:
        """Render once per view, so that the record matches what was sent even if a template is random."""
        if self._rendered is None or self._rendered[0] != view:
            given = variables(view, self._previous, self.prompts.settings, self.prompts.weights)
            if self._previous is None:
                opening = chat_message("system", "\n\n".join(self.prompts.render(name, given) for name in self._system))
            else:
                opening = chat_message("assistant", self._answer)
            self._rendered = (view, [opening, chat_message("user", self.prompts.render("turn.jinja", given))])
        return self._rendered[1]


def chat_message(role: str, content: str) -> dict[str, str]:
    # Escape lone surrogates, which a token limit can leave and which cannot be encoded in a request.
    return {"role": role, "content": content.encode(errors="backslashreplace").decode()}


def load_prompts(settings: TextSettings, weights: Weights = DEFAULT_WEIGHTS) -> Prompts:
    """A user's templates are tried on a sample game, so that errors appear before any model call."""
    if settings.prompts is None:
        return Prompts(settings, {}, weights)
    if not (folder := settings.prompts.expanduser()).is_dir():
        raise FieldError("prompts", f"{folder} is not a folder")
    for path in folder.iterdir():
        if path.name not in _NAMES and _LIKE_A_TEMPLATE.fullmatch(path.name):
            raise FieldError("prompts", f"{path} is no template's name; {suggest(path.name, _NAMES)}")
    if not (sources := {name: read_text(folder / name) for name in sorted(_NAMES) if (folder / name).exists()}):
        raise FieldError("prompts", f"{folder} holds none of {', '.join(_NAMES)}")
    prompts = Prompts(settings, sources, weights)
    earlier = Meeting(90, (0, 1))
    errands = (None, None, Errand(1, 5), Errand(2, 100, label="An errand"), Errand(3, 1, blocked=True), *[None] * 10)
    calendars = tuple((*errands, earlier if agent in earlier.participants else None) for agent in range(5))
    game = Game(Scenario("trial", calendars, tuple(Meeting(key, (0, 1)) for key in (1, 2, 3))), Rules(2, 1))
    play_to_end(game, [_SamplePlayer(prompts, nosy=True) for _ in calendars])
    return prompts


class _SamplePlayer(Conversation):
    """Renders each prompt, in a game with a success, a failure, a non-participant and a seat out of retries."""

    def act(self, view: View) -> Turn:
        self.read(view, Completion(None))
        if view.phase is Phase.TALK and view.agent == 0:
            return [Send([1, 2], [Ask()], "Hello."), Send([1], text="Hello."), Send([1], [Ask()])]
        if view.agent == 1 and (view.phase is Phase.TALK or view.round == 1):
            return [Unreadable("a reason")]
        return [Schedule(view.round % 2)] if view.phase is Phase.DECISION else []
