"""Tells whether a policy is still the one that a run began with."""

import hashlib
import inspect
import sys
import sysconfig
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from calbench_agents.neighbours import neighbours
from calbench_agents.registry import find_maker, module_of
from calbench_env import InputError

# Our own code is left out, so that a later release still opens a run.
_UNWATCHED = ("builtins", "abc", "typing", "calbench_env", "calbench_agents", "calbench_training")


def policy_digest(spec: str, policy: object) -> str | None:
    """Of the files that define a user's policy, and of its `fingerprint()`. None if there is nothing to watch."""
    maker = find_maker(spec)[0]
    if not (inspect.isclass(maker) or inspect.isroutine(maker)):  # A partial, say, which has no file of its own.
        maker = module_of(spec) or maker
    parts = [_source(code) for code in (maker, *type(policy).__mro__) if not is_ours(code)]
    try:
        own = getattr(policy, "fingerprint", lambda: None)()
    except Exception as error:
        raise InputError(f"{spec}: fingerprint() failed ({type(error).__name__}: {error})") from error
    if own:
        parts.append(str(own).encode())
    return digest(parts) if parts else None


def is_ours(code: object) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] in _UNWATCHED


def helpers_of(spec: str) -> dict[str, Path]:
    """The modules that a policy imports from beside its files, unless it is installed.

    It has two files if the one that the SPEC names takes it from another.
    """
    maker, found = find_maker(spec)[0], dict[str, Path]()
    for module in (module_of(spec), None if is_ours(maker) else inspect.getmodule(maker)):
        file = Path(getattr(module, "__file__", None) or "")
        if file.is_file() and (file.parent == Path.cwd() or (".py:" in spec and not _is_installed(file))):
            found |= neighbours(file)
    return found


def _is_installed(file: Path) -> bool:
    return any(file.is_relative_to(sysconfig.get_path(place)) for place in ("stdlib", "purelib", "platlib"))


def helpers_digest(spec: str) -> str | None:
    loaded = ((sys.modules.get(name), path) for name, path in helpers_of(spec).items())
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
