"""A run's folder: which run it holds, and whether each trace is the game that its place says."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

from calbench_agents.loading.teams import changed_files
from calbench_agents.outside import is_outside
from calbench_env import InputError, Scenario, __version__, load_trace
from calbench_env.errors import FieldError, brief
from calbench_env.io.files import StrPath, digest, read_records, to_line, write_atomically
from calbench_env.io.folders import FolderFormat
from calbench_env.settings import GameSettings
from calbench_env.traces import files as trace_files
from calbench_env.traces.files import Result, Trace, checksum_holds
from calbench_env.upgrade import lacks_prompt_versions, may_score_otherwise
from calbench_eval.workers.pool import package_digest

Manifest = dict[str, Any]
"""The contents of a run.json."""
PolicyFiles = Mapping[str, Mapping[str, str]]
"""By SPEC, the digest of each file that a policy has loaded."""

RUN_FORMAT = FolderFormat("calbench-run", version=2, manifest="run.json", noun="run")
_LEFT_BY_A_KILL = re.compile(r"\.jsonl?\.\d+\.partial$")
_TASK_DIGESTS, _TASK_DIGESTS_HEADER = "task_digests.json", {"format": "calbench-task-digests", "version": 1}


class MismatchError(InputError):
    """A trace is damaged, edited or another game's. The message names the file and the cause."""


class Checked(NamedTuple):
    result: Result
    correction: str | None = None
    """Names a stored figure that today's price for words or today's oracle changes. `result` has the new one."""


def stored_manifest(folder: StrPath | None) -> Manifest | None:
    """None if the folder holds no run."""
    if folder is None or not (path := Path(folder, RUN_FORMAT.manifest)).is_file():
        return None
    return next((record for _, record in read_records(path)), None)


def default_folder(identity_for: Callable[[Manifest | None], Manifest], files: PolicyFiles) -> Path:
    """Named after the run and our code. But a run with a model resumes after an upgrade, so as not to pay again."""
    identity, begun = identity_for(None), []
    has_model = identity["models"] or any(is_outside(name) for team in identity["teams"] for name in team.split(","))
    for folder in Path("runs").glob("[0-9a-f]" * 10) if has_model else ():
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
def open_folder(folder: Path, identity: Manifest, tasks: dict[str, str], **notes: Any) -> Iterator[int]:
    """Lock a folder that is new or this run's, and store its `tasks`' digests. Yields its number of traces."""
    with RUN_FORMAT.claim(folder, identity, package_code=package_digest(), **notes) as stored:
        if stored is not None and stored.get("package_code") != package_digest():
            problem = f"{folder} was begun with other CalBench code (release {stored.get('package_version')})"
            advice = "Its finished games are kept; to play them with this code, choose another folder"
            warnings.warn(f"{problem}. {advice}", stacklevel=4)
        for team in identity["teams"]:
            (folder / "traces" / file_name(team)).mkdir(parents=True, exist_ok=True)
        for parent, _, names in os.walk(folder):
            for name in filter(_LEFT_BY_A_KILL.search, names):
                Path(parent, name).unlink()
        records = [{"task_id": task_id, "digest": own} for task_id, own in tasks.items()]
        write_atomically(folder / _TASK_DIGESTS, [to_line([_TASK_DIGESTS_HEADER, *records])], durable=True)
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


def check_trace(manifest: Manifest, root: Path, trace: str, task: Scenario | None = None) -> Checked:
    """Return the result of the trace at `root / trace`, or raise `MismatchError`.

    `manifest` is the run's run.json. Giving `task`, with its solution, may save solving it again.
    A trace is replayed and scored again, unless its checksum holds and this release would score it as it is stored.
    """
    path, listed = root / trace, root.absolute() / _TASK_DIGESTS
    digests = _read_task_digests(listed, listed.stat().st_mtime_ns) if listed.exists() else None
    try:
        header, held = next(read_records(path), (1, dict[str, Any]()))[1], path.read_bytes()
        is_trusted = checksum_holds(held) and not may_score_otherwise(header, held)
        found = (trace_files.parse_result(held) if is_trusted else None) or load_trace(path)
    except InputError as error:
        raise MismatchError(str(error)) from None
    if problem := next(_mismatches(manifest, trace, header, digests), None):
        raise MismatchError(f"{path}: {problem}")
    if isinstance(found, Result):
        return Checked(found)
    found.game.scenario.solved.update(task.solved if task else {})
    return rescored(path, found)


