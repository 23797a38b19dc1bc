"""A run's folder. The traces are the record; the CSV files are made from them and can be made again."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from calbench_env import Scenario
from calbench_env.errors import FieldError, brief
from calbench_env.jsonfiles import read_records, to_line, write_atomically
from calbench_env.scenarios.schema import scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.version import ENV_VERSION, __version__
from calbench_eval.rows import COLUMNS, header, to_csv
from calbench_eval.teams import Team

FORMAT = "calbench-run"
FORMAT_VERSION = 1

_MANIFEST, _LOCK = "run.json", ".lock"
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")


def identify(teams: Sequence[Team], scenarios: Sequence[Scenario], seed: int, settings: GameSettings) -> dict[str, Any]:
    """All that makes two runs the same run."""
    tasks = hashlib.sha256()
    for scenario in scenarios:
        tasks.update(to_line(scenario_to_json(scenario)))
    return {
        "env_version": ENV_VERSION,
        "teams": [team.spec for team in teams],
        "policy_code": {name: digest for team in teams for name, digest in team.fingerprint().items()},
        "tasks": {"count": len(scenarios), "sha256": tasks.hexdigest()},
        "seed": seed,
        "settings": settings.model_dump(),
    }


def default_folder(identity: dict[str, Any]) -> Path:
    """Named after the run, so that the same command resumes and any other starts afresh."""
    return Path("runs") / hashlib.sha256(to_line(identity)).hexdigest()[:10]


def trace_path(team: Team, scenario: Scenario) -> str:
    return f"traces/{_file_name(team.spec)}/{_file_name(scenario.task_id)}.jsonl"


class Tables:
    """The CSV files, written as the games come."""

    def __init__(self, files: Mapping[str, BinaryIO]) -> None:
        self._files = files

    def add(self, rows: Mapping[str, list[dict[str, Any]]]) -> None:
        for name, file in self._files.items():
            file.write(to_csv(name, rows[name]))
            file.flush()


@contextmanager
def open_run(folder: Path, identity: dict[str, Any]) -> Iterator[Tables]:
    """Claim a folder that is new, empty or this run's own, and hold it against other processes."""
    if folder.exists() and not folder.is_dir():
        raise FieldError("out", f"{folder} is a file, not a folder")
    _require_ours(folder, identity)  # Before the lock, which would leave a file in a stranger's folder.
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise FieldError("out", f"{folder} is in use by a run that is still going") from None
        _require_ours(folder, identity)
        if not (folder / _MANIFEST).exists():
            manifest = {"format": FORMAT, "version": FORMAT_VERSION, "package_version": __version__} | identity
            write_atomically(folder / _MANIFEST, [json.dumps(manifest, indent=2).encode(), b"\n"])
        for unfinished in folder.glob("traces/*/*.jsonl.*.partial"):  # Left by a kill in the middle of a write.
            unfinished.unlink()
        for team in identity["teams"]:
            (folder / "traces" / _file_name(team)).mkdir(parents=True, exist_ok=True)
        files = {name: stack.enter_context((folder / name).open("wb")) for name in COLUMNS}
        for name, file in files.items():
            file.write(header(name))
        yield Tables(files)


def _require_ours(folder: Path, identity: dict[str, Any]) -> None:
    manifest = folder / _MANIFEST
    if not manifest.exists():
        leftovers = (_LOCK, f"{_MANIFEST}.")  # Of a run that was killed as it began.
        if folder.exists() and not all(path.name.startswith(leftovers) for path in folder.iterdir()):
            raise FieldError("out", f"{folder} is not empty and holds no run; choose another folder")
        return
    stored: dict[str, Any] = next((record for _, record in read_records(manifest)), {})
    if stored.get("format") != FORMAT:
        raise FieldError("out", f"{manifest} is not from a CalBench run; choose another folder")
    if stored.get("version") != FORMAT_VERSION:
        problem = f"has format version {brief(stored.get('version'))}, and this release reads {FORMAT_VERSION}"
        raise FieldError("out", f"{manifest} {problem}")
    if differences := [key.replace("_", " ") for key, value in identity.items() if stored.get(key) != value]:
        problem = f"holds a different run (other {', '.join(differences)})"
        raise FieldError("out", f"{folder} {problem}; choose another folder")


def _file_name(text: str) -> str:
    """The text itself if every file system takes it as it is, and otherwise a likeness with a digest."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    likeness = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60]
    return f"{likeness}~{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:10]}"
