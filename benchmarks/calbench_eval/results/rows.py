"""A game's rows in the CSV files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from sys import float_info
from typing import Any, NamedTuple

from calbench_agents.loading.teams import Team
from calbench_env import Metrics, Scenario, Statement
from calbench_env.exposure.result import Exposed
from calbench_env.labels.leaks import DETECTOR, FoundLeak, Leak
from calbench_env.metrics.results import AgentMetrics, RoundMetrics
from calbench_env.metrics.score import Scorer, Weights, saturate
from calbench_env.metrics.strict_score import as_vps, individual_strict_scores, strict_score
from calbench_env.metrics.sums import ordered_sum
from calbench_env.text.exchanges import Usage, float_total, total
from calbench_env.text.unwrapping import Flaw
from calbench_env.traces.results import Result
from calbench_eval.results.attachments import ExposureV1, MeasuredExposure
from calbench_eval.results.leak_rows import LEAKED, leak_rows, leaked_counts
from calbench_eval.results.reflection import REFLECTION_FIGURES, Reflection, reflection_figures

Row = dict[str, Any]

_FIGURES = [each.name for each in fields(Metrics) if each.name not in ("agents", "rounds")]
_TASK = ["costs", "blocked", "density", "difficulty"]
_SUMS = ["calls", "prompt_tokens", "completion_tokens", "repaired_replies", "bad_replies", "shrunk_prompts"]
_USAGE = [*_SUMS, "latency", *(f"replies_{flaw}" for flaw in Flaw)]
TERMS = (*(f"term_{name}" for name in Weights.model_fields), "term_exposure")
"""What each figure takes off a game's score. The strict score has the last in place of `term_vps`."""
COST_FIGURES = ("reasoning_tokens", "cached_tokens", "dollars")


def _names(record: Any) -> list[str]:
    return [each.name for each in fields(record)]


COLUMNS = {
    "games.csv": [
        *["team", "task_id", *_TASK, "status", *_FIGURES, "slots", "error", "trace"],
        *["repeat", "nosy", *_USAGE, "probes", *LEAKED, "reader"],
        *["exposure", "score_strict", "exposure_cells", "exposure_note", *REFLECTION_FIGURES, *COST_FIGURES],
        *["fairness_cost", "prompt_version", "has_model", "crashed_seat", "exposure_v1"],
    ],
    "agents.csv": [
        *["team", "task_id", "policy", *_names(AgentMetrics), "repeat", "model", *_USAGE, *LEAKED],
        *["exposure", "score_strict", "exposure_received", *REFLECTION_FIGURES, *COST_FIGURES, "prompt_version"],
        *["crashed", "exposure_v1"],
    ],
    "rounds.csv": ["team", "task_id", *_names(RoundMetrics), "repeat", "exposure", *REFLECTION_FIGURES],
    "leaks.csv": ["team", "task_id", "repeat", *_names(Leak), "found_by"],
    "exposure.csv": ["team", "task_id", "repeat", *Exposed._fields, "scale"],
}


class ReaderResult(NamedTuple):
    """What a reader made of a game's free text. Only a judge gives more than its name."""

    name: str | None = None
    problem: str | None = None
    """Why the judge could not read the text."""
    metrics: Metrics | None = None
    """The game's metrics, with the judge's statements priced too."""
    judged: Mapping[tuple[int, int, int], tuple[Statement, ...]] | None = None
    """Those statements, by round, the message's index in it, and observer."""
    leaks: tuple[FoundLeak, ...] | None = None
    """The detector's leaks together with the judge's."""


@dataclass(frozen=True)
class Played:
    """One team's game on one task."""

    team: Team
    scenario: Scenario
    result: Result
    weights: Weights
    trace: str = ""
    """The trace's path within the run's folder."""
    repeat: int = 0
    nosy: int | None = None
    models: Mapping[int, str] = field(default_factory=dict)
    prompt_versions: Mapping[int, str] = field(default_factory=dict)
    has_model: bool = False
    reading: ReaderResult = field(default_factory=ReaderResult)
    exposure: MeasuredExposure | None = None
    exposure_v1: ExposureV1 | None = None
    reflection: Reflection | None = None


def is_scored(game: Mapping[str, Any]) -> bool:
    """Whether a row of games.csv counts. A game that a policy crashed does, and one lost to a provider does not."""
    return game.get("score") is not None


def describe(scenario: Scenario) -> Row:
    """The columns that describe a task. `costs` and `blocked` are computed from the calendars, not from metadata."""
    params, difficulty = scenario.metadata.get("params"), scenario.metadata.get("difficulty")
    density = params.get("density") if isinstance(params, dict) else None
    is_number = isinstance(density, int | float) and not isinstance(density, bool) and abs(density) <= float_info.max
    return {
        "costs": "varied" if len({errand.cost for errand in scenario.errands if not errand.blocked}) > 1 else "uniform",
        "blocked": sum([errand.blocked for errand in scenario.errands]),
        "density": density if is_number else None,
        "difficulty": difficulty if isinstance(difficulty, str) else None,
    }


