"""From a policy's SPEC or object to a function that makes it, and to the digests that tell a run if it has changed."""

import hashlib
import importlib
import importlib.util
import inspect
import io
import os
import re
import sys
import sysconfig
import traceback
import uuid
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from calbench_agents.policy import Policy
from calbench_env import InputError
from calbench_env.errors import brief, suggest
from calbench_env.io.files import digest
from calbench_env.rules.game import Player
from calbench_env.version import PACKAGES

Member = str | Policy | Callable[[], Player]
"""What can fill a seat: a SPEC, a policy, or a class or function that makes one."""

_IMPORT_SPEC = re.compile(r"(?P<source>.+?\.py|[\w.]+):(?P<name>\w+)(?::(?P<argument>.*))?")
_INSTALLED = re.compile(f"^{re.escape(sysconfig.get_path('stdlib'))}|site-packages|dist-packages")
_IGNORED = re.compile(r"^\.|^__pycache__$|\.log$")
_OUTPUT_KEY = re.compile(r"(.*[_-])?(logs?|out|output)([_-]?(file|dir|path))?", re.IGNORECASE)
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


def is_built_in(code: object) -> bool:
    """CalBench's own code is in no digest, so that a later release can still resume a run."""
    name = code.__name__ if inspect.ismodule(code) else getattr(code, "__module__", "")
    return str(name).partition(".")[0] in ("builtins", "abc", "typing", *PACKAGES)


def policy_digest(spec: ResolvedSpec, policy: object) -> str | None:
    """Digest the files that define a user's policy, and its `fingerprint()`. None if it has neither."""
    maker = type(policy) if spec.is_object else spec.maker
    if not (inspect.isclass(maker) or inspect.isroutine(maker)):  # Such as a partial, which has no source file.
        maker = sys.modules[spec.module_name or ""]
    parts = [source_of(code) for code in (maker, *type(policy).__mro__) if not is_built_in(code)]
    try:
        fingerprint = getattr(policy, "fingerprint", lambda: None)()
    except Exception as error:
        raise InputError(f"{spec.spec}: fingerprint() failed ({type(error).__name__}: {error})") from error
    if fingerprint:
        parts.append(str(fingerprint).encode())
    if spec.is_object:  # No SPEC says how it was made, so its pickle tells it from another of its class.
        try:
            _RepeatablePickler(pickled := io.BytesIO()).dump(spec.maker)
            parts.append(pickled.getvalue())
        except Exception:
            parts.append(b"" if fingerprint else uuid.uuid4().bytes)
    return digest(parts) if parts else None


class _RepeatablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs between processes: the order of sets, and cloudpickle's random ids of classes."""

    def persistent_id(self, value: object) -> object:
        if type(value) is str:
            return bytearray(b"" if re.fullmatch("[0-9a-f]{32}", value) else ascii(value).encode())
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else None


def project_modules(spec: ResolvedSpec, policy: object) -> dict[str, ModuleType]:
    """The loaded modules of a policy's project: those that were imported from its folder or from a folder above."""
    names = [spec.module_name, *(getattr(code, "__module__", None) for code in (spec.maker, *type(policy).__mro__))]
    found = {name: sys.modules[name] for name in names if name in sys.modules and _users_file(sys.modules[name])}
    folders = {folder for module in found.values() for folder in Path(module.__file__ or "").resolve().parents}
    for name, module in list(sys.modules.items()) if found else ():
        if name != "__main__" and ":" not in name and (file := _users_file(module)):
            depth = name.count(".") + (file.stem == "__init__")
            if folders.intersection(file.resolve().parents[depth : depth + 1]):
                found[name] = module
    return found


def _users_file(module: ModuleType) -> Path | None:
    """The module's source file, unless it is installed or is CalBench's own."""
    file = str(getattr(module, "__dict__", {}).get("__file__"))  # Some modules act on any attribute that is asked for.
    return Path(file) if file.endswith(".py") and not _INSTALLED.search(file) and not is_built_in(module) else None


@cache
def source_of(code: Any) -> bytes:
    """The source file of a module, class or function. It is cached, since later edits do not change the loaded code."""
    try:
        return Path(inspect.getfile(code)).read_bytes()
    except (OSError, TypeError):  # There is no file, as in a notebook, so the object matches only itself.
        return uuid.uuid4().bytes


def named_files(argument: str) -> dict[str, int]:
    """Each file or folder that a SPEC's argument or a part of it names, with the time of its last change."""
    found = {}
    for part in [argument, *re.split("[;&]", argument), *argument.split(":"), *re.split(r"[:;&\s]+", argument)]:
        key, _, value = part.partition("=")
        for name in () if value and _OUTPUT_KEY.fullmatch(key) else (part, value):
            path = os.path.expanduser(name)
            if os.path.isfile(path) or (os.path.isdir(path) and not Path.cwd().is_relative_to(Path(path).resolve())):
                found[name] = os.stat(path).st_mtime_ns
    return {name: changed for name, changed in found.items() if not name.endswith(".log")}


def file_digest(path: Path) -> str:
    """The digest of a file, or of the files in a folder."""
    if path.is_dir():
        files = [(file.relative_to(path).as_posix(), file_digest(file)) for file in _files_in(path)]
        return digest(os.fsencode(name) + bytes.fromhex(hashed) for name, hashed in files)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files_in(folder: Path) -> list[Path]:
    """Leaves out hidden files, logs, bytecode and the folders of runs, which change while a policy does not."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not (_IGNORED.search(name) or Path(parent, name, "traces").is_dir())]
        files += [Path(parent, name) for name in names if not _IGNORED.search(name)]
    return sorted(filter(Path.is_file, files))
