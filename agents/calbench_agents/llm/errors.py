"""Sorts providers' errors by whether to retry the call, end the game or stop the run. None is scored as play."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from math import isfinite
from time import time
from typing import Any, Self
from urllib.parse import quote, quote_plus

from calbench_env import InputError
from calbench_env.text.exchanges import Completion

LONGEST_WAIT = 3600.0
OVERFLOW = re.compile(
    r"(?i)context[ _](?:length|window|size)|maximum (?:model|prompt) length|(?:prompt|input) is too long"
    r"|^model_length$|input token count.*exceeds"
)
_NO_CREDIT = re.compile(
    r"(?i)insufficient[ _](?:quota|balance|credit|funds)|credit balance|out of credits|budget[ _](?:has been )?exceeded"
    r"|(?:spend(?:ing)?|billing)[ _](?:hard[ _])?(?:limit|cap)|billing_not_active|key limit exceeded"
    r"|specified (?:\w+ )?API usage limit"
)
_TOO_LARGE = re.compile(r"request too large.*(?:tokens per|\bTP[MD]\b)", re.IGNORECASE | re.DOTALL)
_PERIOD = re.compile(r"per[ _-]?(?:sec|min|hour)|(?P<long>per[ _-]?(?:day|week|month)|daily|monthly)", re.IGNORECASE)
_AMOUNT = r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|millisecond|s|m|h)[a-z]* ?"
_DELAY = re.compile(rf"(?:retry_?delay\W+|(?:retry|try again) (?:in|after) )((?:{_AMOUNT})+)")
_SECONDS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "m": 60, "h": 3600}
_BAD_KEY = re.compile(
    r"(?i)(?:invalid|incorrect|missing).(?:api.key|authorization header)|api.key (?:is )?(?:not valid|invalid|missing)"
)
_FILTERED = re.compile(r"flagged|moderation|content[ _](?:filter|policy|management)", re.IGNORECASE)


class CallError(Exception):
    """A call gave no reply. Its game is recorded as errored."""

    billed: Completion | None = None  # The tokens and dollars that the server billed for the failed call.
    may_be_billed = False
    """Whether the server may have done the work. Only an error status or a failure to connect rules that out."""
    seconds: float | None = None

    def with_bill(self, bill: Completion, may_be_billed: bool) -> Self:
        self.may_be_billed, self.seconds = may_be_billed, bill.seconds
        if bill.prompt_tokens or bill.completion_tokens or bill.dollars:
            self.billed = replace(bill, text=None, finish_reason=None, reasoning=None)
        return self


Pause = Callable[[CallError, float], None]  # Is given a failure, and waits so many seconds before the retry.


class RefusalError(CallError):
    """A content filter or a refusal withheld the reply. The call is not retried."""


class ContextOverflowError(CallError):
    """The conversation has outgrown the model's context. Retrying would not help."""


class TransientError(CallError):
    """A temporary failure, such as a rate limit. The call is retried."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class BadRequestError(CallError):
    """The server found fault with the request, for a reason that has no class of its own."""


class FatalCallError(InputError):
    """No call will work until the user fixes a key, an address or the like, so the run stops."""


def classify_error(status: int, error: Any, headers: Mapping[str, str], secrets: Sequence[str]) -> Exception:
    """The exception for an error response. `error` is its `error` field, or else its whole body."""
    fields = as_dict(error)
    told = fields.get("message") or fields.get("detail") or error
    message = told if isinstance(told, str) else json.dumps(told)
    clues = f"{message[:2000]} {fields.get('code')} {fields.get('type')} {str(fields.get('metadata'))[:2000]}"
    heading = f"HTTP {status} with an error in it" if status < 300 else f"HTTP {status}"
    reason = f"{heading}: {one_line(message, secrets) or '(no message)'}"
    if status < 300:  # A gateway sent 200 before the model failed, so the real status is in the body.
        status = int(code) if re.fullmatch(r"[45]\d\d", code := str(fields.get("code"))) else 500
    details = json.dumps(error)[:20_000]

    if status < 400:
        place = one_line(headers.get("location", "").partition("?")[0], secrets) or "another address"
        return FatalCallError(f"the server redirects to {place}; if you trust that, make it the base URL ({reason})")
    if status == 401 or _BAD_KEY.search(clues):
        return FatalCallError(f"the key was refused ({reason})")
    if status == 402 or _NO_CREDIT.search(clues):
        return FatalCallError(f"the account is out of credit, or at its spending limit ({reason})")
    if _TOO_LARGE.search(clues):
        return CallError(f"one request exceeds the account's rate limit on tokens, so no wait would help ({reason})")
    # A message first names the limit that was hit, and may go on to advertise others.
    asked, period = _retry_after(headers), _PERIOD.search(clues)
    is_daily = (period and period["long"]) or re.search(r"quotaId\W+\w*PerDay", details)
    # Some daily quotas refill bit by bit, and then Retry-After is short. The delay in a body is short either way.
    if status == 429 and is_daily and (asked is None or asked > LONGEST_WAIT):
        return FatalCallError(f"a quota for the day or longer is used up; resume when it is renewed ({reason})")
    if status not in (429, 502, 503, 504) and OVERFLOW.search(clues):
        return ContextOverflowError(reason)
    if status in (408, 409, 425, 429) or status >= 500:
        return TransientError(reason, _delay_in(details) if asked is None else asked)
    if status in (404, 405):
        return FatalCallError(f"no such model or address; most base URLs end in /v1 ({reason})")
    if _FILTERED.search(clues):
        return RefusalError(reason)
    if status == 403:
        return FatalCallError(f"access was refused ({reason})")
    return BadRequestError(reason) if status in (400, 422) else CallError(reason)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * unit):
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time()
    return None


def _delay_in(details: str) -> float:
    """The longest wait that an error's body asks for, as in `"retryDelay": "34s"` or "try again in 1m26s"."""
    delays = (re.findall(_AMOUNT, delay[1]) for delay in _DELAY.finditer(details.lower()))
    return max((sum(float(number) * _SECONDS[unit] for number, unit in delay) for delay in delays), default=0.0)


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def redact(text: str, secrets: Iterable[str], placeholders: bool = False) -> str:
    """Strike the secrets from what a server echoed. A placeholder such as "ollama" may be a real word in a reply."""
    for secret in sorted(secrets, key=len, reverse=True):  # One secret may be part of another.
        escaped = json.dumps(secret)[1:-1]
        spellings = (secret, escaped, escaped.replace("/", r"\/"), quote(secret), quote_plus(secret))
        forms = "|".join(map(re.escape, spellings))
        if len(secret) >= 14 or (len(secret) >= 8 and any(map(str.isdigit, secret))):
            text = re.sub(forms, "[key]", text)
        elif placeholders:
            text = re.sub(rf"(?<!\w)(?:{forms})(?!\w)", "[key]", text)
    return text


def one_line(text: str, secrets: Iterable[str]) -> str:
    """A server's words, fit for an error's message."""
    line = " ".join(redact(text, secrets, placeholders=True).split())
    return line if len(line) <= 300 else f"{line[:300]}..."
