"""A run's folder. The traces are the source of truth, and the CSV files are derived from them."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from calbench_agents.loading.teams import Team
from calbench_env import InputError
from calbench_env.io.files import StrPath
from calbench_env.io.folders import FolderFormat
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import read_records, to_line
from calbench_eval.results.attachments import EXPOSURE, REFLECTION
from calbench_eval.results.code_digests import package_digest, prompts_digest
from calbench_eval.results.csv_files import CsvFiles

CHECKS = "journals/checks.jsonl"

RUN_FORMAT = FolderFormat("calbench-run", version=2, manifest="run.json", noun="run", optional=("policy_helpers",))
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")
_UNFINISHED = re.compile(r"\.jsonl?\.\d+\.partial$")  # Left by a kill in the middle of a write.


def default_folder(identity: dict[str, Any]) -> Path:
    """Named after the run and our code, so the same command resumes and any other starts afresh.

    A run with a model resumes after an upgrade too, since starting afresh would pay for every game again.
    """
    folder = Path("runs") / digest([to_line(identity), package_digest().encode()])[:10]
    if identity["models"] and not folder.exists():
        for earlier in sorted(folder.parent.glob("[0-9a-f]" * 10), key=os.path.getmtime, reverse=True):
            with suppress(InputError):
                if RUN_FORMAT.check_identity(earlier, identity):
                    return earlier
    return folder


def trace_path(team: Team, task_id: str, repeat: int = 0) -> str:
    return f"traces/{_file_name(team.spec)}/{_file_name(task_id)}{f'+{repeat}' if repeat else ''}.jsonl"


def mediator_path(task_id: str) -> str:
    return f"mediator/{_file_name(task_id)}.json"


def journal_path(trace: str) -> str:
    return trace.replace("traces/", "journals/", 1)


def judge_journal_path(trace: str, judge: str) -> str:
    """`judge` is a digest of the judge's settings, so that each judge has a journal of its own."""
    return f"{journal_path(trace).removesuffix('.jsonl')}.judge~{judge[:10]}.jsonl"


def judge_journals(folder: Path, trace: str) -> Iterator[Path]:
    """The journals of every judge that has read a game."""
    pattern = folder / judge_journal_path(trace, "*")
    return pattern.parent.glob(pattern.name)


def reflection_journal_path(trace: str) -> str:
    return f"{journal_path(trace).removesuffix('.jsonl')}~reflection.jsonl"


def journals(folder: Path) -> Iterator[Path]:
    return (Path(path) for path in _files_under(folder / "journals") if path.endswith(".jsonl"))


def stored_setting(folder: StrPath | None, key: str, default: object = None) -> Any:
    """An entry of the folder's run.json, or `default` if it lacks that entry. None if the folder holds no run."""
    if folder is None or not (manifest := Path(folder, RUN_FORMAT.manifest)).is_file():
        return None
    return next((record.get(key, default) for _, record in read_records(manifest)), None)


def players_by_journal_folder(folder: Path) -> dict[str, dict[int, str]]:
    """For each team's folder under `journals`, the name of the model in each seat that has one."""
    return {
        _file_name(team): {int(seat): model["model"] for seat, model in seats.items()}
        for team, seats in (stored_setting(folder, "models") or {}).items()
    }


def traces_of(folder: Path, team: str) -> list[str]:
    """The paths of a team's traces, relative to the folder."""
    own = f"traces/{_file_name(team)}"
    return [f"{own}/{path.name}" for path in sorted((folder / own).glob("[!.]*.jsonl"))]


def set_aside(folder: Path, file: str) -> str:
    """Move a file out of the way, and return its new path. Both paths are within the folder."""
    kept = f"set-aside/{file.removeprefix('traces/')}.{digest([(folder / file).read_bytes()])[:10]}"
    (folder / kept).parent.mkdir(parents=True, exist_ok=True)
    os.replace(folder / file, folder / kept)
    return kept


@contextmanager
def open_run(folder: Path, identity: dict[str, Any], **notes: Any) -> Iterator[CsvFiles]:
    """Lock a folder that is new, empty or this run's own, and open its CSV files."""
    with RUN_FORMAT.claim(folder, identity, package_code=package_digest(), prompts=prompts_digest(), **notes) as stored:
        if stored is not None and stored.get("package_code") != package_digest():
            warnings.warn(
                f"{folder} was begun with other CalBench code (release {stored.get('package_version')}). "
                "Its finished games are kept; to play them with this code, choose another folder",
                stacklevel=4,
            )
        for team in identity["teams"]:
            (folder / "traces" / _file_name(team)).mkdir(parents=True, exist_ok=True)
        backlog = 0
        for path in chain.from_iterable(
            _files_under(folder / name) for name in ("traces", EXPOSURE.folder, REFLECTION.folder, "mediator")
        ):
            backlog += path.endswith(".jsonl")
            if _UNFINISHED.search(path):
                os.unlink(path)
        with closing(CsvFiles(folder.absolute(), backlog)) as files:
            yield files
            files.publish()


def _files_under(folder: StrPath) -> Iterator[str]:
    """Every file below a folder, lazily. A glob would hold all their paths in memory."""
    if os.path.isdir(folder):
        with os.scandir(folder) as entries:
            for entry in entries:
                yield from _files_under(entry.path) if entry.is_dir() else [entry.path]


def _file_name(text: str) -> str:
    """The text itself if it is a safe file name everywhere, and otherwise a slug with a digest."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    slug = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60]
    return f"{slug}~{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:10]}"
