"""Tells whether a policy is still the one that a run began with."""

import hashlib
import inspect
import sys
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from calbench_agents.neighbours import neighbours
from calbench_agents.registry import find_maker
from calbench_env import InputError

# Our own code is left out, so that a later release still opens a run.
_UNWATCHED = ("builtins", "abc", "typing", "calbench_env", "calbench_agents", "calbench_training")


def policy_digest(spec: str, policy: object) -> str | None:
    """Of the files that define a user's policy, and of its `fingerprint()`. None if there is nothing to watch."""
    parts = [
        _source(code)
        for code in (find_maker(spec)[0], *type(policy).__mro__)
        if code.__module__.partition(".")[0] not in _UNWATCHED
    ]
    try:
        own = getattr(policy, "fingerprint", lambda: None)()
    except Exception as error:
        raise InputError(f"{spec}: fingerprint() failed ({type(error).__name__}: {error})") from error
    if own:
        parts.append(str(own).encode())
    return digest(parts) if parts else None


def helpers_digest(spec: str) -> str | None:
    """Of the modules that a policy imports from beside its file, unless it is installed. None if there are none."""
    module = sys.modules.get(getattr(find_maker(spec)[0], "__module__", ""))
    file = Path(getattr(module, "__file__", None) or "")
    if ".py:" not in spec and not (file.is_file() and file.parent == Path.cwd()):
        return None
    loaded = ((sys.modules.get(name), path) for name, path in neighbours(file).items())
    parts = [path.read_bytes() if helper is None else _source(helper) for helper, path in loaded]
    return digest(parts) if parts else None


@cache
def _source(code: Any) -> bytes:
    """The file that defines a module, class or function, as it was when first seen, which is the code that runs."""
    try:
        return Path(inspect.getfile(code)).read_bytes()
    except (OSError, TypeError):  # Defined in a notebook, say: only this very object is known to be the same.
        return uuid.uuid4().bytes


def digest(parts: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()
