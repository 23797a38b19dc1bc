"""From one policy's SPEC, or from a Python object in its place, to a function that makes the policy."""

import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from calbench_agents.policy import Policy
from calbench_env import InputError
from calbench_env.errors import brief, suggest
from calbench_env.rules.game import Player

Member = str | Policy | Callable[[], Player]
"""What can fill a seat: a SPEC, a policy, or a class or function that makes one."""

_IMPORT_SPEC = re.compile(r"(?P<source>.+?\.py|[\w.]+):(?P<name>\w+)(?::(?P<argument>.*))?")
_policy_folders: set[Path] = set()  # The folders of the policy files that this process has loaded.


@dataclass(frozen=True, eq=False)
class ResolvedSpec:
    """A policy's SPEC, with its code imported. For a policy given as an object, `spec` is only a name."""

    spec: str
    maker: Any
    argument: str | None = None
    module_name: str | None = None
    """The module that the SPEC names. None for an object."""

    @property
    def is_object(self) -> bool:
        return self.module_name is None

    def make(self) -> Policy:
        try:
            policy: Policy = self.maker() if self.argument is None else self.maker.from_spec(self.argument)
            if not is_instance(policy):
                raise InputError("not a policy, since it has no act(view) method")
        except (Exception, SystemExit) as error:
            raise _naming(self.spec, error) from error
        return policy


def make_policy(spec: str) -> Policy:
    """A new policy for one seat.

    `spec` is a registered name, `package.module:Class` or `path/to/file.py:Class`, and may end in `:ARGUMENT`.
    """
    return resolve(spec).make()


def is_instance(given: object) -> bool:
    """Whether it is a policy itself. One may be callable too, as a PyTorch module is."""
    return not inspect.isclass(given) and callable(getattr(given, "act", None))


def name_of(given: object) -> str:
    if isinstance(given, str | partial):
        return given if isinstance(given, str) else name_of(given.func)
    return (given.__name__ if inspect.isclass(given) or inspect.isroutine(given) else type(given).__name__).strip("<>")


def resolve_member(given: Member, name: str | None = None) -> ResolvedSpec:
    """An instance is copied as it is now, and again for each seat: seats that shared it could share what they see."""
    if isinstance(given, str):
        return resolve(given)
    if is_instance(given):
        try:
            return ResolvedSpec(name or name_of(given), partial(deepcopy, deepcopy(given)))
        except Exception as error:
            problem = f"cannot be copied for each seat ({error}); give a function that makes one"
            raise InputError(f"{name_of(given)} {problem}") from None
    if not callable(given):
        raise InputError(f"should be a SPEC, a policy or a function that makes one, got {brief(given)}")
    return ResolvedSpec(name or name_of(given), given)


@cache
def resolve(spec: str) -> ResolvedSpec:
    try:
        name, colon, rest = spec.partition(":")
        if entry := _registered().get(name):
            found = ResolvedSpec(spec, entry.load(), rest if colon else None, entry.module)
        elif parts := _IMPORT_SPEC.fullmatch(spec):
            module = _load_file(parts["source"]) if parts["source"].endswith(".py") else _import(parts["source"])
            found = ResolvedSpec(spec, getattr(module, parts["name"], None), parts["argument"], module.__name__)
            if found.maker is None:
                raise InputError(f"{parts['source']} has no {parts['name']}")
        elif spec.endswith(".py"):
            raise InputError(f"name the class too, as in {spec}:MyPolicy")
        else:
            raise InputError(f"unknown policy; {suggest(name, _registered())} (or give file.py:Class or llm:MODEL)")
        if found.argument is not None and not hasattr(found.maker, "from_spec"):
            raise InputError("this policy takes no argument")
    except (Exception, SystemExit) as error:
        raise _naming(spec, error) from error
    return found


def _naming(spec: str, error: BaseException) -> InputError:
    """An error that names the SPEC, and the last line of the user's code that ran."""
    if isinstance(error, InputError):
        return InputError(f"{spec}: {error}")
    frames = traceback.extract_tb(error.__traceback__)
    users = [each for each in frames if not re.search(r"^<|calbench_[a-z]+[/\\]|[/\\][Ll]ib[/\\]", each.filename)]
    place = f", at {users[-1].filename}:{users[-1].lineno}" if users else ""
    return InputError(f"{spec}: could not be set up ({type(error).__name__}: {error}{place})")


@cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="calbench.policies")}


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"no such module or policy; {suggest(name, _registered())}") from None


def _load_file(name: str) -> ModuleType:
    """Run a policy's file, which may import the modules beside it."""
    path = Path(name).resolve()
    spec = importlib.util.spec_from_file_location(f"calbench_policy:{path}", path)
    if not path.is_file() or spec is None:
        raise InputError("no such file")
    _policy_folders.add(path.parent)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    _require_own_modules(path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # Cached bytecode can miss a quick edit.
    return module


def _require_own_modules(file: Path) -> None:
    """Python holds one module of a name, so a policy could silently play with that of another policy's folder."""
    imported = {name.decode() for name in re.findall(rb"(?m)^\s*(?:from|import)\s+(\w+)", file.read_bytes())}
    other_folders = {*_policy_folders, Path.cwd()} - {file.parent}
    beside = {path.stem for path in file.parent.iterdir()} - {"__main__", file.stem}
    for name in sorted(beside & (imported | sys.modules.keys())):
        found = importlib.util.find_spec(name)
        places = [*(found.submodule_search_locations or ()), found.origin or ""] if found else [str(file)]
        if (folder := Path(places[0]).resolve().parent) not in other_folders:
            continue
        for own in [*file.parent.glob(f"{name}.py"), *file.parent.glob(f"{name}/**/*.py")]:
            source, other = own.read_bytes(), folder / own.relative_to(file.parent)
            if not other.is_file() or other.read_bytes() != source or b"__file__" in source:
                raise InputError(f"it would get {other} in place of its own {own.name}; rename one, or run them apart")
