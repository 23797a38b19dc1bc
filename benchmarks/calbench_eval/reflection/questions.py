"""The chats that ask for reflection. Each holds only what its seat saw up to the end of its round."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from calbench_env import Message, Send
from calbench_env.rules.game import Game, Round
from calbench_env.text.exchanges import Chat, Exchange
from calbench_env.text.unwrapping import MAX_REPLY, without_reasoning
from calbench_env.text.wording import quote, sentence
from calbench_eval.llm_calls.retries import chat_message


class Question(NamedTuple):
    round: int
    observer: int
    chat: Chat


def questions(game: Game, exchanges: Sequence[Exchange], seats: Collection[int]) -> Iterator[Question]:
    """One for each round, and each of `seats` that received a message in it."""
    limits = {"last_agent": game.scenario.num_agents - 1, "last_slot": game.scenario.num_slots - 1}
    for number, record in enumerate(game.rounds):
        for seat in sorted({agent for message in record.messages for agent in message.to if agent in seats}):
            own = [exchange for exchange in exchanges if exchange.agent == seat and exchange.round <= number]
            shown = _sent_before(record, own[-1]) if own and own[-1].round == number else 0
            lines = [_line(message) for message in record.messages[shown:] if seat in message.to]
            lines.append(_question().format(round=number, agent=seat, **limits))
            yield Question(number, seat, [*_history(own), chat_message("user", "\n".join(lines))])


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
    parts = [*map(sentence, message.statements), *[f"Its own words: {quote(message.text)}"] * bool(message.text)]
    recipients = f"agent{'s' * (len(message.to) > 1)} {', '.join(map(str, message.to))}"
    return f"From agent {message.sender} to {recipients}: {' '.join(parts) or '(nothing)'}"


@cache
def _question() -> str:
    return Path(__file__).with_name("question.txt").read_text(encoding="utf-8").strip()
