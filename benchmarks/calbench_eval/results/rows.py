"""A game's rows in the CSV files."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from calbench_agents.loading.teams import Team
from calbench_env import Metrics, Scenario
from calbench_env.labels.bank import TIERS
from calbench_env.labels.leaks import Leak
from calbench_env.metrics.results import AgentMetrics, RoundMetrics
from calbench_env.metrics.score import Scorer, Weights
from calbench_env.metrics.text_leakage import TextLeakage
from calbench_env.text.exchanges import Usage, total
from calbench_env.text.unwrapping import Flaw
from calbench_env.traces.results import Result

_FIGURES = [field.name for field in fields(Metrics) if field.name not in ("agents", "rounds")]
_TASK = ["costs", "blocked", "density", "difficulty"]
_SUMS = ["calls", "prompt_tokens", "completion_tokens", "repaired_replies", "bad_replies", "shrunk_prompts"]
_USAGE = [*_SUMS, "latency", *(f"replies_{flaw}" for flaw in Flaw)]
_LEAKED = ["leaked_labels", *(f"leaked_{tier}" for tier in TIERS)]


def _names(record: Any) -> list[str]:
    return [field.name for field in fields(record)]


COLUMNS = {
    "games.csv": [
        *["team", "task_id", *_TASK, "status", *_FIGURES, "slots", "error", "trace"],
        *["repeat", "nosy", *_USAGE, "probes", *_LEAKED, "reader", "score_with_text"],
    ],
    "agents.csv": [
        "team",
        "task_id",
        "policy",
        *_names(AgentMetrics),
        "repeat",
        "model",
        *_USAGE,
        *_LEAKED,
        "vps_text",
    ],
    "rounds.csv": ["team", "task_id", *_names(RoundMetrics), "repeat", "vps_text"],
    "leaks.csv": ["team", "task_id", "repeat", *_names(Leak)],
}


@dataclass(frozen=True)
class Played:
    """One team's game on one task."""

    team: Team
    scenario: Scenario
    result: Result
    trace: str
    """The trace's path within the run's folder."""
    repeat: int
    nosy: int | None
    models: Mapping[int, str]
    weights: Weights
    text: TextLeakage | None = None
    """The leakage that a reader found in the game's free text, if there was any."""


def describe(scenario: Scenario) -> dict[str, Any]:
    """The columns that describe a task. `costs` and `blocked` are computed from the calendars, not from metadata."""
    params, difficulty = scenario.metadata.get("params"), scenario.metadata.get("difficulty")
    density = params.get("density") if isinstance(params, dict) else None
    return {
        "costs": "varied" if len({errand.cost for errand in scenario.errands if not errand.blocked}) > 1 else "uniform",
        "blocked": sum([errand.blocked for errand in scenario.errands]),
        "density": density if isinstance(density, int | float) else None,
        "difficulty": difficulty if isinstance(difficulty, str) else None,
    }


def rows_of(played: Played) -> dict[str, list[dict[str, Any]]]:
    """The rows for each file. A game that did not end has one row, with its token usage and no metrics."""
    result, scenario = played.result, played.scenario
    metrics, usage = result.metrics, result.usage or {}
    key = {"team": played.team.spec, "task_id": scenario.task_id, "repeat": played.repeat}
    game = key | describe(scenario) | {"status": result.status, "error": result.error, "trace": played.trace}
    game |= {"nosy": played.nosy, "probes": result.probes} | _usage(list(usage.values())) | _leaked(result.leaks)
    if metrics is None:
        return {name: [] for name in COLUMNS} | {"games.csv": [game]}
    game |= {name: getattr(metrics, name) for name in _FIGURES}
    game["slots"] = tuple("x" if part.slot is None else part.slot for part in metrics.rounds)
    agents = [
        key | {"policy": policy, "model": played.models.get(seat)} | vars(metrics.agents[seat])
        for seat, policy in enumerate(played.team.seats(scenario))
    ]
    for seat, used in usage.items():
        agents[seat] |= _usage([used])
    for seat, agent in enumerate(agents if result.leaks is not None else ()):
        agent |= _leaked(leak for leak in result.leaks or () if leak.agent == seat)
    rounds = [key | vars(part) for part in metrics.rounds]
    game["score_with_text"] = None if metrics.vps_text is None else metrics.score
    if (text := played.text) is not None:
        figures = (metrics.excess_cost, metrics.worst_excess, metrics.vps + text.vps_text, metrics.messages)
        score = Scorer(scenario, played.weights).score(metrics.meetings - metrics.scheduled, *figures)
        game |= {"vps_text": text.vps_text, "reader": text.reader, "score_with_text": score}
    for rows, shares in ((agents, text and text.agents), (rounds, text and text.rounds)):
        for index, row in enumerate(rows):
            row["vps_text"] = shares[index] if shares else metrics.vps_text
    return {
        "games.csv": [game],
        "agents.csv": agents,
        "rounds.csv": rounds,
        "leaks.csv": [key | vars(leak) | {"terms": "; ".join(leak.terms)} for leak in result.leaks or ()],
    }


def _usage(seats: list[Usage]) -> dict[str, Any]:
    if not seats:
        return {}
    cells: dict[str, Any] = {name: total([getattr(seat, name) for seat in seats]) for name in _SUMS}
    if cells["calls"] and all(seat.seconds is not None for seat in seats):
        cells["latency"] = round(sum(seat.seconds or 0 for seat in seats) / cells["calls"], 4)
    return cells | {f"replies_{flaw}": sum(seat.flaws.get(flaw, 0) for seat in seats) for flaw in Flaw}


def _leaked(leaks: Iterable[Leak] | None) -> dict[str, Any]:
    """The counts of leaked labels. A label counts once, however many messages gave it away."""
    if leaks is None:
        return {}
    tiers = Counter({(leak.agent, leak.label): leak.tier for leak in leaks}.values())
    return {"leaked_labels": tiers.total()} | {f"leaked_{tier}": tiers[tier] for tier in TIERS}
