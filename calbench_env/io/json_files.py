"""Files of JSON records. They are read a record at a time, so their length costs no memory."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

import pydantic_core

from calbench_env.errors import InputError, brief
from calbench_env.io.files import StrPath, read_pieces
from calbench_env.io.validation import TOO_DEEP, too_deep
from calbench_env.limits import MAX_LINE_BYTES, MAX_RECORD

_SPACE = re.compile(r"[\s\ufeff]*")  # Joining files leaves a byte-order mark between records.


def read_records(path: StrPath) -> Iterator[tuple[int, Any]]:
    """Each record of a file with the line that it starts on.

    Takes JSON Lines, a JSON array or pretty-printed objects, in UTF-8, UTF-16 or UTF-32.
    """
    with closing(read_pieces(path)) as pieces:
        reader = _Reader(path, pieces)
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


def within_limit(line: bytes) -> bytes:
    """A line that is too long to be read back, as in the very largest games, is spread over several."""
    return line if len(line) <= MAX_LINE_BYTES else json.dumps(json.loads(line), indent=0).encode() + b"\n"


def no_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {brief(key)} appears twice in one object")
            seen.add(key)
    return fields


class _Reader:
    """`text` holds whole lines, so it never ends within a string or a number."""

    _decoder = json.JSONDecoder(object_pairs_hook=no_repeated_keys)

    def __init__(self, path: StrPath, pieces: Iterator[str]) -> None:
        self.path = path
        self.pieces = pieces
        self.text = ""
        self.offset = 0
        self.line = 1

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self.text, self.offset)
            assert space is not None
            self._move_to(space.end())
            if self.offset < len(self.text) or not self._read_on():
                return self.text[self.offset : self.offset + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self.offset += found
        return found

    def record(self) -> tuple[int, Any]:
        self.peek()
        while (decoded := self._decode()) is None:
            pass
        value, end = decoded
        if not isinstance(value, dict):
            raise self.error(f"expected a JSON object, got {brief(value)}")
        if too_deep(value):
            raise self.error(TOO_DEEP)
        line = self.line
        self._move_to(end)
        return line, value

    def _decode(self) -> tuple[Any, int] | None:
        """None if the record goes on beyond the text, of which there is then more."""
        try:
            return self._decoder.raw_decode(self.text, self.offset)
        except json.JSONDecodeError as error:
            line = self.line + self.text.count("\n", self.offset, error.pos)
            if error.pos == len(self.text) and self._read_on():
                return None
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise self.error(f"not valid JSON, or cut off ({cause} at line {line}, column {error.colno})") from None
        except RecursionError:
            raise self.error(TOO_DEEP) from None
        except ValueError as error:
            raise self.error(str(error).partition(";")[0]) from None

    def _read_on(self) -> bool:
        """Drops the lines that are done with, and doubles the rest, so that a long record is decoded few times."""
        held = len(self.text) - self.offset
        if held > MAX_RECORD:
            raise self.error(f"one record is longer than the limit of {MAX_RECORD >> 20} MB")
        more, wanted = [], min(held, MAX_RECORD - held)
        while wanted >= 0 and (piece := next(self.pieces, "")):
            more.append(piece)
            wanted -= len(piece)
        start = self.text.rfind("\n", 0, self.offset) + 1
        self.text, self.offset = "".join([self.text[start:], *more]), self.offset - start
        return bool(more)

    def _move_to(self, offset: int) -> None:
        self.line += self.text.count("\n", self.offset, offset)
        self.offset = offset
