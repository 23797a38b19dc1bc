"""Saves a report's files. It replaces or removes only what an earlier report wrote, and nobody has changed since."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from calbench_env.io.files import digest, write_atomically
from calbench_eval.results.folder import set_aside

_WRITTEN = "report/.written.json"
_HEADER = {"format": "calbench-report-files", "version": 1}


def save_report(home: Path, files: Mapping[str, bytes]) -> None:
    """`files` has each file's content, by its path within `home`."""
    earlier, kept = {}, []
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        earlier = dict(json.loads((home / _WRITTEN).read_bytes())["sha256"])
    digests = {name: digest([content]) for name, content in files.items()}
    # The list is trusted only for the report's own places, so that it cannot have another file removed.
    ours = earlier.keys() & {f"report/{path.name}" for path in home.glob("report/*")}
    for name in sorted(name for name in ours | files.keys() if (home / name).is_file()):
        found = digest([(home / name).read_bytes()])
        if name in files and found not in (earlier.get(name), digests[name]):
            kept.append(set_aside(home, name))
        elif name not in files and found == earlier[name]:
            (home / name).unlink()
    (home / _WRITTEN).parent.mkdir(parents=True, exist_ok=True)
    for name, content in {**files, _WRITTEN: json.dumps(_HEADER | {"sha256": digests}, indent=0).encode()}.items():
        write_atomically(home / name, [content])
    if kept:
        problem = f"{len(kept)} file(s) in the report's way may hold your own work"
        warnings.warn(f"{problem}, so they are kept. The first: {home / kept[0]}", stacklevel=3)
