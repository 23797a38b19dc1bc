"""Digests of a policy's source code, which detect whether the policy has changed since a run began."""

import inspect
import sys
import sysconfig
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from calbench_agents.loading.local_imports import local_imports
from calbench_agents.loading.specs import ResolvedSpec
from calbench_agents.loading.state_digests import state_of
from calbench_env import InputError
from calbench_env.io.hashing import digest
from calbench_env.version import PACKAGES

# CalBench's own code is not digested, so that a later release can still resume a run.
_NOT_DIGESTED = ("builtins", "abc", "typing", *PACKAGES)


def policy_digest(spec: ResolvedSpec, policy: object) -> str | None:
    """Digest the files that define a user's policy, and its `fingerprint()`. None if it has neither."""
    maker = type(policy) if spec.is_object else spec.maker
    if not (inspect.isclass(maker) or inspect.isroutine(maker)):  # Such as a partial, which has no source file.
        maker = spec.module or maker
    parts = [_source(code) for code in (maker, *type(policy).__mro__) if not is_built_in(code)]
    if spec.is_object:
        state, held = state_of(spec.maker)
        parts += [state.encode(), *(_source(code) for code in held if _is_users_file(code))]
    try:
        fingerprint = getattr(policy, "fingerprint", lambda: None)()
    except Exception as error:
        raise InputError(f"{spec.spec}: fingerprint() failed ({type(error).__name__}: {error})") from error
    if fingerprint:
        parts.append(str(fingerprint).encode())
    return digest(parts) if parts else None


def is_built_in(code: object) -> bool:
    name = code.__name__ if inspect.ismodule(code) else getattr(code, "__module__", "")
    return str(name).partition(".")[0] in _NOT_DIGESTED


def helpers_of(spec: ResolvedSpec, policy: object) -> dict[str, Path]:
    """Map names to files for a policy's helpers: the modules that it imports from its own or an enclosing folder.

    A module that the SPEC names but that only re-exports the policy is also a helper. Installed policies have none.
    """
    defining = [inspect.getmodule(code) for code in (spec.maker, *type(policy).__mro__)]
    found = dict[str, Path]()
    for module in filter(None, dict.fromkeys([spec.module, *defining])):
        file = Path(getattr(module, "__file__", None) or "")
        if file.is_file() and not is_built_in(module) and not _is_installed(file):
            file = file.parent.resolve() / file.name
            package = "" if ":" in module.__name__ else module.__package__ or ""  # A SPEC's file is in no package.
            found |= local_imports(file, package, file.parents)
            if module not in defining:
                found[module.__name__] = file
    return found


def _is_users_file(code: object) -> bool:
    file = Path(getattr(inspect.getmodule(code), "__file__", None) or "")
    return file.is_file() and not is_built_in(code) and not _is_installed(file)


def _is_installed(file: Path) -> bool:
    return file.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*file.parts})


def helpers_digest(spec: ResolvedSpec, policy: object) -> str | None:
    loaded = ((sys.modules.get(name), path) for name, path in helpers_of(spec, policy).items())
    parts = [path.read_bytes() if helper is None else _source(helper) for helper, path in loaded]
    return digest(parts) if parts else None


@cache
def _source(code: Any) -> bytes:
    """The source file of a module, class or function. It is cached, since later edits do not change the loaded code."""
    try:
        return Path(inspect.getfile(code)).read_bytes()
    except (OSError, TypeError):  # There is no file, as in a notebook, so the object matches only itself.
        return uuid.uuid4().bytes
