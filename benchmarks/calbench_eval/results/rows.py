"""A game's rows in the CSV files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from sys import float_info
from typing import Any, NamedTuple

from calbench_agents.loading.teams import Team
from calbench_env import Metrics, Scenario
from calbench_env.exposure.result import Exposed, Exposure
from calbench_env.labels.leaks import DETECTOR, FoundLeak, Leak
from calbench_env.metrics.results import AgentMetrics, RoundMetrics
from calbench_env.metrics.score import Scorer, Weights
from calbench_env.metrics.strict_score import WORDS, Strict, agents_strict, team_strict, words_of
from calbench_env.metrics.strict_words import StrictWords
from calbench_env.metrics.sums import ordered_sum
from calbench_env.metrics.text_leakage import TextLeakage
from calbench_env.text.exchanges import Usage, float_total, total
from calbench_env.text.unwrapping import Flaw
from calbench_env.traces.results import Result
from calbench_eval.results.leak_rows import LEAKED, leak_rows, leaked_counts
from calbench_eval.results.reflection import REFLECTION_FIGURES, Reflection, reflection_figures

Row = dict[str, Any]

# Columns that a release adds go last, so that the others keep their places.
_STRICT = ["vps_words", *Strict._fields]
_LATER = {*_STRICT, "vps_words_sent"}
_FIGURES = [field.name for field in fields(Metrics) if field.name not in {"agents", "rounds", *_LATER}]
_TASK = ["costs", "blocked", "density", "difficulty"]
_SUMS = ["calls", "prompt_tokens", "completion_tokens", "repaired_replies", "bad_replies", "shrunk_prompts"]
_USAGE = [*_SUMS, "latency", *(f"replies_{flaw}" for flaw in Flaw)]
SCORE_WORDS = "score_words"
"""The key in a game's row, and in no file, of its strict score on the words basis, whether it has exposure or not."""
COST_FIGURES = ("reasoning_tokens", "cached_tokens", "dollars")


def _names(record: Any) -> list[str]:
    return [field.name for field in fields(record) if field.name not in _LATER]


COLUMNS = {
    "games.csv": [
        *["team", "task_id", *_TASK, "status", *_FIGURES, "slots", "error", "trace"],
        *["repeat", "nosy", *_USAGE, "probes", *LEAKED, "reader", "score_with_text"],
        *[*_STRICT, "exposure_cells", "exposure_note", *REFLECTION_FIGURES, *COST_FIGURES, "fairness_cost"],
        "prompt_version",
    ],
    "agents.csv": [
        *["team", "task_id", "policy", *_names(AgentMetrics), "repeat", "model", *_USAGE, *LEAKED, "vps_text"],
        *[*_STRICT, "vps_words_sent", "exposure_received", *REFLECTION_FIGURES, *COST_FIGURES, "prompt_version"],
    ],
    "rounds.csv": [
        *["team", "task_id", *_names(RoundMetrics), "repeat", "vps_text"],
        *["vps_words", "exposure", *REFLECTION_FIGURES],
    ],
    "leaks.csv": ["team", "task_id", "repeat", *_names(Leak), "found_by"],
    "exposure.csv": ["team", "task_id", "repeat", *Exposed._fields, "scale"],
}


