"""The files that a SPEC's argument names, such as a network's weights. They count as part of the policy."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from calbench_env.io.hashing import digest

_SEPARATORS = re.compile(r"[:;&\s]+")
_LOG_KEY = re.compile(r"(.*[_-])?(logs?|out|output)([_-]?(file|dir|path))?", re.IGNORECASE)


def named_files(argument: str) -> dict[str, int]:
    """Each existing file or folder that the argument or a part of it names, with the time of its last change."""
    found = {}
    for part in [argument, *re.split("[;&]", argument), *argument.split(":"), *_SEPARATORS.split(argument)]:
        key, _, value = part.partition("=")
        for name in () if value and _LOG_KEY.fullmatch(key) else (part, value):
            path = os.path.expanduser(name)
            if os.path.isfile(path) or (os.path.isdir(path) and not Path.cwd().is_relative_to(Path(path).resolve())):
                found[name] = os.stat(path).st_mtime_ns
    return {name: changed for name, changed in found.items() if not name.endswith(".log")}


def file_digest(name: str) -> str | None:
    """The digest of a file, or of the files in a folder. None if there is no such thing."""
    path = Path(os.path.expanduser(name))
    if path.is_dir():
        return digest(os.fsencode(file.relative_to(path).as_posix()) + _hashed(file) for file in _files_in(path))
    return _hashed(path).hex() if path.is_file() else None


def _files_in(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, logs, bytecode and the folders of runs, which change while a policy does not."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__" or path.suffix == ".log":
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path / "traces").is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from _files_in(path)


def _hashed(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
