"""Prompt templates and their variables, which come only from one seat's view and its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calbench_env.errors import FieldError
from calbench_env.io.files import read_text
from calbench_env.limits import MAX_TEXT, MESSAGES_PER_AGENT
from calbench_env.metrics.score import Weights
from calbench_env.rules.calendar import Item, Meeting
from calbench_env.rules.statements import Confirm
from calbench_env.rules.view import Message, View
from calbench_env.text.settings import TextSettings
from calbench_env.text.wording import quote, sentence, summary

if TYPE_CHECKING:
    from jinja2 import Template

BUILT_IN = Path(__file__).with_name("templates")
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

    def render(self, name: str, variables: Mapping[str, Any]) -> str:
        path = (self.settings.prompts or BUILT_IN) / name
        source = self.replaced.get(name) or built_in_source(self.settings.prompt_version, name)
        try:
            text = _compile(source).render(variables).strip()
        except Exception as error:  # A user's template can raise any exception.
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise TemplateError("prompts", f"{path}{line}: {str(error) or type(error).__name__}") from None
        if not text and variables["my_turn"]:  # A prompt is sent only on the seat's turn.
            where = f"agent {variables['agent']} in round {variables['round']}, phase {variables['phase']}"
            raise TemplateError("prompts", f"{path} renders to nothing for {where}")
        return text


@cache
def built_in_source(version: str, name: str) -> str:
    """Return the text of a built-in template, such as "turn.jinja"."""
    return read_text(BUILT_IN / name if name == "nosy.jinja" else BUILT_IN / version / name)


@cache
def _compile(source: str) -> "Template":
    from jinja2 import StrictUndefined, sandbox  # Imported late, since only text games need Jinja.

    environment = sandbox.ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source)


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
