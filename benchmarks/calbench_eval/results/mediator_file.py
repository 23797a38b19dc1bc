"""mediator.json, in which a run keeps the mediator's figures on each task."""

import json
from pathlib import Path

from calbench_env.io.files import write_atomically
from calbench_env.io.json_files import to_line
from calbench_env.traces.checksums import checksum_holds, with_checksum
from calbench_eval.results.rows import Row

MEDIATOR = "mediator"
_FILE, _HEADER = "mediator.json", {"format": "calbench-mediator", "version": 1}


def save_mediator(root: Path, rows: dict[str, Row]) -> None:
    write_atomically(root / _FILE, with_checksum([to_line(_HEADER | {"tasks": dict(sorted(rows.items()))})]))


def load_mediator(root: Path) -> dict[str, Row]:
    """The rows by task id. Empty if the file is missing or damaged; resuming the run then writes it again."""
    held = (root / _FILE).read_bytes() if (root / _FILE).is_file() else b""
    stored = json.loads(held) if checksum_holds(held) else {}
    return dict(stored["tasks"]) if stored.items() >= _HEADER.items() else {}
