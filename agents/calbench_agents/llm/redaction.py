"""Keeps keys and other secrets out of what a server echoes, since errors and replies are stored."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

SECRET_PREFIXES = ("Bearer ", "sk-")

_LONGEST_REASON = 300
# Not every name that ends in "key" or "token": prompt_cache_key and eos_token are settings.
_SECRET_FIELD = re.compile(
    r"key|token|.*(?:secret|password|authorization|(?:api|access|auth|secret)[_-]?(?:key|token))", re.IGNORECASE
)


def redact(text: str, secrets: Iterable[str]) -> str:
    """For a reply. A placeholder such as "ollama" stays, since it is a word that a model may really use."""
    return _replace(text, filter(_is_long, secrets))


def one_line(text: str, secrets: Iterable[str]) -> str:
    """For an error's message."""
    line = " ".join(_replace(text, secrets).split())
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "..."


def without_secrets(body: Any) -> Any:
    """A copy of a JSON value, such as `extra_body`, without the fields that hold a key or a password."""
    if isinstance(body, dict):
        return {name: without_secrets(value) for name, value in body.items() if not _is_secret(name, value)}
    return list(map(without_secrets, body)) if isinstance(body, list) else body


def secrets_in(body: Any) -> Iterator[str]:
    """The values that `without_secrets` leaves out."""
    if isinstance(body, dict):
        for name, value in body.items():
            yield from [value] if _is_secret(name, value) else secrets_in(value)
    elif isinstance(body, list):
        for value in body:
            yield from secrets_in(value)


def _is_secret(name: object, value: object) -> bool:
    if not isinstance(value, str) or not value.strip():
        return False
    return bool(_SECRET_FIELD.fullmatch(str(name))) or value.startswith(SECRET_PREFIXES)


def _is_long(secret: str) -> bool:
    return len(secret) >= 14 or (len(secret) >= 8 and any(map(str.isdigit, secret)))


def _replace(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # One secret may be part of another.
        escaped = json.dumps(secret)[1:-1]
        spellings = (secret, escaped, escaped.replace("/", r"\/"), quote(secret), quote_plus(secret))
        forms = "|".join(map(re.escape, spellings))
        text = re.sub(forms if _is_long(secret) else rf"(?<!\w)(?:{forms})(?!\w)", "[key]", text)
    return text
