"""Asks a model for a JSON list, and asks again with the reason while its reply cannot be used."""

from collections.abc import Callable
from typing import Any, TypeVar

from calbench_agents.llm.errors import CallError
from calbench_env import InputError
from calbench_env.rules.checks import InvalidTurnError
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.unwrapping import BadReplyError, unwrap, without_reasoning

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


def chat_message(role: str, content: str) -> dict[str, str]:
    # Escape lone surrogates, which a token limit can leave and which cannot be encoded in a request.
    return {"role": role, "content": content.encode(errors="backslashreplace").decode()}
