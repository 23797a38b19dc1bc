"""Opens the readings that release 0.1 paid a judge for, one message at a time. It never calls a model.

A journal holds only the digest of each prompt, so the prompts are built again here, exactly as that release built them.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from calbench_agents.llm.errors import CallError
from calbench_env import Message, Statement
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.wording import quote, sentence
from calbench_env.text_reader.rounds import earlier_shared_indices
from calbench_eval.llm_calls.journal import Entry, read_journal
from calbench_eval.llm_calls.retries import ask_for_list
from calbench_eval.readers.round_judge import Verdict, Verdicts, checked_statements

_KEY = "statements"


def stored_verdicts(game: Game, journals: Iterable[Path]) -> Verdicts | None:
    """None unless the journals hold a reading of every message."""
    entries = (entry for path in journals for entry in read_journal(path))
    if not (replies := {entry.request: entry.reply for entry in entries if entry.reply and entry.failure is None}):
        return None
    try:
        return {
            (number, place, observer): Verdict(_reading(game, record.messages, place, replies))
            for number, record in enumerate(game.rounds)
            for place, message in enumerate(record.messages)
            if message.text.strip()
            for observer in message.to
        }
    except (KeyError, CallError):
        return None


def _reading(
    game: Game, messages: Sequence[Message], place: int, replies: Mapping[str, Completion]
) -> tuple[Statement, ...]:
    message, num_agents, num_slots = messages[place], game.scenario.num_agents, game.scenario.num_slots
    lines = [f"The agents are 0 to {num_agents - 1}, and the slots 0 to {num_slots - 1}."]
    if (before := next(earlier_shared_indices(messages, place), None)) is not None:
        earlier = messages[before]
        words = " ".join([*map(sentence, earlier.statements), earlier.text]).strip()
        lines.append(f"Earlier, from agent {earlier.sender}: {quote(words)}")
    recipients = ", ".join(map(str, message.to))
    lines.append(f"The message, from agent {message.sender} to {recipients}: {quote(message.text)}")

    def stored_reply(chat: Chat) -> Completion:
        return replies[Entry.of(message.sender, chat).request]

    chat = [{"role": "system", "content": _instructions()}, {"role": "user", "content": "\n".join(lines)}]
    return ask_for_list(
        stored_reply, chat, _KEY, lambda listed: checked_statements(listed, _KEY, message, num_agents, num_slots)
    )


@cache
def _instructions() -> str:
    return Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").strip()
