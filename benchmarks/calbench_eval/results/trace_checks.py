"""Checks that a stored trace is the game that its place in a run says, and that its result follows from its turns."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

from calbench_agents.loading.teams import Team
from calbench_env import InputError, Scenario
from calbench_env.errors import brief
from calbench_env.io.json_files import read_records, to_line
from calbench_env.metrics.leakage import has_text
from calbench_env.metrics.results import Metrics
from calbench_env.scenarios.schema import scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.traces.checksums import checksum_holds
from calbench_env.traces.files import Trace, load_trace, parse_result
from calbench_env.traces.results import Result, result_of, usage_by_seat
from calbench_env.version import __version__
from calbench_eval.results.folder import trace_path
from calbench_eval.results.task_digests import load_task_digests, task_digest

_READ_FROM_TEXT = {"leaks", "probes", "has_text"}
_PRICED = {"vps", "vps_weighted", "score"}
_FROM_ORACLE = {"oracle_status", "oracle_cost", "excess_cost", "worst_excess", "score"}


class MismatchError(InputError):
    """A trace is damaged, edited or another game's. The message names the file and the cause."""


class Checked(NamedTuple):
    result: Result
    correction: str | None = None
    """Names a stored figure that today's price for words or today's oracle changes. `result` has the new one."""


def check_trace(manifest: Mapping[str, Any], root: Path, trace: str, task: Scenario | None = None) -> Checked:
    """Return the result of the trace at `root / trace`, or raise `MismatchError`.

    `manifest` is the run's run.json. Without `task`, the trace's task is compared with the digest in the run's folder.
    A trace is replayed and scored again, unless its checksum holds and this release would score it as it is stored.
    """
    path = root / trace
    digests = None if task else load_task_digests(root)
    try:
        header = next(read_records(path), (1, dict[str, Any]()))[1]
        held = path.read_bytes()
        result = parse_result(held) if checksum_holds(held) and not _may_score_otherwise(header, held) else None
        replayed = load_trace(path) if result is None else None
    except InputError as error:
        raise MismatchError(str(error)) from None
    if problem := next(_other_origin(manifest, trace, header), None) or _other_task(manifest, header, task, digests):
        raise MismatchError(f"{path}: {problem}")
    if replayed is None:
        assert result is not None
        return Checked(result)
    if task is not None:
        replayed.game.scenario.solved.update(task.solved)
    return _rescored(path, replayed)


def _may_score_otherwise(header: dict[str, Any], held: bytes) -> bool:
    """Whether an earlier release wrote the trace, and it may hold words or a crash."""
    signs = (b'"text":', b'"about":', b'"traceback":"')
    return header.get("package_version") != __version__ and any(sign in held for sign in signs)


def _other_origin(manifest: Mapping[str, Any], trace: str, header: dict[str, Any]) -> Iterator[str]:
    team, task_id, repeat = header["team"], header["scenario"].get("task_id"), header.get("repeat", 0)
    if team not in manifest["teams"] or trace_path(Team(team), str(task_id), repeat) != trace:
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


def _other_task(
    manifest: Mapping[str, Any], header: dict[str, Any], task: Scenario | None, digests: dict[str, str] | None
) -> str | None:
    stored, labelled = header["scenario"], bool(manifest.get("labels"))
    if task is not None:
        digests = {task.task_id: task_digest(scenario_to_json(task), labelled)}
    if digests is not None and digests.get(stored.get("task_id")) != task_digest(stored, labelled):
        return f"its task is not the run's task {stored.get('task_id')!r}"
    cells = (cell for row in stored["calendars"] for cell in row if cell)
    if labelled and any("errand_id" in cell and "label" not in cell for cell in cells):
        return "its errands have no labels, and the run's do"
    return None


def _rescored(path: Path, trace: Trace) -> Checked:
    seats = sorted({*trace.models, *(each.agent for each in trace.exchanges)})
    exchanges = {seat: [each for each in trace.exchanges if each.agent == seat] for seat in seats}
    then = trace.stored
    if then.metrics is None and then.crashed is None:
        result = replace(then, usage=usage_by_seat(exchanges), leaks=None, probes=None)
    else:
        result = result_of(trace.game, trace.rescore(), exchanges)
        result = replace(result, error=then.error, traceback=then.traceback, crashed=then.crashed)
        if then.metrics is None:  # An earlier release did not score a crash.
            return Checked(result)
    *_, (_, stored) = read_records(path)
    correctable = set[str]()
    if trace.package_version != __version__:
        correctable |= repriced_figures(trace) | (_READ_FROM_TEXT if has_text(trace.game) else set())
        correctable |= _FROM_ORACLE if _oracle_ran_out(then.metrics, result.metrics) else set()
    left_out = {name: getattr(Result, name) for name in vars(result) if hasattr(Result, name)}
    correction = None
    for place, found, right in _differences(left_out | stored, json.loads(to_line(result))):
        problem = f"{path}: its {'.'.join(place)} is {brief(found)}, but its turns give {brief(right)}"
        if correctable.isdisjoint(place):
            raise MismatchError(problem)
        if place != ("has_text",):
            correction = correction or problem
    return Checked(result, correction)


def repriced_figures(trace: Trace) -> set[str]:
    """The figures that may differ from the stored ones because another release priced this game's words."""
    messages = [message for record in trace.game.rounds for message in record.messages]
    has_words = any(message.text or any(said.about is not None for said in message.statements) for message in messages)
    return _PRICED if has_words and trace.package_version != __version__ else set()


def _oracle_ran_out(then: Metrics | None, now: Metrics | None) -> bool:
    """Whether either release's oracle ran out of time: before it had the optimum, or while it broke ties."""
    if then is None or now is None:
        return False
    if "bound" in (then.oracle_status, now.oracle_status):
        return True
    old, new = ([agent.oracle_cost or 0 for agent in each.agents] for each in (then, now))
    return old != new and (sum(old), max(old)) == (sum(new), max(new))


def _differences(found: Any, right: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Fields that only one side has are skipped, since releases add fields."""
    if isinstance(found, list) and isinstance(right, list) and len(found) == len(right):
        found, right = dict(enumerate(found)), dict(enumerate(right))
    if isinstance(found, dict) and isinstance(right, dict) and _same_entries(found, right, place):
        for key in right:
            if key in found:
                yield from _differences(found[key], right[key], (*place, str(key)))
    elif found != right and not (type(found) is type(right) is float and isclose(found, right, abs_tol=1e-12)):
        yield place, found, right


def _same_entries(found: dict[Any, Any], right: dict[Any, Any], place: tuple[str, ...]) -> bool:
    """The keys of `usage` and `flaws` are data, not the names of fields."""
    return place[-1:] not in (("usage",), ("flaws",)) or found.keys() == right.keys()
