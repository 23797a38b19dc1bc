"""Digests of a policy's code and files, so that a run never resumes with a policy that has changed."""

import hashlib
import inspect
import io
import os
import re
import sys
import sysconfig
import uuid
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from calbench_agents.loading.specs import ResolvedSpec
from calbench_env import InputError
from calbench_env.io.files import digest
from calbench_env.version import PACKAGES

_INSTALLED = re.compile(f"^{re.escape(sysconfig.get_path('stdlib'))}|site-packages|dist-packages")
_IGNORED = re.compile(r"^\.|^__pycache__$|\.log$")
_OUTPUT_KEY = re.compile(r"(.*[_-])?(logs?|out|output)([_-]?(file|dir|path))?", re.IGNORECASE)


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
