"""What the judge and reflection share: asking for a JSON list, and again with the reason if it cannot be used.

Journals are keyed on the text of each chat, so rewording a prompt or a reason would pay for its replies again.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from calbench_agents.llm.errors import CallError
from calbench_env import InputError, Message
from calbench_env.errors import FieldError, brief
from calbench_env.rules.checks import InvalidTurnError
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.unwrapping import BadReplyError, unwrap, without_reasoning
from calbench_env.text.wording import quote, sentence

ATTEMPTS = 3

_T = TypeVar("_T")


def ask_for_list(call: Callable[[Chat], Completion], chat: Chat, key: str, parse: Callable[[list[Any]], _T]) -> _T:
    """What `parse` makes of the list under `key` in the reply. Raises `CallError` if no attempt is usable."""
    for _ in range(ATTEMPTS):
        reply = call(chat)
        answer = without_reasoning(reply.text or "", key)
        try:
            if not isinstance(listed := unwrap(answer, reply.cut_off, key).data[key], list):
                raise InputError(f"{key} should be a list")
            return parse(listed)
        except (BadReplyError, InputError, InvalidTurnError) as error:
            reason = str(error)
        retry = f"That reply was rejected: {reason}. Reply with the JSON object."
        chat = [*chat, chat_message("assistant", answer.strip() or "(nothing)"), chat_message("user", retry)]
    raise CallError(f"no usable reply in {ATTEMPTS} attempts; the last: {reason}")


def entries_of(listed: list[Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of the list under `key`, after its path for errors."""
    for index, entry in enumerate(listed):
        if not isinstance(entry, dict):
            raise FieldError(f"{key}[{index}]", f"should be an object, got {brief(entry)}")
        yield f"{key}[{index}]", entry


def content_of(message: Message) -> str:
    words = [f"Its own words: {quote(message.text)}"] if message.text else []
    return " ".join([*map(sentence, message.statements), *words]) or "(nothing)"


def chat_message(role: str, content: str) -> dict[str, str]:
    # Escape lone surrogates, which a token limit can leave and which cannot be encoded in a request.
    return {"role": role, "content": content.encode(errors="backslashreplace").decode()}
