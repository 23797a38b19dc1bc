"""Resolves one policy's SPEC to the class or function that makes it."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from calbench_agents.loading.local_imports import allow_local_imports
from calbench_agents.policy import Policy
from calbench_env.errors import InputError, suggest

GROUP = "calbench.policies"

_IMPORT_SPEC = re.compile(r"(?P<source>.+?\.py|[\w.]+):(?P<name>\w+)(?::(?P<argument>.*))?")


@dataclass(frozen=True, eq=False)
class ResolvedSpec:
    """A policy's SPEC, with its code imported."""

    spec: str
    maker: Any
    argument: str | None
    module_name: str
    is_object: bool = False
    """Whether the policy was given as an object. `spec` is then only its name."""

    @property
    def module(self) -> ModuleType | None:
        """The module or file that the SPEC names."""
        return sys.modules.get(self.module_name)

    def make(self) -> Policy:
        try:
            policy: Policy = self.maker() if self.argument is None else self.maker.from_spec(self.argument)
            if not callable(getattr(policy, "act", None)):
                raise InputError("not a policy, since it has no act(view) method")
        except BaseException:
            with _errors_naming_spec(self.spec):  # Entering it first would take longer than making most policies.
                raise
        return policy


def make_policy(spec: str) -> Policy:
    """A new policy for one seat.

    `spec` is a registered name, `package.module:Class` or `path/to/file.py:Class`, and may end in `:ARGUMENT`.
    """
    return resolve(spec).make()


@cache
def resolve(spec: str) -> ResolvedSpec:
    with _errors_naming_spec(spec):
        name, colon, rest = spec.partition(":")
        if entry := _registered().get(name):
            found = ResolvedSpec(spec, entry.load(), rest if colon else None, entry.module)
        elif parts := _IMPORT_SPEC.fullmatch(spec):
            module = _import(parts["source"])
            found = ResolvedSpec(spec, getattr(module, parts["name"], None), parts["argument"], module.__name__)
            if found.maker is None:
                raise InputError(f"{parts['source']} has no {parts['name']}")
        elif spec.endswith(".py"):
            raise InputError(f"name the class too, as in {spec}:MyPolicy")
        else:
            raise InputError(f"unknown policy; {suggest(name, _registered())} (or give file.py:Class or llm:MODEL)")
        if found.argument is not None and not hasattr(found.maker, "from_spec"):
            raise InputError("this policy takes no argument")
    return found


@contextmanager
def _errors_naming_spec(spec: str) -> Iterator[None]:
    """Turn any error into an `InputError` that names the SPEC, and the last line of the user's code that ran."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        users = [each for each in frames if not re.search(r"^<|calbench_[a-z]+[/\\]|[/\\][Ll]ib[/\\]", each.filename)]
        place = f", at {users[-1].filename}:{users[-1].lineno}" if users else ""
        raise InputError(f"{spec}: could not be set up ({type(error).__name__}: {error}{place})") from error


@cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            raise InputError(f"no such module or policy; {suggest(source, _registered())}") from None
    path = Path(source).resolve()
    spec = importlib.util.spec_from_file_location(f"calbench_policy:{path}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError("no such file")
    allow_local_imports(path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # Cached bytecode can miss a quick edit.
    return module
