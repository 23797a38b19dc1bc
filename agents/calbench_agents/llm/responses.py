"""Parses a chat server's response into a completion, or raises the kind of error that it reports."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from calbench_agents.llm import errors
from calbench_agents.llm.billing import Pricing, read_bill
from calbench_agents.llm.errors import CallError, ContextOverflowError, RefusalError, TransientError, as_dict
from calbench_agents.llm.redaction import one_line, redact
from calbench_env.text.exchanges import Completion
from calbench_env.text.unwrapping import without_reasoning

_ENDINGS = ("stop", "length", "max_tokens", "eos", "eos_token", "end_turn", "stop_sequence")
_BROKEN_OFF = re.compile("error|abort|insufficient|cancel|time.?out")
_WITHHELD = re.compile("content_filter|safety|recitation|refus|prohibited|blocklist|spii|guardrail|sensitive")


def read_response(
    status: int, headers: Mapping[str, str], content: bytes, secrets: Sequence[str], price: Pricing
) -> Completion:
    """Raises a `CallError` or `FatalCallError` unless the response holds a reply. The secrets are redacted."""
    text = content.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    body = as_dict(body[0] if isinstance(body, list) and body else body)
    choice = next(iter(_objects(body.get("choices"))), {})
    reply = _completion(body, choice, secrets, price)
    failure: Exception | None
    if (error := body.get("error") or choice.get("error")) or status >= 300:
        failure = errors.classify_error(status, error or body or text, headers, secrets)
    elif (failure := _withheld(choice, secrets)) is None:
        if _is_whole(reply, choice, as_dict(body.get("usage"))):
            return reply
        failure = TransientError(f"HTTP {status} with no reply in it: {one_line(json.dumps(body or text), secrets)}")
    if isinstance(failure, CallError):
        failure.note_bill(reply, may_be_billed=status < 300)
    raise failure


def _withheld(choice: dict[str, Any], secrets: Sequence[str]) -> CallError | None:
    """The error for a reply that a retry would not bring."""
    message = as_dict(choice.get("message"))
    endings = [str(choice.get(name)).lower() for name in ("finish_reason", "native_finish_reason")]
    if errors.OVERFLOW.search(endings[0]):
        return ContextOverflowError(f"the reply ended with {one_line(endings[0], secrets)}")
    refusals = (part.get("refusal") for part in (message, *_objects(message.get("content"))))
    if refusal := next((str(words) for words in refusals if words and str(words).strip()), None):
        return RefusalError(f"a refusal or content filter withheld the reply: {one_line(refusal, secrets)}")
    if ending := next(filter(_WITHHELD.search, endings), None):
        return RefusalError(f"the provider's content filter withheld the reply ({one_line(ending, secrets)})")
    return None


def _is_whole(reply: Completion, choice: dict[str, Any], usage: dict[str, Any]) -> bool:
    ending, message = (reply.finish_reason or "").lower(), choice.get("message")
    if not isinstance(message, dict) or _BROKEN_OFF.search(ending):
        return False
    if (reply.text or "").strip():
        return True
    if ending in ("tool_calls", "function_call") and not _tool_arguments(message):
        return False  # The model called a tool, and the server lost the call.
    if reply.reasoning:
        return True
    # A model may choose to say nothing, but then it has read the prompt and written a token to end its reply.
    wrote_nothing = not reply.completion_tokens and 0 in (reply.completion_tokens, usage.get("completion_tokens"))
    ended = ending in _ENDINGS or bool(_tool_arguments(message))
    return ended and not wrote_nothing and usage.get("prompt_tokens") != 0


def _completion(body: dict[str, Any], choice: dict[str, Any], secrets: Sequence[str], price: Pricing) -> Completion:
    def clean(value: Any) -> str | None:
        return redact(value, secrets) if isinstance(value, str) else None

    message = as_dict(choice.get("message"))
    text = clean(_text(message.get("content")))
    reasoning = clean(message.get("reasoning_content") or message.get("reasoning"))
    if calls := _tool_arguments(message):
        # Content beside a call may be a second answer, and the parser must then see both. If not, it is only kept.
        answer = without_reasoning(text or "")
        reasoning = "\n".join(filter(None, [reasoning, text])) or None
        text = clean("\n".join([answer, *calls] if "{" in answer else calls))
    bill = read_bill(body, secrets, price)
    return replace(bill, text=text, finish_reason=clean(choice.get("finish_reason")), reasoning=reasoning)


def _text(content: Any) -> Any:
    """Some servers send a list of parts, with the reasoning as a part of another type."""
    if not isinstance(content, list):
        return content
    return "".join(str(part.get("text") or "") for part in _objects(content) if part.get("type") == "text")


def _tool_arguments(message: dict[str, Any]) -> list[str]:
    """The distinct arguments of a message's tool calls, as JSON text."""
    functions = [call.get("function") for call in _objects(message.get("tool_calls"))] or [message.get("function_call")]
    given = [function["arguments"] for function in _objects(functions) if function.get("arguments") is not None]
    return list(dict.fromkeys(one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in given))


def _objects(value: Any) -> list[dict[str, Any]]:
    return list(map(as_dict, value)) if isinstance(value, list) else []
