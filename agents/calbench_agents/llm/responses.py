"""What a chat server's response amounts to: a completion, or one kind of failure."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import isfinite
from time import time
from typing import Any

from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError, MaxTokensError, TransientError
from calbench_env.text.exchanges import Completion

_LONGEST_REASON = 300
_ENDINGS = ("stop", "length", "max_tokens", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "refusal")

_BROKEN_OFF = re.compile("error|abort|insufficient|cancel|time.?out")
_OVERFLOW = re.compile(
    r"context[ _](?:length|window|size)|maximum (?:model|prompt) length|(?:prompt|input) is too long"
    r"|^model_length$|input token count.*exceeds",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.IGNORECASE)
_BAD_KEY = re.compile(r"invalid.api.key|api.key (?:is )?(?:not valid|invalid)|incorrect api key", re.IGNORECASE)
_FILTERED = re.compile(r"flagged|moderation", re.IGNORECASE)
_NEW_NAME = re.compile(r"max_completion_tokens|(?:unsupported|not supported).*max_tokens", re.IGNORECASE)


def read_response(status: int, headers: Mapping[str, str], content: bytes, key: str) -> Completion:
    """Raises a `CallError` or `FatalCallError` unless it holds a reply. The key is struck from whatever comes back."""
    text = content.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    body = _table(body[0] if isinstance(body, list) and body else body)
    choices = body.get("choices")
    choice = _table(choices[0] if isinstance(choices, list) and choices else None)
    error = body.get("error") or choice.get("error")
    if status >= 300 or error:
        raise _failure(status, error or body or text, _retry_after(headers), key)
    reply = _completion(body, choice, key if _is_secret(key) else "")
    ending, silent = (reply.finish_reason or "").lower(), not (reply.text or "").strip() and not reply.reasoning
    failure: CallError
    if _OVERFLOW.search(ending):
        failure = ContextOverflowError(f"the reply ended with {one_line(ending, key)}")
    elif ending.startswith(("content_filter", "safety", "recitation")):
        failure = CallError("the provider's content filter withheld the reply")
    elif (
        not isinstance(choice.get("message"), dict)
        or _BROKEN_OFF.search(ending)
        # A model may choose to say nothing, but then it has read the prompt and come to an ordinary end.
        or (silent and (ending not in _ENDINGS or _table(body.get("usage")).get("prompt_tokens") == 0))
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

    message, usage = _table(choice.get("message")), _table(body.get("usage"))
    prompt_tokens, completion_tokens = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
    return Completion(
        text=clean(_text(message.get("content"))),
        finish_reason=clean(choice.get("finish_reason")),
        reasoning=clean(message.get("reasoning_content") or message.get("reasoning") or message.get("refusal")),
        model=clean(body.get("model")),
        prompt_tokens=prompt_tokens or None,  # No prompt is empty, so a server that says 0 does not count.
        completion_tokens=completion_tokens if prompt_tokens else completion_tokens or None,
    )


def _is_secret(key: str) -> bool:
    """A placeholder such as "ollama" or "anything" is a word that a model might say for reasons of its own."""
    return len(key) >= 14 or (len(key) >= 8 and any(map(str.isdigit, key)))


def one_line(text: str, key: str) -> str:
    if key:
        forms = "|".join(re.escape(form) for form in (key, json.dumps(key)[1:-1]))
        text = re.sub(forms if _is_secret(key) else rf"(?<!\w)(?:{forms})(?!\w)", "[key]", text)
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "..."


def _failure(status: int, error: Any, retry_after: float, key: str) -> Exception:
    fields = _table(error)
    told = fields.get("message") or fields.get("detail") or error
    message = told if isinstance(told, str) else json.dumps(told)
    clues = f"{message[:2000]} {fields.get('code')} {fields.get('type')} {str(fields.get('metadata'))[:2000]}"
    reason = f"HTTP {status}{' with an error in it' * (status < 300)}: {one_line(message, key) or '(no message)'}"
    if status < 300:  # A gateway has sent its status before it heard from the model.
        status = int(code) if re.fullmatch(r"[45]\d\d", code := str(fields.get("code"))) else 500

    if status == 401 or _BAD_KEY.search(clues):
        return FatalCallError(f"the key was refused ({reason})")
    if status == 402 or _NO_CREDIT.search(clues):
        return FatalCallError(f"the account is out of credit ({reason})")
    if status not in (429, 502, 503, 504) and _OVERFLOW.search(clues):
        return ContextOverflowError(reason)
    if status in (408, 409, 425, 429) or status >= 500:
        return TransientError(reason, retry_after)
    if status == 403 and not _FILTERED.search(clues):
        return FatalCallError(f"access was refused ({reason})")
    if status in (404, 405):
        return FatalCallError(f"no such model or address; most base URLs end in /v1 ({reason})")
    return (MaxTokensError if _NEW_NAME.search(clues) else CallError)(reason)


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * unit):
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time()
    return 0.0


def _text(content: Any) -> Any:
    """Some servers send a list of parts, with the reasoning as a part of another type."""
    if not isinstance(content, list):
        return content
    return "".join(str(part.get("text") or "") for part in map(_table, content) if part.get("type") == "text")


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None
