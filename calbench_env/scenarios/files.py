"""Reads and writes task files, which are JSON Lines with one scenario on each line."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from calbench_env.errors import InputError, brief, errors_in
from calbench_env.io.files import StrPath, write_atomically
from calbench_env.io.json_files import read_records, to_line
from calbench_env.oracle import DEFAULT_SECONDS, Solution, solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.schema import parse_scenario, scenario_to_json


def load_scenarios(
    path: StrPath,
    *more_paths: StrPath,
    oracle_seconds: float = DEFAULT_SECONDS,
    mapper: Callable[..., Iterable[Any]] = map,
) -> list[Scenario]:
    """Read, validate and solve every scenario in one or more task files. `mapper` may be a process pool's `map`.

    An invalid or infeasible scenario, or a repeated id, raises an `InputError` that names the file, line and field. A
    stored `optimal` is never used, and gives a warning if it differs from the oracle's cost.
    """
    scenarios: list[Scenario] = []
    elsewhere: dict[str, str] = {}  # The file and line of each task id in the earlier files.
    for file in (path, *more_paths):
        lines: dict[str, int] = {}
        for line, scenario in mapper(partial(_solved, file, oracle_seconds), read_records(file)):
            place, name = f"{file}, line {line}", scenario.task_id
            if name in lines:
                raise InputError(f"{place}: task_id: {brief(name)} is also the id on line {lines[name]}")
            if name in elsewhere:
                advice = "rename it, or give the files separate runs"
                raise InputError(f"{place}: task_id: {brief(name)} is also in {elsewhere[name]}; {advice}")
            if mismatch := _optimum_mismatch(scenario.metadata.get("optimal"), solve(scenario, seconds=oracle_seconds)):
                warnings.warn(f"{place}: optimal: {mismatch}", stacklevel=2)
            lines[name] = line
            scenarios.append(scenario)
        if not lines:
            raise InputError(f"{file}: holds no scenario")
        elsewhere |= {name: f"{file}, line {line}" for name, line in lines.items()}
    return scenarios


def _solved(path: StrPath, seconds: float, numbered: tuple[int, Any]) -> tuple[int, Scenario]:
    line, record = numbered
    with errors_in(f"{path}, line {line}"):
        solve(scenario := parse_scenario(record), seconds=seconds)  # The scenario keeps its solution.
    return line, scenario


def save_scenarios(path: StrPath, scenarios: Iterable[Scenario]) -> None:
    """Write scenarios to a task file, replacing the file if it exists."""
    write_atomically(path, map(scenario_line, scenarios))


def scenario_line(scenario: Scenario) -> bytes:
    return to_line(scenario_to_json(scenario))


def _optimum_mismatch(stored: object, solution: Solution) -> str | None:
    cost = stored.get("cost") if isinstance(stored, dict) else stored
    if cost is None or cost == solution.cost or not solution.optimal:
        return None
    return f"the stored cost is {brief(cost)}, but the oracle finds {solution.cost}; using the oracle's"
