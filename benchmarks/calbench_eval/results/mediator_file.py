"""The files in which a run keeps the mediator's figures, one for each task."""

import json
from pathlib import Path

from calbench_env.io.files import write_atomically
from calbench_env.io.json_files import to_line
from calbench_env.traces.checksums import checksum_holds, with_checksum
from calbench_eval.results.folder import mediator_path
from calbench_eval.results.rows import Row

MEDIATOR = "mediator"
_HEADER = {"format": "calbench-mediator", "version": 1}


def save_mediator(root: Path, row: Row) -> None:
    path = root / mediator_path(row["task_id"])
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, with_checksum([to_line(_HEADER | {"figures": row})]))


def load_mediator(root: Path, task_id: str) -> Row | None:
    """None if the file is missing or damaged. Resuming the run then writes it again."""
    path = root / mediator_path(task_id)
    held = path.read_bytes() if path.is_file() else b""
    stored = json.loads(held) if checksum_holds(held) else {}
    is_own = stored.items() >= _HEADER.items() and stored["figures"]["task_id"] == task_id
    return dict(stored["figures"]) if is_own else None
