"""Prompt templates and their variables, which come only from one seat's view and its settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calbench_env.errors import FieldError, InputError, suggest
from calbench_env.io.files import read_text
from calbench_env.limits import MAX_TEXT, MESSAGES_PER_AGENT
from calbench_env.metrics.score import Weights
from calbench_env.rules.calendar import Item, Meeting
from calbench_env.rules.statements import Confirm
from calbench_env.rules.view import Message, View
from calbench_env.text.settings import FIRST_PROMPTS, TextSettings
from calbench_env.text.wording import quote, sentence, summary

if TYPE_CHECKING:
    from jinja2 import Template

BUILT_IN = Path(__file__).with_name("templates")
_NOSY = "nosy.jinja"
_NAMES = ("system.jinja", "turn.jinja", _NOSY)
_LIKE_A_TEMPLATE = re.compile(r"\w.*\.(?:jinja2?|j2)|(?:system|turn|nosy)(?:\.jinja)?\.txt", re.IGNORECASE)
DEFAULT_WEIGHTS = Weights()


class TemplateError(FieldError):
    """A template cannot be rendered."""


@dataclass(frozen=True)
class Prompts:
    """A set of templates. The files are loaded once, so that editing them cannot change a running game."""

    settings: TextSettings
    replaced: Mapping[str, str]
    """The source of each user template that replaces a built-in one, by file name."""
    weights: Weights = DEFAULT_WEIGHTS
    """The weights of the game's score, which the prompts may state."""

    @classmethod
    def load(cls, settings: TextSettings, weights: Weights = DEFAULT_WEIGHTS) -> "Prompts":
        return cls(settings, {} if settings.prompts is None else _read_folder(settings.prompts.expanduser()), weights)

    def render(self, name: str, variables: Mapping[str, Any]) -> str:
        text = self._text(name, variables)
        if not text and variables["my_turn"]:  # Any other prompt is never sent.
            where = f"agent {variables['agent']} in round {variables['round']}, phase {variables['phase']}"
            raise self._error(name, f" renders to nothing for {where}")
        return text

    def _text(self, name: str, variables: Mapping[str, Any]) -> str:
        try:
            if source := self.replaced.get(name):
                return _render_replaced(source, variables).strip()
            return _built_in(self.settings.prompt_version, name).render(variables).strip()
        except Exception as error:  # A user's template can raise any exception.
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise self._error(name, f"{line}: {str(error) or type(error).__name__}") from None

    def _error(self, name: str, problem: str) -> TemplateError:
        return TemplateError("prompts", f"{(self.settings.prompts or BUILT_IN) / name}{problem}")


def variables(
    view: View, previous: View | None, settings: TextSettings, weights: Weights = DEFAULT_WEIGHTS
) -> dict[str, Any]:
    """Return the template variables, with all free text quoted. `previous` is the view that the seat last answered."""
    same_round = previous if previous is not None and previous.round == view.round else None
    unread = view.messages[len(same_round.messages) :] if same_round else view.messages
    known = 0 if previous is None else len(previous.results)
    return {
        "agent": view.agent,
        "num_agents": view.num_agents,
        "num_slots": view.num_slots,
        "num_rounds": view.num_rounds,
        "round": view.round,
        "new_round": same_round is None,
        "results": [{"round": index, "succeeded": result} for index, result in enumerate(view.results)][known:],
        "meeting": _item(view.meeting),
        "is_participant": view.is_participant,
        "calendar": [_item(item) for item in view.calendar],
        "first_prompt": previous is None,
        "changes": [
            {"slot": slot} | _item(item)
            for slot, item in enumerate(view.calendar)
            if previous is None or previous.calendar[slot] != item
        ],
        "free_slots": [slot for slot, item in enumerate(view.calendar) if item is None],
        "leader": view.meeting.leader,
        "confirmed": _confirmed(view),
        "cost": view.cost,
        "phase": str(view.phase),
        "my_turn": view.my_turn,
        "sweep": view.sweep,
        "sweeps_left": view.sweeps_left,
        "inbox": [_message(message) for message in unread if message.sender != view.agent],
        "retry": same_round is not None and (same_round.phase, same_round.sweep) == (view.phase, view.sweep),
        "rejection": view.rejection,
        "retries_left": view.retries_left,
        "channels": settings.channels,
        "statements": settings.statement_kinds,
        "share_costs": settings.share_costs,
        "instructions": settings.instructions,
        "max_text": MAX_TEXT,
        "max_messages": MESSAGES_PER_AGENT * view.num_agents,
        "weights": {name: f"{weight:g}" for name, weight in (*weights, ("cost", weights.excess + weights.worst))},
    }


def _confirmed(view: View) -> int | None:
    """The slot of the leader's latest `confirm` in this round, among the messages that the seat sent or received."""
    said = (each for message in view.messages if message.sender == view.meeting.leader for each in message.statements)
    slots = [each.slot for each in said if isinstance(each, Confirm)]
    return slots[-1] if slots else None


def _item(item: Item | None) -> dict[str, Any]:
    if item is None:
        return {"kind": "free"}
    if isinstance(item, Meeting):
        return {"kind": "meeting", "id": item.id, "cost": item.cost, "participants": item.participants}
    label = quote(item.label) if item.label else ""
    return {"kind": "errand", "id": item.id, "cost": item.cost, "blocked": item.blocked, "label": label}


def _message(message: Message) -> dict[str, Any]:
    return {
        "sender": message.sender,
        "to": message.to,
        "sentences": [sentence(statement) for statement in message.statements],
        "summary": list(summary(message.statements)),
        "text": quote(message.text) if message.text else "",
    }


def _read_folder(folder: Path) -> dict[str, str]:
    if not folder.is_dir():
        raise FieldError("prompts", f"{folder} is not a folder; it should hold any of {', '.join(_NAMES)}")
    sources = {}
    for path in sorted(folder.iterdir()):
        if path.name in _NAMES:
            try:
                sources[path.name] = read_text(path)
            except InputError as error:
                raise FieldError("prompts", str(error)) from None
            if not sources[path.name].strip():
                raise FieldError("prompts", f"{path} is empty")
        elif _LIKE_A_TEMPLATE.fullmatch(path.name):
            raise FieldError("prompts", f"{path} is no template's name; {suggest(path.name, _NAMES)}")
    if not sources:
        raise FieldError("prompts", f"{folder} holds none of {', '.join(_NAMES)}")
    return sources


def _render_replaced(source: str, variables: Mapping[str, Any]) -> str:
    from calbench_env.text.bounded_templates import render_bounded  # Imported late, since only text games need Jinja.

    return render_bounded(source, variables)


@cache
def _built_in(version: str, name: str) -> "Template":
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    from calbench_env.text.bounded_templates import OPTIONS

    return ImmutableSandboxedEnvironment(**OPTIONS).from_string(built_in_source(version, name))


def built_in_source(version: str, name: str) -> str:
    """Return the text of a built-in template, such as "turn.jinja"."""
    folder = BUILT_IN if version == FIRST_PROMPTS or name == _NOSY else BUILT_IN / version
    return read_text(folder / name)
