"""A digest of each task of a run, by which a trace is known to be of that task and not only of its id."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from calbench_env import InputError
from calbench_env.io.files import write_atomically
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import read_records, to_line

_FILE = "task_digests.json"
_HEADER = {"format": "calbench-task-digests", "version": 1}


def task_digest(task: dict[str, Any], labelled: bool) -> str:
    """`task` is as in a task file. If the run is `labelled`, labels are left out, since a release may change them."""
    if labelled:
        calendars = [[cell and _without_label(cell) for cell in row] for row in task["calendars"]]
        task = task | {"calendars": calendars}
    return _line_digest(to_line(task))


def _line_digest(line: bytes) -> str:
    return digest([line])[:16]


def save_task_digests(folder: Path, tasks: Iterable[tuple[str, bytes]], labelled: bool) -> None:
    """`tasks` gives each task's id, and the task as `to_line` writes it."""

    def chunks() -> Iterator[bytes]:
        yield b"[" + to_line(_HEADER)
        for task_id, line in tasks:
            own = task_digest(json.loads(line), labelled) if labelled else _line_digest(line)
            yield b"," + to_line({"task_id": task_id, "digest": own})
        yield b"]\n"

    write_atomically(folder / _FILE, chunks(), durable=True)


def load_task_digests(folder: Path) -> dict[str, str] | None:
    """The digests by task id. None for the folder of an earlier release, which has none."""
    path = folder / _FILE
    return _load(path.absolute(), path.stat().st_mtime_ns) if path.exists() else None


@lru_cache(maxsize=4)
def _load(path: Path, _modified: int) -> dict[str, str]:
    records = (record for _, record in read_records(path))
    if next(records, None) != _HEADER:
        raise InputError(f"{path}: is damaged; resume the run to write it again")
    return {str(record.get("task_id")): str(record.get("digest")) for record in records}


def _without_label(cell: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in cell.items() if key != "label"}
