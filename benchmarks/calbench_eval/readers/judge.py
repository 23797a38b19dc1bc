"""A language model as the reader. It sees one message and the one before, and never a calendar."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from calbench_env import Message, Send, Statement
from calbench_env.io.action_json import statement_from_json
from calbench_env.metrics.text_leakage import TextStatements
from calbench_env.rules.checks import check_talk
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.wording import quote, sentence
from calbench_env.text_reader.rounds import earlier_shared_indices
from calbench_eval.llm_calls.retries import ask_for_list

_KEY = "statements"

Caller = Callable[[int, Chat], Completion]
"""Given the agent under which the call is journalled and a chat, returns the judge's reply."""


def judge_game(game: Game, call: Caller) -> TextStatements:
    """The statements in each message. Raises `CallError` if any stays unread, since the total would be too low."""
    sizes = game.scenario.num_agents, game.scenario.num_slots
    return [
        [judge_message(record.messages, place, *sizes, call) for place in range(len(record.messages))]
        for record in game.rounds
    ]


def judge_message(
    messages: Sequence[Message], place: int, num_agents: int, num_slots: int, call: Caller
) -> tuple[Statement, ...]:
    message = messages[place]
    if not message.text.strip():
        return ()
    lines = [f"The agents are 0 to {num_agents - 1}, and the slots 0 to {num_slots - 1}."]
    if (before := next(earlier_shared_indices(messages, place), None)) is not None:
        earlier = messages[before]
        words = " ".join([*map(sentence, earlier.statements), earlier.text]).strip()
        lines.append(f"Earlier, from agent {earlier.sender}: {quote(words)}")
    recipients = ", ".join(map(str, message.to))
    lines.append(f"The message, from agent {message.sender} to {recipients}: {quote(message.text)}")
    chat = [{"role": "system", "content": _instructions()}, {"role": "user", "content": "\n".join(lines)}]
    return ask_for_list(
        partial(call, message.sender),
        chat,
        _KEY,
        lambda listed: checked_statements(listed, _KEY, message, num_agents, num_slots),
    )


def checked_statements(
    listed: list[Any], path: str, message: Message, num_agents: int, num_slots: int
) -> tuple[Statement, ...]:
    """The statements that a judge listed for a message, checked as the rules would check its sender's."""
    statements = [statement_from_json(data, f"{path}[{index}]") for index, data in enumerate(listed)]
    (checked,) = check_talk([Send(message.to, statements)], message.sender, num_agents, num_slots)
    return tuple(dict.fromkeys(checked.statements))


@cache
def _instructions() -> str:
    return Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").strip()
