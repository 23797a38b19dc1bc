"""Task files: JSON Lines, one scenario a line."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from calbench_env.errors import FieldError, InputError, brief
from calbench_env.io.files import StrPath, write_atomically
from calbench_env.io.json_files import read_records, to_line, within_limit
from calbench_env.oracle import DEFAULT_SECONDS, Solution, solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.schema import parse_scenario, scenario_to_json


def load_scenarios(path: StrPath, *, oracle_seconds: float = DEFAULT_SECONDS) -> list[Scenario]:
    """Read, check and solve every scenario in a file.

    A fault, infeasibility included, raises an `InputError` that names the file, line and field. A stored
    `optimal` is never used; if it differs from the oracle's, there is a warning.
    """
    scenarios, register = [], Register()
    with register.file(path):
        for line, record in read_records(path):
            scenario, complaint = check_record(path, line, record, oracle_seconds)
            register.add(line, scenario.task_id, complaint)
            scenarios.append(scenario)
    return scenarios


def check_record(path: StrPath, line: int, record: Mapping[str, Any], seconds: float) -> tuple[Scenario, str | None]:
    """The scenario, solved, and what is wrong with its stored optimum."""
    try:
        scenario = parse_scenario(record)
        return scenario, _dispute(scenario.metadata.get("optimal"), solve(scenario, seconds=seconds))
    except InputError as error:
        kind = InputError if isinstance(error, FieldError) else type(error)
        raise kind(f"{path}, line {line}: {error}") from None


class Register:
    """The ids in some files, none of which may come twice."""

    def __init__(self) -> None:
        self._files: list[tuple[StrPath, dict[str, int]]] = []

    @contextmanager
    def file(self, path: StrPath) -> Iterator[None]:
        self._files.append((path, {}))
        yield
        if not self._files[-1][1]:
            raise InputError(f"{path}: holds no scenario")

    def add(self, line: int, task_id: str, complaint: str | None) -> None:
        path, own = self._files[-1]
        for other, lines in self._files:
            if task_id in lines:
                elsewhere = f"in {other}, line {lines[task_id]}; rename it, or give the files separate runs"
                where = f"the id on line {own[task_id]}" if lines is own else elsewhere
                raise InputError(f"{path}, line {line}: task_id: {brief(task_id)} is also {where}")
        if complaint:
            warnings.warn(f"{path}, line {line}: optimal: {complaint}", stacklevel=3)
        own[task_id] = line


def save_scenarios(path: StrPath, scenarios: Iterable[Scenario]) -> None:
    """Write a task file, replacing any that is there."""
    write_atomically(path, map(scenario_line, scenarios))


def scenario_line(scenario: Scenario) -> bytes:
    return within_limit(to_line(scenario_to_json(scenario)))


def _dispute(stored: object, solution: Solution) -> str | None:
    cost = stored.get("cost") if isinstance(stored, dict) else stored
    if cost is None or cost == solution.cost or not solution.optimal:
        return None
    return f"the stored cost is {brief(cost)}, but the oracle finds {solution.cost}; using the oracle's"
