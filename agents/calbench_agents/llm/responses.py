"""Parses a chat server's response into a completion, or raises the kind of error that it reports."""

import json
import re
from collections.abc import Mapping
from typing import Any

from calbench_agents.llm import errors
from calbench_agents.llm.errors import CallError, ContextOverflowError, TransientError, as_dict, one_line
from calbench_env.text.exchanges import Completion

_ENDINGS = ("stop", "length", "max_tokens", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "refusal")

_BROKEN_OFF = re.compile("error|abort|insufficient|cancel|time.?out")


def read_response(status: int, headers: Mapping[str, str], content: bytes, key: str) -> Completion:
    """Raises a `CallError` or `FatalCallError` unless the response holds a reply. The API key is redacted."""
    text = content.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    body = as_dict(body[0] if isinstance(body, list) and body else body)
    choices = body.get("choices")
    choice = as_dict(choices[0] if isinstance(choices, list) and choices else None)
    error = body.get("error") or choice.get("error")
    if status >= 300 or error:
        raise errors.classify_error(status, error or body or text, headers, key)
    reply = _completion(body, choice, key if errors.is_secret(key) else "")
    ending, silent = (reply.finish_reason or "").lower(), not (reply.text or "").strip() and not reply.reasoning
    failure: CallError
    if errors.OVERFLOW.search(ending):
        failure = ContextOverflowError(f"the reply ended with {one_line(ending, key)}")
    elif ending.startswith(("content_filter", "safety", "recitation")):
        failure = CallError("the provider's content filter withheld the reply")
    elif (
        not isinstance(choice.get("message"), dict)
        or _BROKEN_OFF.search(ending)
        # A model may choose to say nothing, but then it has read the prompt and has a normal finish reason.
        or (silent and (ending not in _ENDINGS or as_dict(body.get("usage")).get("prompt_tokens") == 0))
    ):
        failure = TransientError(f"HTTP {status} with no reply in it: {one_line(json.dumps(body or text), key)}")
    else:
        return reply
    if reply.prompt_tokens or reply.completion_tokens:
        failure.billed = Completion(None, prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
    raise failure


def _completion(body: dict[str, Any], choice: dict[str, Any], secret: str) -> Completion:
    def clean(value: Any) -> str | None:
        if not isinstance(value, str):
            return None
        return value.replace(secret, "[key]") if secret else value

    message, usage = as_dict(choice.get("message")), as_dict(body.get("usage"))
    prompt_tokens, completion_tokens = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
    return Completion(
        text=clean(_text(message.get("content"))),
        finish_reason=clean(choice.get("finish_reason")),
        reasoning=clean(message.get("reasoning_content") or message.get("reasoning") or message.get("refusal")),
        model=clean(body.get("model")),
        prompt_tokens=prompt_tokens or None,  # No prompt is empty, so 0 means that the server does not count tokens.
        completion_tokens=completion_tokens if prompt_tokens else completion_tokens or None,
    )


def _text(content: Any) -> Any:
    """Some servers send a list of parts, with the reasoning as a part of another type."""
    if not isinstance(content, list):
        return content
    return "".join(str(part.get("text") or "") for part in map(as_dict, content) if part.get("type") == "text")


def _count(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None
