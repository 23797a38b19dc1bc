"""Files of JSON records."""

import json
import re
from collections import Counter
from collections.abc import Generator
from dataclasses import asdict
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from calbench_env.errors import InputError, brief
from calbench_env.io.files import StrPath, read_text
from calbench_env.io.validation import TOO_DEEP, too_deep
from calbench_env.limits import MAX_JSON_BYTES

# What lies between records: space, an array's punctuation, and the byte-order marks that joining files leaves.
_GAP = re.compile(r"[\s\ufeff,\[\]]*")
_to_json = TypeAdapter[Any](Any, config=ConfigDict(ser_json_inf_nan="constants")).serializer.to_json


def read_records(path: StrPath) -> Generator[tuple[int, Any], None, None]:
    """Yield the first line number and the value of each object in JSON Lines, a JSON array or pretty-printed JSON."""
    text, decoder = read_text(path, MAX_JSON_BYTES), json.JSONDecoder(object_pairs_hook=no_repeated_keys)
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
            if too_deep(record):
                raise ValueError(TOO_DEEP)
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}, line {line}: {_problem(error)}") from None
        yield line, record
    if open_arrays:
        raise InputError(f"{path}, line {line}: not valid JSON, or cut off (the array's '[' and ']' do not match)")


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"not valid JSON, or cut off ({cause} at line {error.lineno}, column {error.colno})"
    return TOO_DEEP if isinstance(error, RecursionError) else str(error).partition(";")[0]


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
