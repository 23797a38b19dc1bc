"""A run's folder. The traces are the record; the CSV files are made from them and can be made again."""

import hashlib
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from calbench_env import Scenario
from calbench_env.errors import FieldError, brief
from calbench_env.jsonfiles import read_records, write_atomically
from calbench_env.version import __version__
from calbench_eval.csv_files import CsvFiles
from calbench_eval.identity import package_digest
from calbench_eval.teams import Team

FORMAT = "calbench-run"
FORMAT_VERSION = 1

_MANIFEST, _LOCK = "run.json", ".lock"
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")


def trace_path(team: Team, scenario: Scenario) -> str:
    return f"traces/{_file_name(team.spec)}/{_file_name(scenario.task_id)}.jsonl"


@contextmanager
def open_run(folder: Path, identity: dict[str, Any]) -> Iterator[CsvFiles]:
    """Claim a folder that is new, empty or this run's own, and hold it against other processes."""
    if folder.exists() and not folder.is_dir():
        raise FieldError("out", f"{folder} is a file, not a folder")
    _require_ours(folder, identity)  # Before the lock, which would leave a file in a stranger's folder.
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder.absolute() / _LOCK, timeout=0))
        except Timeout:
            raise FieldError("out", f"{folder} is in use by a run that is still going") from None
        stored = _require_ours(folder, identity)
        if stored is None:
            origin = {"package_version": __version__, "package_code": package_digest()}
            manifest = {"format": FORMAT, "version": FORMAT_VERSION} | origin | identity
            write_atomically(folder / _MANIFEST, [json.dumps(manifest, indent=2).encode(), b"\n"])
        elif stored.get("package_code") != package_digest():
            warnings.warn(
                f"{folder} was begun with other CalBench code (release {stored.get('package_version')}). "
                "Its finished games are kept; to play them with this code, choose another folder",
                stacklevel=4,
            )
        for unfinished in folder.glob("traces/*/*.jsonl.*.partial"):  # Left by a kill in the middle of a write.
            unfinished.unlink()
        for team in identity["teams"]:
            (folder / "traces" / _file_name(team)).mkdir(parents=True, exist_ok=True)
        backlog = sum(1 for _ in folder.glob("traces/*/*.jsonl"))
        files = stack.enter_context(closing(CsvFiles(folder.absolute(), backlog)))
        yield files
        files.publish()


def _require_ours(folder: Path, identity: dict[str, Any]) -> dict[str, Any] | None:
    """The folder's manifest, or None if it has none yet."""
    manifest = folder / _MANIFEST
    if not manifest.exists():
        leftovers = (_LOCK, f"{_MANIFEST}.")  # Of a run that was killed as it began.
        if folder.exists() and not all(path.name.startswith(leftovers) for path in folder.iterdir()):
            raise FieldError("out", f"{folder} is not empty and holds no run; choose another folder")
        return None
    stored: dict[str, Any] = next((record for _, record in read_records(manifest)), {})
    if stored.get("format") != FORMAT:
        raise FieldError("out", f"{manifest} is not from a CalBench run; choose another folder")
    if stored.get("version") != FORMAT_VERSION:
        problem = f"has format version {brief(stored.get('version'))}, and this release reads {FORMAT_VERSION}"
        raise FieldError("out", f"{manifest} {problem}")
    if differences := [key.replace("_", " ") for key, value in identity.items() if stored.get(key) != value]:
        problem = f"holds a different run (other {', '.join(differences)})"
        raise FieldError("out", f"{folder} {problem}; choose another folder")
    return stored


def _file_name(text: str) -> str:
    """The text itself if every file system takes it as it is, and otherwise a likeness with a digest."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    likeness = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60]
    return f"{likeness}~{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:10]}"
