"""Task files: JSON Lines, one scenario a line."""

import warnings
from collections.abc import Iterable

from calbench_env.errors import FieldError, InputError, brief
from calbench_env.jsonfiles import StrPath, read_records, to_line, write_atomically
from calbench_env.oracle import DEFAULT_SECONDS, Solution, solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.schema import parse_scenario, scenario_to_json


def load_scenarios(path: StrPath, *, oracle_seconds: float = DEFAULT_SECONDS) -> list[Scenario]:
    """Read, check and solve every scenario in a file.

    A fault, infeasibility included, raises an `InputError` that names the file, line and field. A stored
    `optimal` is never used; if it differs from the oracle's, there is a warning.
    """
    scenarios = []
    lines: dict[str, int] = {}
    for line, record in read_records(path):
        try:
            scenario = parse_scenario(record)
            if scenario.task_id in lines:
                problem = f"{brief(scenario.task_id)} is also the id on line {lines[scenario.task_id]}"
                raise FieldError("task_id", problem)
            solution = solve(scenario, seconds=oracle_seconds)
        except InputError as error:
            kind = InputError if isinstance(error, FieldError) else type(error)
            raise kind(f"{path}, line {line}: {error}") from None
        if complaint := _dispute(scenario.metadata.get("optimal"), solution):
            warnings.warn(f"{path}, line {line}: optimal: {complaint}", stacklevel=2)
        lines[scenario.task_id] = line
        scenarios.append(scenario)
    if not scenarios:
        raise InputError(f"{path}: holds no scenario")
    return scenarios


def save_scenarios(path: StrPath, scenarios: Iterable[Scenario]) -> None:
    """Write a task file, replacing any that is there."""
    write_atomically(path, (to_line(scenario_to_json(scenario)) for scenario in scenarios))


def _dispute(stored: object, solution: Solution) -> str | None:
    cost = stored.get("cost") if isinstance(stored, dict) else stored
    if cost is None or cost == solution.cost or not solution.optimal:
        return None
    return f"the stored cost is {brief(cost)}, but the oracle finds {solution.cost}; using the oracle's"
