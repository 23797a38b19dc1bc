"""Opens the readings that release 0.1 paid a judge for, one message at a time. It never calls a model.

A journal holds only the digest of each prompt, so the prompts are built again here, exactly as that release built them.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from calbench_agents.llm.errors import CallError
from calbench_env import Message, Scenario
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Completion
from calbench_env.text.wording import quote, sentence
from calbench_env.words.reader import earlier_shared_indices
from calbench_eval.llm_calls.journal import Entry
from calbench_eval.llm_calls.retries import ask_for_list
from calbench_eval.readers.round_judge import Verdict, Verdicts, checked_statements

_INSTRUCTIONS = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").strip()


def stored_verdicts(game: Game, replies: Mapping[str, Completion]) -> Verdicts | None:
    """None unless `replies` hold a reading of every message."""
    try:
        return {
            (number, place, observer): _verdict(game.scenario, record.messages, place, replies)
            for number, record in enumerate(game.rounds)
            for place, message in enumerate(record.messages)
            if message.text.strip()
            for observer in message.to
        }
    except (KeyError, CallError):
        return None


def _verdict(task: Scenario, messages: Sequence[Message], place: int, replies: Mapping[str, Completion]) -> Verdict:
    message = messages[place]
    lines = [f"The agents are 0 to {task.num_agents - 1}, and the slots 0 to {task.num_slots - 1}."]
    if (before := next(earlier_shared_indices(messages, place), None)) is not None:
        words = " ".join([*map(sentence, messages[before].statements), messages[before].text]).strip()
        lines.append(f"Earlier, from agent {messages[before].sender}: {quote(words)}")
    lines.append(
        f"The message, from agent {message.sender} to {', '.join(map(str, message.to))}: {quote(message.text)}"
    )
    chat = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": "\n".join(lines)}]
    parse = partial(checked_statements, path="statements", message=message, task=task)
    return Verdict(
        ask_for_list(lambda sent: replies[Entry.of(message.sender, sent).request], chat, "statements", parse)
    )
