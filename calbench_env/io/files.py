"""Reading text, JSON and TOML files, and writing files atomically."""

import hashlib
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from calbench_env.errors import InputError, brief

StrPath = str | os.PathLike[str]

# What lies between records: space, an array's punctuation, and the byte-order marks that joining files leaves.
_GAP = re.compile(r"[\s\ufeff,\[\]]*")
_to_json = TypeAdapter[Any](Any, config=ConfigDict(ser_json_inf_nan="constants")).serializer.to_json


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
