"""The hash that identifies runs, tasks, code and requests."""

import hashlib
from collections.abc import Iterable


def digest(parts: Iterable[bytes]) -> str:
    """The SHA-256 of the parts, joined, in hexadecimal."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()
