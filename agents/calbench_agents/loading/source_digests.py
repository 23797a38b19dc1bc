"""Tells whether a policy is still the one that a run began with."""

import inspect
import sys
import sysconfig
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from calbench_agents.loading.local_imports import local_imports
from calbench_agents.loading.specs import ResolvedSpec
from calbench_env import InputError
from calbench_env.io.hashing import digest
from calbench_env.version import PACKAGES

# Our own code is left out, so that a later release still opens a run.
_UNWATCHED = ("builtins", "abc", "typing", *PACKAGES)


def policy_digest(spec: ResolvedSpec, policy: object) -> str | None:
    """Of the files that define a user's policy, and of its `fingerprint()`. None if there is nothing to watch."""
    maker = spec.maker
    if not (inspect.isclass(maker) or inspect.isroutine(maker)):  # A partial, say, which has no file of its own.
        maker = spec.module or maker
    parts = [_source(code) for code in (maker, *type(policy).__mro__) if not is_ours(code)]
    try:
        own = getattr(policy, "fingerprint", lambda: None)()
    except Exception as error:
        raise InputError(f"{spec.spec}: fingerprint() failed ({type(error).__name__}: {error})") from error
    if own:
        parts.append(str(own).encode())
    return digest(parts) if parts else None


def is_ours(code: object) -> bool:
    name = code.__name__ if inspect.ismodule(code) else getattr(code, "__module__", "")
    return str(name).partition(".")[0] in _UNWATCHED


def helpers_of(spec: ResolvedSpec, policy: object) -> dict[str, Path]:
    """The modules that a policy's files import from their own folders or from above. Installed files have none.

    A file that only passes the policy on, under the name in the SPEC, is a helper too.
    """
    defining = [inspect.getmodule(code) for code in (spec.maker, *type(policy).__mro__)]
    found = dict[str, Path]()
    for module in filter(None, dict.fromkeys([spec.module, *defining])):
        file = Path(getattr(module, "__file__", None) or "")
        if file.is_file() and not is_ours(module) and not _is_installed(file):
            file = file.parent.resolve() / file.name
            package = "" if ":" in module.__name__ else module.__package__ or ""  # A SPEC's file is in no package.
            found |= local_imports(file, package, file.parents)
            if module not in defining:
                found[module.__name__] = file
    return found


def _is_installed(file: Path) -> bool:
    return file.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*file.parts})


def helpers_digest(spec: ResolvedSpec, policy: object) -> str | None:
    loaded = ((sys.modules.get(name), path) for name, path in helpers_of(spec, policy).items())
    parts = [path.read_bytes() if helper is None else _source(helper) for helper, path in loaded]
    return digest(parts) if parts else None


@cache
def _source(code: Any) -> bytes:
    """The file that defines a module, class or function, as it was when first seen, which is the code that runs."""
    try:
        return Path(inspect.getfile(code)).read_bytes()
    except (OSError, TypeError):  # Defined in a notebook, say: only this very object is known to be the same.
        return uuid.uuid4().bytes