@lru_cache(maxsize=4)
def _read_task_digests(path: Path, _modified: int) -> dict[str, str]:
    records = (record for _, record in read_records(path))
    if next(records, None) != _TASK_DIGESTS_HEADER:
        raise InputError(f"{path}: is damaged; resume the run to write it again")
    return {str(record.get("task_id")): str(record.get("digest")) for record in records}


def task_digest(line: bytes, labelled: bool) -> str:
    """Distinguishes tasks that share an id. Labels that a run adds are left out, since a release may change them."""
    if labelled:
        task = json.loads(line)
        for cell in filter(None, chain.from_iterable(task["calendars"])):
            cell.pop("label", None)
        line = to_line(task)
    return digest([line])[:16]


def _mismatches(manifest: Manifest, trace: str, header: Any, digests: dict[str, str] | None) -> Iterator[str]:
    team, task, repeat = header["team"], header["scenario"], header.get("repeat", 0)
    task_id, labelled = task.get("task_id"), bool(manifest.get("labels"))
    if team not in manifest["teams"] or trace_path(team, str(task_id), repeat) != trace:
        yield f"is another game: that of {team!r} on task {task_id!r}, repeat {repeat}"
    for name in ("seed", "nosy"):
        if header.get(name) != manifest.get(name):
            yield f"its {name} is {header.get(name)}, and the run's is {manifest.get(name)}"
    if header["settings"] != manifest["settings"]:  # A release that has more settings writes more of them.
        ours = GameSettings(**manifest["settings"])
        for name, value in GameSettings(**header["settings"]):
            if value != getattr(ours, name):
                yield f"its {name} is {value}, and the run's is {getattr(ours, name)}"
    models = (manifest.get("models") or {}).get(team, {})
    for seat, model in header.get("models", {}).items():
        if seat not in models or models[seat].get("model", model["model"]) != model["model"]:
            yield f"its seat {seat} has the model {model['model']!r}, and the run's does not"
    if digests is not None and digests.get(task_id) != task_digest(to_line(task), labelled):
        yield f"its task is not the run's task {task_id!r}"


def rescored(path: Path, trace: Trace) -> Checked:
    """Another release may price words otherwise, or have a slower oracle, so its figures give way to today's."""
    seats = sorted({*trace.models, *(each.agent for each in trace.exchanges)})
    exchanges = {seat: [each for each in trace.exchanges if each.agent == seat] for seat in seats}
    then = trace.stored
    if not trace.game.over:
        return Checked(replace(then, usage=trace_files.usage_by_seat(exchanges)))
    result = trace_files.result_of(trace.game, trace.rescore(), exchanges)
    result = replace(result, error=then.error, traceback=then.traceback, crashed=then.crashed)
    is_older = trace.package_version != __version__
    compared = (then.metrics or result.metrics, result.metrics) if is_older else (then, result)
    for place, found, right in differences(*(json.loads(to_line(each)) for each in compared)):
        problem = f"{path}: its {'.'.join(place)} is {brief(found)}, but its turns give {brief(right)}"
        if not is_older:
            raise MismatchError(problem)
        return Checked(result, problem)
    return Checked(result)


def differences(found: Any, right: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """The place and both values of each difference between two pieces of JSON."""
    if isinstance(found, list) and isinstance(right, list):
        found, right = dict(enumerate(found)), dict(enumerate(right))
    if isinstance(found, dict) and isinstance(right, dict) and found.keys() == right.keys():
        for key in right:
            yield from differences(found[key], right[key], (*place, str(key)))
    elif found != right and not (type(found) is type(right) is float and isclose(found, right, abs_tol=1e-12)):
        yield place, found, right