def rows_of(played: Played) -> dict[str, list[Row]]:
    """The rows for each file. A game that was lost has one row, with its token usage and no metrics."""
    result, scenario = played.result, played.scenario
    metrics, usage = played.reading.metrics or result.metrics, result.usage or {}
    key = {"team": played.team.spec, "task_id": scenario.task_id, "repeat": played.repeat}
    game = key | describe(scenario) | {"status": result.status, "error": result.error, "trace": played.trace}
    leaks = played.reading.leaks or [FoundLeak(leak, DETECTOR) for leak in result.leaks or ()]
    # The detector's count alone would be too low beside those of the games that the judge did read.
    counted = None if result.leaks is None or played.reading.problem else leaks
    game |= {"nosy": played.nosy, "probes": result.probes, "has_model": played.has_model}
    game |= _usage(list(usage.values())) | leaked_counts(counted)
    if versions := played.prompt_versions:
        game["prompt_version"] = " ".join(sorted(set(versions.values())))
    if metrics is None:
        return {name: [] for name in COLUMNS} | {"games.csv": [game]}
    game |= {name: getattr(metrics, name) for name in (*_FIGURES, "fairness_cost")}
    game["slots"] = tuple("x" if part.slot is None else part.slot for part in metrics.rounds)
    agents = [
        key | {"policy": policy, "model": played.models.get(seat)} | vars(metrics.agents[seat])
        for seat, policy in enumerate(played.team.seats(scenario))
    ]
    for seat, version in versions.items():
        agents[seat]["prompt_version"] = version
    for seat, used in usage.items():
        agents[seat] |= _usage([used])
    for seat, agent in enumerate(agents if counted is not None else ()):
        agent |= leaked_counts(counted, seat)
    rounds = [key | vars(part) for part in metrics.rounds]
    game |= {"reader": played.reading.name, "has_text": result.has_text, "crashed_seat": result.crashed}
    for seat, agent in enumerate(agents):
        agent["crashed"] = seat == result.crashed
    _add_terms_and_exposure(played, metrics, game, agents, rounds)
    if played.reading.problem is not None:  # The judge's reading was asked for, so no other may stand in for it.
        for row in (game, *agents, *rounds):
            row |= {name: None for name in ("vps", "vps_weighted", "score", "score_strict") if name in row}
    if played.reflection is not None:
        _add_reflection(played.reflection, game, agents, rounds)
    return {
        "games.csv": [game],
        "agents.csv": agents,
        "rounds.csv": rounds,
        "leaks.csv": [key | row for row in leak_rows(leaks)],
    }


def exposure_rows(game: Row, measured: MeasuredExposure | None) -> list[Row]:
    """The rows of exposure.csv for a row of games.csv. They are many, so `rows_of` leaves them out."""
    if measured is None or (exposure := measured.exposure) is None:
        return []
    key = {name: game[name] for name in ("team", "task_id", "repeat")} | {"scale": exposure.scale}
    return [key | part._asdict() for part in exposure.parts]


def _add_terms_and_exposure(played: Played, metrics: Metrics, game: Row, agents: list[Row], rounds: list[Row]) -> None:
    scorer, failed = Scorer(played.scenario, played.weights), metrics.meetings - metrics.scheduled
    terms = scorer.terms(failed, metrics.excess_cost, metrics.worst_excess, metrics.vps, metrics.messages)
    game.update(zip(TERMS, terms, strict=False))
    if played.exposure_v1 is not None:
        game["exposure_v1"] = float_total(played.exposure_v1.by_seat)
        _fill(agents, "exposure_v1", played.exposure_v1.by_seat)
    if played.exposure is None:
        return
    game |= {"exposure_note": played.exposure.note, "exposure_note_seat": played.exposure.seat}
    if (exposure := played.exposure.exposure) is None:
        return
    game |= {"exposure": exposure.total, "exposure_cells": exposure.sampled}
    game["score_strict"] = strict_score(metrics, exposure, scorer)
    game["term_exposure"] = played.weights.vps * saturate(as_vps(exposure.total, exposure), scorer.vps_scale)
    _fill(agents, "score_strict", individual_strict_scores(metrics, exposure, scorer))
    _fill(agents, "exposure", exposure.by_seat)
    _fill(agents, "exposure_received", exposure.by_observer)
    _fill(rounds, "exposure", exposure.by_round)


def _fill(rows: list[Row], column: str, values: Iterable[float | None]) -> None:
    for row, value in zip(rows, values, strict=True):
        row[column] = value


def _add_reflection(reflection: Reflection, game: Row, agents: list[Row], rounds: list[Row]) -> None:
    game |= reflection_figures(reflection.changes)
    for seat, row in enumerate(agents):
        row |= reflection_figures(each for each in reflection.changes if each.subject == seat)
    for number, row in enumerate(rounds):
        row |= reflection_figures(each for each in reflection.changes if each.round == number)


def _usage(seats: list[Usage]) -> Row:
    if not seats:
        return {}
    cells: Row = {name: total([getattr(seat, name) for seat in seats]) for name in _SUMS}
    if cells["calls"] and all(seat.seconds is not None for seat in seats):
        cells["latency"] = round(ordered_sum(seat.seconds or 0 for seat in seats) / cells["calls"], 4)
    if called := [seat for seat in seats if seat.calls]:
        cells["reasoning_tokens"] = total([seat.reasoning_tokens for seat in called])
        cells["cached_tokens"] = total([seat.cached_tokens for seat in called])
        dollars = float_total([seat.dollars for seat in called])
        cells["dollars"] = None if dollars is None else round(dollars, 12)
    return cells | {f"replies_{flaw}": sum(seat.flaws.get(flaw, 0) for seat in seats) for flaw in Flaw}
