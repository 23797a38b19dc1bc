"""Reading JSON and TOML as people save them, and writing files so that a crash leaves no half of one."""

import io
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydantic_core

from calbench_env.errors import InputError, brief
from calbench_env.limits import MAX_LINE_BYTES, MAX_NESTING

StrPath = str | os.PathLike[str]

_SPACE = re.compile(r"[\s\ufeff]*")  # Joining files leaves a byte-order mark between records.


def read_records(path: StrPath) -> Iterator[tuple[int, Any]]:
    """Each record of a file with the line that it starts on.

    Takes JSON Lines, a JSON array or pretty-printed objects, in UTF-8, UTF-16 or UTF-32.
    """
    reader = _Reader(path, read_text(path))
    while reader.peek():
        if not reader.take("["):
            yield reader.record()
            continue
        while not reader.take("]"):
            yield reader.record()
            if not reader.take(",") and reader.peek() != "]":
                raise reader.error("not valid JSON: expected ',' or ']'")


def to_line(record: object) -> bytes:
    """One line of JSON Lines."""
    try:
        return pydantic_core.to_json(record) + b"\n"
    except pydantic_core.PydanticSerializationError:  # Half of a surrogate pair, which only an escape can hold.
        return json.dumps(record, default=asdict).encode() + b"\n"


def write_atomically(path: StrPath, chunks: Iterable[bytes], durable: bool = False) -> None:
    """A `durable` file is on the disk before it replaces the old one, so a power cut cannot lose both."""
    partial = f"{path}.{os.getpid()}.partial"  # Strings, since pathlib takes as long as the write itself.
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
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def read_text(path: StrPath) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, with any line endings."""
    lines: list[str] = []
    try:
        with Path(path).open("rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            # Bad bytes are let through to fail in `encode`, on their own line and not on the buffer's first.
            with io.TextIOWrapper(raw, encoding=encoding, errors="surrogateescape") as text:
                while line := text.readline(MAX_LINE_BYTES + 2):
                    if len(line.rstrip("\n").encode()) > MAX_LINE_BYTES:
                        raise InputError(f"{path}, line {len(lines) + 1}: longer than the limit of 16 MB")
                    lines.append(line)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}, line {len(lines) + 1}: not Unicode text; save the file as UTF-8") from None
    return "".join(lines)


def read_toml(path: StrPath, version: int) -> dict[str, Any]:
    """A file of settings. Its `version` may be left out, and is checked first, since any other has other settings."""
    try:
        written = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML ({error})") from None
    if not written:
        raise InputError(f"{path}: holds no settings")
    if (found := written.get("version", version)) != version:
        raise InputError(f"{path}: version: is {brief(found)}, and this release reads {version}")
    return written


def no_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {brief(key)} appears twice in one object")
            seen.add(key)
    return fields


def _too_deep(value: Any, levels: int) -> bool:
    layer = [value]
    for _ in range(levels):
        layer = [
            child
            for parent in layer
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not layer:
            return False
    return True


class _Reader:
    _decoder = json.JSONDecoder(object_pairs_hook=no_repeated_keys)

    def __init__(self, path: StrPath, text: str) -> None:
        self.path = path
        self.text = text
        self.offset = 0
        self.line = 1

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def peek(self) -> str:
        space = _SPACE.match(self.text, self.offset)
        assert space is not None
        self._move_to(space.end())
        return self.text[self.offset : self.offset + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self.offset += found
        return found

    def record(self) -> tuple[int, Any]:
        self.peek()
        nesting = f"nested deeper than the limit of {MAX_NESTING} levels"
        try:
            value, end = self._decoder.raw_decode(self.text, self.offset)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            place = f"line {error.lineno}, column {error.colno}"
            raise self.error(f"not valid JSON, or cut off ({cause} at {place})") from None
        except RecursionError:
            raise self.error(nesting) from None
        except ValueError as error:
            raise self.error(str(error).partition(";")[0]) from None
        if not isinstance(value, dict):
            raise self.error(f"expected a JSON object, got {brief(value)}")
        if _too_deep(value, MAX_NESTING):
            raise self.error(nesting)
        line = self.line
        self._move_to(end)
        return line, value

    def _move_to(self, offset: int) -> None:
        self.line += self.text.count("\n", self.offset, offset)
        self.offset = offset