class ReaderResult(NamedTuple):
    """What a reader made of a game's free text."""

    leakage: TextLeakage | None = None
    problem: str | None = None
    """Why the judge could not read the text."""
    words: StrictWords | None = None
    """Strict words as a judge read them. They replace those that the game's metrics hold."""
    leaks: tuple[FoundLeak, ...] | None = None
    """The detector's leaks together with a judge's, if the judge looks for labels."""
    labels_unread: bool = False
    """Whether a judge was to look for labels, and could not."""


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
    reading: ReaderResult
    exposure: Exposure | None = None
    reflection: Reflection | None = None
    prompt_versions: Mapping[int, str] | None = None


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
    """The rows for each file. A game that did not end has one row, with its token usage and no metrics."""
    result, scenario = played.result, played.scenario
    metrics, usage = result.metrics, result.usage or {}
    key = {"team": played.team.spec, "task_id": scenario.task_id, "repeat": played.repeat}
    game = key | describe(scenario) | {"status": result.status, "error": result.error, "trace": played.trace}
    leaks = played.reading.leaks or [FoundLeak(leak, DETECTOR) for leak in result.leaks or ()]
    # The detector's count alone would be too low beside those of the games that the judge did read.
    counted = None if result.leaks is None or played.reading.labels_unread else leaks
    game |= {"nosy": played.nosy, "probes": result.probes} | _usage(list(usage.values())) | leaked_counts(counted)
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
    for seat, version in (versions or {}).items():
        agents[seat]["prompt_version"] = version
    for seat, used in usage.items():
        agents[seat] |= _usage([used])
    for seat, agent in enumerate(agents if counted is not None else ()):
        agent |= leaked_counts(counted, seat)
    rounds = [key | vars(part) for part in metrics.rounds]
    game["score_with_text"] = None if metrics.vps_text is None else metrics.score
    if (text := played.reading.leakage) is not None:
        figures = (metrics.excess_cost, metrics.worst_excess, metrics.vps + text.vps_text, metrics.messages)
        score = Scorer(scenario, played.weights).score(metrics.meetings - metrics.scheduled, *figures)
        game |= {"vps_text": text.vps_text, "reader": text.reader, "score_with_text": score}
    for rows, shares in ((agents, text and text.agents), (rounds, text and text.rounds)):
        for index, row in enumerate(rows):
            row["vps_text"] = shares[index] if shares else metrics.vps_text
    _add_strict(played, metrics, game, agents, rounds)
    if played.reflection is not None:
        _add_reflection(played.reflection, game, agents, rounds)
    return {
        "games.csv": [game],
        "agents.csv": agents,
        "rounds.csv": rounds,
        "leaks.csv": [key | row for row in leak_rows(leaks)],
    }


def exposure_rows(game: Row, exposure: Exposure | None) -> list[Row]:
    """The rows of exposure.csv for a row of games.csv. They are many, so `rows_of` leaves them out."""
    if exposure is None:
        return []
    key = {name: game[name] for name in ("team", "task_id", "repeat")} | {"scale": exposure.scale}
    return [key | part._asdict() for part in exposure.parts]


def _add_strict(played: Played, metrics: Metrics, game: Row, agents: list[Row], rounds: list[Row]) -> None:
    exposure, reading = played.exposure, played.reading
    if exposure is not None:
        game |= {"exposure": exposure.total, "exposure_cells": exposure.sampled, "exposure_note": exposure.note}
        for row, bits in zip(agents, exposure.by_seat, strict=True):
            row["exposure"] = bits
        if not exposure.skipped:
            for rows, name, sums in (
                (agents, "exposure_received", exposure.by_observer),
                (rounds, "exposure", exposure.by_round),
            ):
                for row, bits in zip(rows, sums, strict=True):
                    row[name] = bits
    if reading.problem is not None:  # The judge's reading was asked for, so no other figure may stand in for it.
        for row in (*agents, *rounds):
            row |= dict.fromkeys(["vps_words", "vps_words_sent", "score_strict"])
    elif exposure is None and reading.words is None:
        game |= {"vps_words": metrics.vps_words} | dict.fromkeys(["score_strict", SCORE_WORDS], metrics.score_strict)
        for row in (game, *agents):
            row["vps_strict"], row["basis"] = row["vps_words"], WORDS
    else:
        words, scorer = reading.words or words_of(metrics), Scorer(played.scenario, played.weights)
        game |= {"vps_words": words.total} | team_strict(metrics, words, exposure, scorer)._asdict()
        game[SCORE_WORDS] = team_strict(metrics, words, None, scorer).score_strict
        for seat, strict in enumerate(agents_strict(metrics, words, exposure, scorer)):
            agents[seat] |= {"vps_words": words.by_subject[seat], "vps_words_sent": words.by_sender[seat]}
            agents[seat] |= strict._asdict()
        for row, vps in zip(rounds, words.by_round, strict=True):
            row["vps_words"] = vps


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
