"""A game's rows in the three CSV files."""

from dataclasses import dataclass, fields
from typing import Any

from calbench_env import Metrics, Scenario
from calbench_env.metrics.results import AgentMetrics, RoundMetrics
from calbench_env.traces.results import Result
from calbench_eval.teams import Team

_FIGURES = [field.name for field in fields(Metrics) if field.name not in ("agents", "rounds")]
_TASK = ["costs", "blocked", "density", "difficulty"]

COLUMNS = {
    "games.csv": ["team", "task_id", *_TASK, "status", *_FIGURES, "slots", "error", "trace"],
    "agents.csv": ["team", "task_id", "policy", *(field.name for field in fields(AgentMetrics))],
    "rounds.csv": ["team", "task_id", *(field.name for field in fields(RoundMetrics))],
}


@dataclass(frozen=True)
class Played:
    """One team's game on one task."""

    team: Team
    scenario: Scenario
    result: Result
    trace: str
    """The trace's path within the run's folder."""


def describe(scenario: Scenario) -> dict[str, Any]:
    """What kind of task it is. `costs` and `blocked` come from the calendars, never from a file's word."""
    params, difficulty = scenario.metadata.get("params"), scenario.metadata.get("difficulty")
    density = params.get("density") if isinstance(params, dict) else None
    return {
        "costs": "varied" if len({errand.cost for errand in scenario.errands if not errand.blocked}) > 1 else "uniform",
        "blocked": sum([errand.blocked for errand in scenario.errands]),
        "density": density if isinstance(density, int | float) else None,
        "difficulty": difficulty if isinstance(difficulty, str) else None,
    }


def rows_of(played: Played) -> dict[str, list[dict[str, Any]]]:
    """The rows for each file. An errored game has one row, with no figures."""
    metrics, scenario = played.result.metrics, played.scenario
    key = {"team": played.team.spec, "task_id": scenario.task_id}
    game = key | describe(scenario) | {"status": "errored", "error": played.result.error, "trace": played.trace}
    if metrics is None:
        return {"games.csv": [game], "agents.csv": [], "rounds.csv": []}
    game |= {name: getattr(metrics, name) for name in _FIGURES}
    game |= {"status": "ok", "slots": tuple("x" if part.slot is None else part.slot for part in metrics.rounds)}
    seats = played.team.seats(scenario)
    return {
        "games.csv": [game],
        "agents.csv": [key | {"policy": seats[agent.agent]} | vars(agent) for agent in metrics.agents],
        "rounds.csv": [key | vars(part) for part in metrics.rounds],
    }
