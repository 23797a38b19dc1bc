"""Output folders. Each belongs to one run: the same command resumes in it, and any other is refused."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from calbench_env.errors import FieldError, brief
from calbench_env.io.files import read_records, write_atomically
from calbench_env.version import __version__

_LOCK = ".lock"
_MOST_LISTED, _LONGEST_VALUE = 5, 200
_MAY_BE_SECRET = re.compile(r"^headers$|(?:auth|authorization|key|token|secret|password|cookie)$", re.IGNORECASE)
_DIGEST = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{54}\b")


@dataclass(frozen=True)
class FolderFormat:
    """A kind of output folder. Each belongs to one run: the same command resumes in it, and any other is refused."""

    name: str
    version: int
    manifest: str  # The name of the JSON file that identifies the folder's run.
    noun: str

    @contextmanager
    def claim(self, folder: Path, identity: dict[str, Any], **notes: Any) -> Iterator[dict[str, Any] | None]:
        """Lock this run's folder, and yield its manifest. For a new or empty folder, write one and yield None."""
        self.check_identity(folder, identity)  # Check first: locking would leave a file in an unrelated folder.
        folder.mkdir(parents=True, exist_ok=True)
        try:
            locked = FileLock(folder.absolute() / _LOCK, timeout=0).acquire()
        except Timeout:
            raise FieldError("out", f"{folder} is in use by a run that is still going") from None
        with locked:
            stored = self.check_identity(folder, identity)
            if stored is None:
                manifest = {"format": self.name, "version": self.version, "package_version": __version__}
                text = json.dumps(manifest | notes | identity, indent=2)
                write_atomically(folder / self.manifest, [text.encode(), b"\n"], durable=True)
            yield stored

    def read(self, folder: Path) -> dict[str, Any]:
        """Load the folder's manifest, checking its format and version but not its identity."""
        manifest = folder / self.manifest
        stored: dict[str, Any] = next((record for _, record in read_records(manifest)), {})
        if stored.get("format") != self.name:
            raise FieldError("", f"{manifest} is not from a CalBench {self.noun}")
        if stored.get("version") not in range(1, self.version + 1):
            problem = f"has format version {brief(stored.get('version'))}, and this release reads up to {self.version}"
            raise FieldError("", f"{manifest} {problem}")
        return stored

    def check_identity(self, folder: Path, identity: dict[str, Any]) -> dict[str, Any] | None:
        """Return the manifest, or None if the folder is new or empty. Raise if the folder is not this run's."""
        if folder.exists() and not folder.is_dir():
            raise FieldError("out", f"{folder} is a file, not a folder")
        if not (folder / self.manifest).exists():
            leftovers = (_LOCK, f"{self.manifest}.")  # Left by a run that was killed while starting.
            if folder.exists() and not all(path.name.startswith(leftovers) for path in folder.iterdir()):
                problem = f"is not empty and holds no {self.noun}, since it has no {self.manifest}"
                raise FieldError("out", f"{folder} {problem}; restore that file, or choose another folder")
            return None
        try:
            stored = self.read(folder)
        except FieldError as error:
            raise FieldError("out", f"{error.problem}; choose another folder") from None
        if other := [key for key in identity if stored.get(key) != identity[key]]:
            problem = f"holds a different {self.noun} (other {', '.join(other).replace('_', ' ')})"
            details = _describe_differences({key: stored.get(key) for key in identity}, identity)
            raise FieldError("out", f"{folder} {problem}: {details}")
        return stored


def _describe_differences(stored: dict[str, Any], given: dict[str, Any]) -> str:
    """Each setting that differs, with both values unless they may be secret, and then what to do."""
    found = list(_differences(stored, given, ()))
    changes: dict[tuple[str, str], str] = {}  # Seats often differ alike, and the first stands for all.
    for place, then, now in found:
        secret = any(map(_MAY_BE_SECRET.search, place)) or _holds_secret([then, now])
        change = "differs" if secret else f"was {_shown(then)} and is now {_shown(now)}"
        changes.setdefault((place[-1], change), f"{'.'.join(place)} {change}")
    listed = list(changes.values())
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
    advice = "choose another folder"
    if found and all(place[-1] == "base_url" for place, _, _ in found):
        flags = dict.fromkeys(f"--moved-from {then or 'OLD_URL'}" for _, then, _ in found)
        advice = f"if the same model has moved, add {' '.join(flags)}, or else {advice}"
    return "; ".join([*listed, advice])


def _differences(then: Any, now: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if (then or now) and all(value is None or isinstance(value, dict) for value in (then, now)):
        then, now = then or {}, now or {}
        for key in then | now:
            yield from _differences(then.get(key), now.get(key), (*place, str(key)))
    elif then != now:
        yield place, then, now


def _holds_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_MAY_BE_SECRET.search(str(key)) or _holds_secret(inner) for key, inner in value.items())
    return isinstance(value, list) and any(map(_holds_secret, value))


def _shown(value: Any) -> str:
    text = "not set" if value is None else _DIGEST.sub(r"\1...", json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
