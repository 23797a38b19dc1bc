"""Finds the policy that a SPEC names."""

import importlib
import importlib.util
import re
import sys
import traceback
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from calbench_agents.neighbours import admit
from calbench_agents.policy import Policy
from calbench_env.errors import InputError, suggest

GROUP = "calbench.policies"

_IMPORT_SPEC = re.compile(r"(?P<source>.+?\.py|[\w.]+):(?P<name>\w+)(?::(?P<argument>.*))?")


def make_policy(spec: str) -> Policy:
    """A new policy for one seat.

    `spec` is a registered name, `package.module:Class` or `path/to/file.py:Class`, and may end in `:ARGUMENT`.
    """
    try:
        maker, argument = find_maker(spec)
        policy: Policy = maker() if argument is None else maker.from_spec(argument)
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{spec}: could not be set up ({type(error).__name__}: {error}{_place(error)})") from error
    if not callable(getattr(policy, "act", None)):
        raise InputError(f"{spec}: not a policy, since it has no act(view) method")
    return policy


def _place(error: BaseException) -> str:
    """The user's last line on the way to the error. That of a `SyntaxError` is in its text."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not re.search(r"^<|calbench_[a-z]+[/\\]|[/\\][Ll]ib[/\\]", frame.filename)]
    return f", at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""


@cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


@cache
def find_maker(spec: str) -> tuple[Any, str | None]:
    """The class or function that a SPEC names, and its argument."""
    name, colon, rest = spec.partition(":")
    maker: Any
    if name in _registered():
        maker, argument = _registered()[name].load(), rest if colon else None
    elif parts := _IMPORT_SPEC.fullmatch(spec):
        module, argument = _import(parts["source"]), parts["argument"]
        maker = getattr(module, parts["name"], None)
        if maker is None:
            raise InputError(f"{parts['source']} has no {parts['name']}")
    elif spec.endswith(".py"):
        raise InputError(f"name the class too, as in {spec}:MyPolicy")
    else:
        raise InputError(f"unknown policy; {suggest(name, _registered())} (or give file.py:Class or llm:MODEL)")
    if argument is not None and not hasattr(maker, "from_spec"):
        raise InputError("this policy takes no argument")
    return maker, argument


def module_of(spec: str) -> ModuleType | None:
    """The module or file that a SPEC names, once `find_maker` has run it."""
    if entry := _registered().get(spec.partition(":")[0]):
        return sys.modules.get(entry.module)
    parts = _IMPORT_SPEC.fullmatch(spec)
    return sys.modules.get(_module_name(parts["source"])) if parts else None


def _module_name(source: str) -> str:
    return f"calbench_policy:{Path(source).resolve()}" if source.endswith(".py") else source


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            raise InputError(f"no such module or policy; {suggest(source, _registered())}") from None
    path, name = Path(source).resolve(), _module_name(source)
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError("no such file")
    admit(path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # Cached bytecode can miss a quick edit.
    return module
