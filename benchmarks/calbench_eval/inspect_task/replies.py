"""Turns what Inspect's providers return or raise into our replies and errors."""

import asyncio
import concurrent.futures
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from inspect_ai.model import ContentReasoning, ContentText, ModelCall, ModelOutput

from calbench_agents.llm.errors import CallError, ContextOverflowError, RefusalError, as_dict, classify_error
from calbench_agents.llm.redaction import one_line, redact
from calbench_env.text.exchanges import Completion
from calbench_env.text.unwrapping import BadReplyError, unwrap, without_reasoning

CANCELLED = (asyncio.CancelledError, concurrent.futures.CancelledError)


def completion_of(output: ModelOutput, bill: Completion, secrets: Sequence[str]) -> Completion:
    """Raises a `CallError` unless the output holds a reply. Inspect gives some failures as the text of an output."""
    if output.empty:
        raise CallError(f"the response has no reply in it: {one_line(output.error or '', secrets)}")
    parts = [] if isinstance(output.message.content, str) else output.message.content
    text, ending = redact(output.message.text, secrets), output.stop_reason
    if ending == "model_length":
        raise ContextOverflowError(one_line(output.error or text, secrets))
    if ending == "content_filter" or any(isinstance(part, ContentText) and part.refusal for part in parts):
        raise RefusalError(f"a refusal or content filter withheld the reply: {one_line(text, secrets)}")
    if output.error:
        raise CallError(one_line(output.error, secrets))
    thoughts = [part for part in parts if isinstance(part, ContentReasoning)]
    reasoning = "\n".join(filter(None, (part.summary if part.redacted else part.reasoning for part in thoughts)))
    # A model may choose to say nothing, but then it has written a token to end its reply.
    wrote_nothing = not (text.strip() or thoughts) and output.usage is not None and not output.usage.output_tokens
    # Inspect does not say whether an unknown ending is a server's own word for "stop" or for a failure.
    if wrote_nothing or (ending in ("unknown", "tool_calls") and not _is_whole(text)):
        raise CallError(f"the reply is missing or was broken off (its stop reason is {ending})")
    return replace(bill, text=text, finish_reason=ending, reasoning=redact(reasoning, secrets) or None)


def body_of(error: BaseException | None, call: ModelCall | None) -> dict[str, Any]:
    """The server's whole response. Of an error, Inspect keeps only a part, which lacks the usage."""
    with suppress(TypeError, ValueError, RuntimeError):  # There is no response, or its text is no JSON or is unread.
        return as_dict(json.loads(getattr(getattr(error, "response", None), "text", "")))
    return as_dict(call and call.response)


def failure_of(error: BaseException, body: dict[str, Any], secrets: Sequence[str]) -> Exception:
    """The `CallError` or `FatalCallError` that `calbench eval` would raise."""
    if isinstance(error, CANCELLED):
        return CallError("Inspect stopped the game or the call, at a timeout or a limit, or because it was cancelled")
    if (status := _error_status(error)) or body.get("error"):
        headers = getattr(getattr(error, "response", None), "headers", {})
        return classify_error(status or 200, body.get("error") or body or str(error), headers, secrets)
    return CallError(one_line(f"{type(error).__name__}: {error}", secrets))


def may_be_billed(error: BaseException) -> bool:
    """Only an error status or a failure to connect rules it out."""
    return not (_error_status(error) or type(error.__cause__ or error).__name__.startswith("Connect"))


def hide_secrets(error: BaseException, call: ModelCall | None, secrets: Sequence[str]) -> None:
    """Redact a key that the server echoed from the parts of an error that Inspect prints or logs."""

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: hidden(part) for name, part in value.items()}
        if isinstance(value, list):
            return list(map(hidden, value))
        return redact(value, secrets) if isinstance(value, str) else value

    error.args = tuple(map(hidden, error.args))
    vars(error).update({name: hidden(value) for name, value in vars(error).items() if name in ("message", "body")})
    if call is not None:
        call.response = hidden(call.response)


def _error_status(error: BaseException) -> int | None:
    """The SDKs of OpenAI and Anthropic call it `status_code`, and Google's `code`."""
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    return next((status for status in statuses if isinstance(status, int) and status >= 300), None)


def _is_whole(text: str) -> bool:
    try:
        unwrap(without_reasoning(text))
    except BadReplyError:
        return False
    return True
