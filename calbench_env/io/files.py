"""Reading text, JSON and TOML files, writing files atomically, and claiming a run's output folder."""

import hashlib
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ConfigDict, TypeAdapter

from calbench_env.errors import FieldError, InputError, brief
from calbench_env.version import __version__

StrPath = str | os.PathLike[str]

# What lies between records: space, an array's punctuation, and the byte-order marks that joining files leaves.
_GAP = re.compile(r"[\s\ufeff,\[\]]*")
_to_json = TypeAdapter[Any](Any, config=ConfigDict(ser_json_inf_nan="constants")).serializer.to_json

_LOCK = ".lock"
_MOST_LISTED, _LONGEST_VALUE = 5, 200
_MAY_BE_SECRET = re.compile(r"^headers$|(?:auth|authorization|key|token|secret|password|cookie)$", re.IGNORECASE)
_DIGEST = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{54}\b")


def read_text(path: StrPath) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file, whatever its line endings."""
    try:
        data = Path(path).read_bytes()
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len(re.split("\r\n|\r|\n", error.object[: error.start].decode(error.encoding)))
        problem = "not Unicode text, or cut off inside a character; save the file as UTF-8"
        raise InputError(f"{path}, line {line}: {problem}") from None


def write_keeping_old(path: StrPath, content: bytes) -> None:
    """Write a file. If another is at `path`, such as a.npz, keep that as a.old-1.npz, a.old-2.npz and so on."""
    file = Path(path)
    if file.is_file() and (old := file.read_bytes()) not in (content, b""):
        names = (file.with_name(f"{file.stem}.old-{number}{file.suffix}") for number in count(1))
        write_atomically(next(name for name in names if not name.exists()), [old], durable=True)
    write_atomically(file, [content], durable=True)


def write_atomically(path: StrPath, chunks: Iterable[bytes], durable: bool = False) -> None:
    """Replace a file in one step. With `durable`, sync it to disk first, so a power cut cannot lose both versions."""
    partial = f"{path}.{os.getpid()}.partial"  # Not a Path: pathlib takes as long as the write itself.
    try:
        with open(partial, "wb", buffering=2**16) as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException as error:
        Path(partial).unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise with_path(error, path) from None
        raise


def with_path(error: OSError, path: StrPath) -> OSError:
    """The same error with `path`, because the error of a failed write does not name its file."""
    return OSError(error.errno, error.strerror, str(path))


def read_records(path: StrPath) -> Generator[tuple[int, Any], None, None]:
    """Yield the first line number and the value of each object in JSON Lines, a JSON array or pretty-printed JSON."""
    text, decoder = read_text(path), json.JSONDecoder(object_pairs_hook=no_repeated_keys)
    line, start, end, open_arrays = 1, 0, 0, 0
    while gap := _GAP.match(text, end):
        open_arrays += gap[0].count("[") - gap[0].count("]")
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        if start == len(text):
            break
        try:
            record, end = decoder.raw_decode(text, start)
            if not isinstance(record, dict):
                raise ValueError(f"expected a JSON object, got {brief(record)}")
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: {_problem(error)}") from None
        yield line, record
    if open_arrays:
        raise InputError(f"{path}, line {line}: not valid JSON, or cut off (the array's '[' and ']' do not match)")


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"not valid JSON, or cut off ({cause} at line {error.lineno}, column {error.colno})"
    return "nested too deeply" if isinstance(error, RecursionError) else str(error).partition(";")[0]


def to_line(record: object) -> bytes:
    """One line of JSON Lines."""
    try:
        return _to_json(record) + b"\n"
    except ValueError:  # A lone surrogate, which JSON can hold only as an escape.
        return json.dumps(record, default=asdict).encode() + b"\n"


def no_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise ValueError(f"the key {brief(repeated)} appears twice in one object")
    return fields


def load_toml(path: StrPath, version: int) -> dict[str, Any]:
    """Load a settings file. Its optional `version` is checked first, since other versions have other settings."""
    text = read_text(path)
    try:
        settings = tomllib.loads(text)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: not valid TOML ({_problem(error)})") from None
    if not settings:
        raise InputError(f"{path}: holds no settings")
    if isinstance(found := settings.get("version", version), str):
        raise InputError(f"{path}: version: should be a number with no quotes, as in version = {version}")
    if found != version:
        raise InputError(f"{path}: version: is {brief(found)}, and this release reads {version}")
    return settings


def digest(parts: Iterable[bytes]) -> str:
    """The SHA-256 of the parts, joined, in hexadecimal."""
    return hashlib.sha256(b"".join(parts)).hexdigest()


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
