"""Task files: JSON Lines, one scenario a line."""

import warnings
from collections.abc import Iterable, Iterator

from calbench_env.errors import FieldError, InputError, brief
from calbench_env.files import StrPath, write_atomically
from calbench_env.jsonfiles import read_records, to_line, within_limit
from calbench_env.oracle import DEFAULT_SECONDS, Solution, solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.schema import parse_scenario, scenario_to_json


def load_scenarios(path: StrPath, *, oracle_seconds: float = DEFAULT_SECONDS) -> list[Scenario]:
    """Read, check and solve every scenario in a file.

    A fault, infeasibility included, raises an `InputError` that names the file, line and field. A stored
    `optimal` is never used; if it differs from the oracle's, there is a warning.
    """
    return list(read_scenarios([path], oracle_seconds))


def read_scenarios(paths: Iterable[StrPath], oracle_seconds: float) -> Iterator[Scenario]:
    """Those of several files, one at a time. No id may come twice."""
    earlier: list[tuple[StrPath, dict[str, int]]] = []
    for path in paths:
        lines: dict[str, int] = {}
        for line, record in read_records(path):
            try:
                scenario = parse_scenario(record)
                _require_new(scenario.task_id, lines, earlier)
                solution = solve(scenario, seconds=oracle_seconds)
            except InputError as error:
                kind = InputError if isinstance(error, FieldError) else type(error)
                raise kind(f"{path}, line {line}: {error}") from None
            if complaint := _dispute(scenario.metadata.get("optimal"), solution):
                warnings.warn(f"{path}, line {line}: optimal: {complaint}", stacklevel=3)
            lines[scenario.task_id] = line
            yield scenario
        if not lines:
            raise InputError(f"{path}: holds no scenario")
        earlier.append((path, lines))


def save_scenarios(path: StrPath, scenarios: Iterable[Scenario]) -> None:
    """Write a task file, replacing any that is there."""
    write_atomically(path, map(scenario_line, scenarios))


def scenario_line(scenario: Scenario) -> bytes:
    return within_limit(to_line(scenario_to_json(scenario)))


def _require_new(task_id: str, lines: dict[str, int], earlier: list[tuple[StrPath, dict[str, int]]]) -> None:
    if task_id in lines:
        raise FieldError("task_id", f"{brief(task_id)} is also the id on line {lines[task_id]}")
    for path, theirs in earlier:
        if task_id in theirs:
            advice = "rename it, or give the files separate runs"
            raise FieldError("task_id", f"{brief(task_id)} is also in {path}, line {theirs[task_id]}; {advice}")


def _dispute(stored: object, solution: Solution) -> str | None:
    cost = stored.get("cost") if isinstance(stored, dict) else stored
    if cost is None or cost == solution.cost or not solution.optimal:
        return None
    return f"the stored cost is {brief(cost)}, but the oracle finds {solution.cost}; using the oracle's"
