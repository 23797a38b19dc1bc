"""Sorts providers' errors by whether to retry the call, end the game or stop the run. None is scored as play."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import isfinite
from time import time
from typing import Any

from calbench_env import InputError
from calbench_env.text.exchanges import Completion

_LONGEST_REASON = 300
OVERFLOW = re.compile(
    r"context[ _](?:length|window|size)|maximum (?:model|prompt) length|(?:prompt|input) is too long"
    r"|^model_length$|input token count.*exceeds",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.IGNORECASE)
_BAD_KEY = re.compile(r"invalid.api.key|api.key (?:is )?(?:not valid|invalid)|incorrect api key", re.IGNORECASE)
_FILTERED = re.compile(r"flagged|moderation", re.IGNORECASE)
_NEW_NAME = re.compile(r"max_completion_tokens|(?:unsupported|not supported).*max_tokens", re.IGNORECASE)


class CallError(Exception):
    """A call gave no reply. Its game is recorded as errored."""

    billed: Completion | None = None
    """The tokens that the server billed for the failed call."""


class ContextOverflowError(CallError):
    """The conversation has outgrown the model's context. Retrying would not help."""


class TransientError(CallError):
    """A temporary failure, such as a rate limit. The call is retried."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class MaxTokensError(CallError):
    """The model wants `max_completion_tokens` in place of `max_tokens`."""


class FatalCallError(InputError):
    """No call will work until the user fixes a key, an address or the like, so the run stops."""


def is_secret(key: str) -> bool:
    """Whether to redact a key from replies. A placeholder such as "ollama" is a word that a model may really use."""
    return len(key) >= 14 or (len(key) >= 8 and any(map(str.isdigit, key)))


def one_line(text: str, key: str) -> str:
    if key:
        forms = "|".join(re.escape(form) for form in (key, json.dumps(key)[1:-1]))
        text = re.sub(forms if is_secret(key) else rf"(?<!\w)(?:{forms})(?!\w)", "[key]", text)
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "..."


def classify_error(status: int, error: Any, headers: Mapping[str, str], key: str) -> Exception:
    """The exception for an error response. `error` is its `error` field, or else its whole body."""
    fields = as_dict(error)
    told = fields.get("message") or fields.get("detail") or error
    message = told if isinstance(told, str) else json.dumps(told)
    clues = f"{message[:2000]} {fields.get('code')} {fields.get('type')} {str(fields.get('metadata'))[:2000]}"
    reason = f"HTTP {status}{' with an error in it' * (status < 300)}: {one_line(message, key) or '(no message)'}"
    if status < 300:  # A gateway sent 200 before the model failed, so the real status is in the body.
        status = int(code) if re.fullmatch(r"[45]\d\d", code := str(fields.get("code"))) else 500

    if status == 401 or _BAD_KEY.search(clues):
        return FatalCallError(f"the key was refused ({reason})")
    if status == 402 or _NO_CREDIT.search(clues):
        return FatalCallError(f"the account is out of credit ({reason})")
    if status not in (429, 502, 503, 504) and OVERFLOW.search(clues):
        return ContextOverflowError(reason)
    if status in (408, 409, 425, 429) or status >= 500:
        return TransientError(reason, _retry_after(headers))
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


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
