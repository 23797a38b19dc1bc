"""Reflection: asks the models of a finished game what each round taught them.

Journals are keyed on the text of each chat, so rewording a prompt or a reason would pay for its replies again.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from calbench_agents.llm.errors import CallError, as_dict
from calbench_agents.llm.policy import Model
from calbench_env import Message, Send
from calbench_env.errors import FieldError, brief
from calbench_env.rules.game import Game, Round
from calbench_env.text.exchanges import Chat, Exchange
from calbench_env.text.prompts import chat_message
from calbench_env.text.replies import MAX_REPLY, object_schema, without_reasoning
from calbench_env.traces.files import Trace
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.llm_calls.journal import journal_path
from calbench_eval.llm_calls.judge import ask_for_list, content_of, entries_of
from calbench_eval.results.attachments import MAX_CHANGE, BeliefChange, Reflection

_QUESTION = Path(__file__).with_name("reflection.txt").read_text(encoding="utf-8").strip()
_CHANGES = range(-MAX_CHANGE, MAX_CHANGE + 1)


def reflect(
    trace: Trace, path: str, models: Mapping[int, Model], seed_of_seat: Callable[[int], int], calls: Calls
) -> Reflection:
    """`path` is the trace's within the run. Raises `CallError` if any answer is missing, as the sums would be low."""
    game, asked, changes = trace.game, [], list[BeliefChange]()
    ask = calls.journalled(journal_path(calls.root, path, "~reflection"))
    entries = (game.scenario.num_agents - 1) * game.scenario.num_slots
    for number, seat, chat in questions(game, trace.exchanges, models):
        call = partial(ask, seat, _answering(models[seat], entries), seed=seed_of_seat(seat))
        try:
            changes += ask_for_list(call, chat, "changes", partial(_changes, game, number, seat))
        except CallError as error:
            raise CallError(f"round {number}, agent {seat}: {error}") from None
        asked.append((number, seat))
    return Reflection(tuple(asked), tuple(changes))


def questions(game: Game, exchanges: Sequence[Exchange], seats: Collection[int]) -> Iterator[tuple[int, int, Chat]]:
    """Each round, each of `seats` that got a message in it, and a chat with only what that seat had seen by its end."""
    limits = {"last_agent": game.scenario.num_agents - 1, "last_slot": game.scenario.num_slots - 1}
    for number, record in enumerate(game.rounds):
        for seat in sorted({agent for message in record.messages for agent in message.to if agent in seats}):
            own = [exchange for exchange in exchanges if exchange.agent == seat and exchange.round <= number]
            shown = _sent_before(record, own[-1]) if own and own[-1].round == number else 0
            lines = [_line(message) for message in record.messages[shown:] if seat in message.to]
            lines.append(_QUESTION.format(round=number, agent=seat, **limits))
            yield number, seat, [*_history(own), chat_message("user", "\n".join(lines))]


def _history(exchanges: Sequence[Exchange]) -> Chat:
    """A seat's chat, ending with its last reply as its next prompt would repeat it."""
    if not exchanges:
        return []
    reply = exchanges[-1].reply.text or ""
    answer = without_reasoning(reply).strip() if len(reply) <= MAX_REPLY else ""
    sent = [message for exchange in exchanges for message in exchange.sent]
    return [*sent, chat_message("assistant", answer or "(no answer)")]


def _sent_before(record: Round, exchange: Exchange) -> int:
    """How many of the round's messages had been sent when this prompt was written."""
    sent = 0
    for attempt in record.attempts:
        if (attempt.phase, attempt.sweep, attempt.agent) == (exchange.phase, exchange.sweep, exchange.agent):
            break
        sent += sum(isinstance(action, Send) for action in attempt.actions)
    return sent


def _line(message: Message) -> str:
    recipients = f"{'agents' if len(message.to) > 1 else 'agent'} {', '.join(map(str, message.to))}"
    return f"From agent {message.sender} to {recipients}: {content_of(message)}"


@lru_cache(maxsize=64)
def _answering(model: Model, entries: int) -> Model:
    """The seat's model, with this answer's schema in place of the game's, and with room for a full answer."""
    settings, extra = model.settings, dict[str, Any](model.settings.extra_body)
    if settings.json_schema or as_dict(extra.get("response_format")).get("type") == "json_schema":
        integer = {"type": "integer"}
        entry = object_schema({"agent": integer, "slot": integer, "change": integer | {"enum": list(_CHANGES)}})
        schema = object_schema({"changes": {"type": "array", "items": entry}})
        named = {"name": "reflection", "strict": True, "schema": schema}
        extra["response_format"] = {"type": "json_schema", "json_schema": named}
    if settings.tools:  # The game's tool cannot hold this answer, so it comes as text.
        extra = {name: value for name, value in extra.items() if name not in ("tool_choice", "parallel_tool_calls")}
    # An entry takes about 20 tokens. Servers refuse a limit that is above the model's own.
    limit = settings.max_tokens and settings.max_tokens + min(20 * entries, 4096)
    return model.with_request(json_schema=False, tools=False, extra_body=extra, max_tokens=limit)


def _changes(game: Game, number: int, observer: int, listed: list[Any]) -> list[BeliefChange]:
    allowed = {"agent": range(game.scenario.num_agents), "slot": range(game.scenario.num_slots), "change": _CHANGES}
    found: dict[tuple[int, int], int] = {}
    for path, entry in entries_of(listed, "changes"):
        for name, values in allowed.items():
            if type(value := entry.get(name)) is not int or value not in values:
                problem = f"should be an integer from {values[0]} to {values[-1]}, got {brief(value)}"
                raise FieldError(f"{path}.{name}", problem)
        if entry["agent"] == observer and entry["change"]:
            raise FieldError(f"{path}.agent", "is you; answer only for the other agents")
        if found.setdefault((entry["agent"], entry["slot"]), entry["change"]) != entry["change"]:
            raise FieldError(path, f"slot {entry['slot']} of agent {entry['agent']} already has another change")
    calendars = game.rounds[number].calendars
    return [
        BeliefChange(number, observer, subject, slot, change, calendars[subject][slot] is not None)
        for (subject, slot), change in sorted(found.items())
        if change
    ]
