"""Files of JSON records. They are streamed, so memory use does not grow with the size of the file."""

import json
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict
from typing import Any

import pydantic_core

from calbench_env.errors import InputError, brief
from calbench_env.io.files import StrPath, join_lines, read_lines
from calbench_env.io.validation import TOO_DEEP, too_deep
from calbench_env.limits import MAX_LINE_BYTES, MAX_RECORD

_PIECE = 2**16  # The least number of characters that is loaded at a time.
_SPACE = re.compile(r"[\s\ufeff]+")  # Joining files leaves a byte-order mark between records.
# The state that follows each punctuation mark of a top-level array.
_ARRAY = {("outside", "["): "item", ("item", "]"): "outside", ("comma", "]"): "outside", ("comma", ","): "item"}


def read_records(path: StrPath) -> Generator[tuple[int, Any], None, None]:
    """Yield the first line number and the value of each object in JSON Lines, a JSON array or pretty-printed JSON."""
    decoder = json.JSONDecoder(object_pairs_hook=no_repeated_keys)
    text, start, line, state = "", 0, 1, "outside"  # `text` holds whole lines, so it never ends inside a token.

    def fault(problem: str) -> InputError:
        return InputError(f"{path}, line {line}: {problem}")

    with closing(read_lines(path)) as lines:
        while text := text or join_lines(lines, _PIECE):
            if space := _SPACE.match(text, start):
                end = space.end()
            elif (state, text[start]) in _ARRAY:
                state, end = _ARRAY[state, text[start]], start + 1
            elif state == "comma":
                raise fault("not valid JSON: expected ',' or ']'")
            else:
                try:
                    record, end = decoder.raw_decode(text, start)
                except json.JSONDecodeError as error:
                    held, unfinished = len(text) - start, error.pos == len(text)
                    if unfinished and held > MAX_RECORD:
                        raise fault(f"one record is longer than the limit of {MAX_RECORD >> 20} MB") from None
                    # Doubling the text means that a long record is decoded only a few times.
                    if unfinished and (more := join_lines(lines, min(held + _PIECE, MAX_RECORD - held))):
                        done = text.rfind("\n", 0, start) + 1
                        text, start = text[done:] + more, start - done
                        continue
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    at = line + text.count("\n", start, error.pos)
                    raise fault(f"not valid JSON, or cut off ({cause} at line {at}, column {error.colno})") from None
                except (RecursionError, ValueError) as error:
                    raise fault(TOO_DEEP if type(error) is RecursionError else str(error).partition(";")[0]) from None
                if not isinstance(record, dict):
                    raise fault(f"expected a JSON object, got {brief(record)}")
                if too_deep(record):
                    raise fault(TOO_DEEP)
                yield line, record
                state = "comma" if state == "item" else state
            line += text.count("\n", start, end)
            text, start = (text, end) if end < len(text) else ("", 0)
    if state != "outside":
        raise fault("not valid JSON, or cut off (the array has no closing ']')")


def to_line(record: object) -> bytes:
    """One line of JSON Lines."""
    try:
        return pydantic_core.to_json(record) + b"\n"
    except pydantic_core.PydanticSerializationError:  # A lone surrogate, which JSON can hold only as an escape.
        return json.dumps(record, default=asdict).encode() + b"\n"


def within_limit(line: bytes) -> bytes:
    """Split a JSON line over several lines if it is too long to load again, as in the very largest games."""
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
