"""A run's folder. The traces are the source of truth, and the CSV files are derived from them."""

import hashlib
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from calbench_agents.loading.teams import changed_files
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath
from calbench_env.io.folders import FolderFormat
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import read_records, to_line
from calbench_env.upgrade import lacks_prompt_versions
from calbench_eval.workers.pool import package_digest

Manifest = dict[str, Any]
"""The contents of a run.json."""
PolicyFiles = Mapping[str, Mapping[str, str]]
"""By SPEC, the digest of each file that a policy has loaded."""

RUN_FORMAT = FolderFormat("calbench-run", version=2, manifest="run.json", noun="run")
_LEFT_BY_A_KILL = re.compile(r"\.jsonl?\.\d+\.partial$")


def stored_manifest(folder: StrPath | None) -> Manifest | None:
    """None if the folder holds no run."""
    if folder is None or not (path := Path(folder, RUN_FORMAT.manifest)).is_file():
        return None
    return next((record for _, record in read_records(path)), None)


def default_folder(identity_for: Callable[[Manifest | None], Manifest], files: PolicyFiles) -> Path:
    """Named after the run and our code, so that the same command resumes and any other starts afresh.

    A run with a model resumes after an upgrade too, since starting afresh would pay for every game again.
    """
    identity, begun = identity_for(None), []
    for folder in Path("runs").glob("[0-9a-f]" * 10) if identity["models"] else ():
        with suppress(InputError):
            if stored := check_folder(folder, identity_for(stored_manifest(folder)), files):
                begun.append((lacks_prompt_versions(stored), folder.stat().st_mtime, folder))
    if begun:
        return max(begun)[-1]
    folder = Path("runs", digest([to_line(identity), package_digest().encode()])[:10])
    while changed := _changed_files(stored_manifest(folder), files):
        folder = folder.with_name(digest([to_line([folder.name, changed])])[:10])
    return folder


def check_folder(folder: Path, identity: Manifest, files: PolicyFiles) -> Manifest | None:
    """The folder's run.json, or None if the folder is new or empty. Raises if it holds anything but this run."""
    stored = RUN_FORMAT.check_identity(folder, identity)
    if changed := _changed_files(stored, files):
        problem = f"holds a different run (other policy files: {', '.join(changed)} has changed)"
        raise FieldError("out", f"{folder} {problem}; choose another folder")
    return stored


def _changed_files(stored: Manifest | None, files: PolicyFiles) -> dict[str, str]:
    """Their digests as they are now."""
    then = (stored or {}).get("policy_files") or {}
    return {name: now[name] for spec, now in files.items() for name in changed_files(then.get(spec, {}), now)}


@contextmanager
def open_folder(folder: Path, identity: Manifest, **notes: Any) -> Iterator[int]:
    """Lock a folder that is new, empty or this run's own. Yields the number of traces that it holds."""
    with RUN_FORMAT.claim(folder, identity, package_code=package_digest(), **notes) as stored:
        if stored is not None and stored.get("package_code") != package_digest():
            warnings.warn(
                f"{folder} was begun with other CalBench code (release {stored.get('package_version')}). "
                "Its finished games are kept; to play them with this code, choose another folder",
                stacklevel=4,
            )
        for team in identity["teams"]:
            (folder / "traces" / file_name(team)).mkdir(parents=True, exist_ok=True)
        for parent, _, names in os.walk(folder):
            for name in filter(_LEFT_BY_A_KILL.search, names):
                Path(parent, name).unlink()
        yield sum(len(names) for *_, names in os.walk(folder / "traces"))


def trace_path(team: str, task_id: str, repeat: int = 0) -> str:
    return f"traces/{file_name(team)}/{file_name(task_id)}{f'+{repeat}' if repeat else ''}.jsonl"


def traces_of(folder: Path, team: str) -> list[str]:
    """The paths of a team's traces, relative to the folder."""
    own = f"traces/{file_name(team)}"
    return [f"{own}/{path.name}" for path in sorted((folder / own).glob("[!.]*.jsonl"))]


def set_aside(folder: Path, file: str) -> str:
    """Move a file out of the way, and return its new path. Both paths are within the folder."""
    kept = f"set-aside/{file.removeprefix('traces/')}.{digest([(folder / file).read_bytes()])[:10]}"
    (folder / kept).parent.mkdir(parents=True, exist_ok=True)
    os.replace(folder / file, folder / kept)
    return kept


def file_name(text: str) -> str:
    """The text itself if it is a safe file name everywhere, and otherwise a slug with a digest."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,79}", text):
        return text
    slug = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:60]
    return f"{slug}~{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:10]}"
