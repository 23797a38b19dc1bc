"""Puts the questions to a game's models, and checks their answers."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from calbench_agents.llm.errors import CallError, FatalCallError, as_dict
from calbench_agents.llm.model import Model
from calbench_env.errors import FieldError, brief
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.traces.files import Trace
from calbench_eval.llm_calls.journal import JournalError
from calbench_eval.llm_calls.retries import ask_for_list
from calbench_eval.reflection.questions import Question, questions
from calbench_eval.results.reflection import MAX_CHANGE, BeliefChange, Reflection

_KEY = "changes"
_TOKENS_PER_ENTRY = 20
_MOST_EXTRA_TOKENS = 4096  # Servers refuse a limit that is above the model's own.


def reflect(trace: Trace, models: Mapping[int, Model], call: Callable[[int, Model, Chat], Completion]) -> Reflection:
    """`models` and `call` go by seat. Raises `CallError` if any answer is missing, since the sums would be too low."""
    game, asked, changes = trace.game, [], list[BeliefChange]()
    entries = (game.scenario.num_agents - 1) * game.scenario.num_slots
    for question in questions(game, trace.exchanges, models):
        ask = partial(call, question.observer, _answering(models[question.observer], entries))
        try:
            changes += ask_for_list(ask, question.chat, _KEY, partial(_changes, game, question))
        except (FatalCallError, JournalError):
            raise
        except Exception as error:  # A model may be a function of the user's, which can raise anything.
            reason = str(error) if isinstance(error, CallError) else f"{type(error).__name__}: {error}"
            raise CallError(f"round {question.round}, agent {question.observer}: {reason}") from None
        asked.append((question.round, question.observer))
    return Reflection(tuple(asked), tuple(changes))


@lru_cache(maxsize=64)
def _answering(model: Model, entries: int) -> Model:
    """The seat's model, with this answer's schema in place of the game's, and with room for a full answer."""
    settings, extra = model.settings, dict[str, Any](model.settings.extra_body)
    if settings.json_schema or as_dict(extra.get("response_format")).get("type") == "json_schema":
        change = {"type": "integer", "enum": list(range(-MAX_CHANGE, MAX_CHANGE + 1))}
        entry = _object(agent={"type": "integer"}, slot={"type": "integer"}, change=change)
        schema = {"name": "reflection", "strict": True, "schema": _object(changes={"type": "array", "items": entry})}
        extra["response_format"] = {"type": "json_schema", "json_schema": schema}
    if settings.tools:  # The game's tool cannot hold this answer, so it comes as text.
        extra = {name: value for name, value in extra.items() if name not in ("tool_choice", "parallel_tool_calls")}
    limit = settings.max_tokens and settings.max_tokens + min(_TOKENS_PER_ENTRY * entries, _MOST_EXTRA_TOKENS)
    return model.with_request(json_schema=False, tools=False, extra_body=extra, max_tokens=limit)


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _changes(game: Game, question: Question, listed: list[Any]) -> list[BeliefChange]:
    allowed = {
        "agent": range(game.scenario.num_agents),
        "slot": range(game.scenario.num_slots),
        "change": range(-MAX_CHANGE, MAX_CHANGE + 1),
    }
    found: dict[tuple[int, int], int] = {}
    for index, entry in enumerate(listed):
        path = f"{_KEY}[{index}]"
        if not isinstance(entry, dict):
            raise FieldError(path, f"should be an object, got {brief(entry)}")
        for name, values in allowed.items():
            if type(value := entry.get(name)) is not int or value not in values:
                problem = f"should be an integer from {values[0]} to {values[-1]}, got {brief(value)}"
                raise FieldError(f"{path}.{name}", problem)
        if entry["agent"] == question.observer and entry["change"]:
            raise FieldError(f"{path}.agent", "is you; answer only for the other agents")
        if found.setdefault((entry["agent"], entry["slot"]), entry["change"]) != entry["change"]:
            raise FieldError(path, f"slot {entry['slot']} of agent {entry['agent']} already has another change")
    calendars = game.rounds[question.round].calendars
    return [
        BeliefChange(question.round, question.observer, subject, slot, change, calendars[subject][slot] is not None)
        for (subject, slot), change in sorted(found.items())
        if change
    ]
