"""Keeps keys and other secrets out of what a server echoes, since errors and replies are stored."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

_LONGEST_REASON = 300


def redact(text: str, secrets: Iterable[str]) -> str:
    """For a reply. A placeholder such as "ollama" stays, since it is a word that a model may really use."""
    return _replace(text, filter(_is_long, secrets))


def one_line(text: str, secrets: Iterable[str]) -> str:
    """For an error's message."""
    line = " ".join(_replace(text, secrets).split())
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "..."


def _is_long(secret: str) -> bool:
    return len(secret) >= 14 or (len(secret) >= 8 and any(map(str.isdigit, secret)))


def _replace(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # One secret may be part of another.
        escaped = json.dumps(secret)[1:-1]
        spellings = (secret, escaped, escaped.replace("/", r"\/"), quote(secret), quote_plus(secret))
        forms = "|".join(map(re.escape, spellings))
        text = re.sub(forms if _is_long(secret) else rf"(?<!\w)(?:{forms})(?!\w)", "[key]", text)
    return text
