"""A measured game as plain rows, and the CSV files that hold them."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from sys import float_info
from typing import Any, NamedTuple

from calbench_agents.loading.teams import Team
from calbench_env import Metrics, Scenario, Statement
from calbench_env.exposure.result import Exposed
from calbench_env.io.files import with_path
from calbench_env.labels.bank import TIERS
from calbench_env.labels.leaks import DETECTOR, FoundLeak, Leak
from calbench_env.metrics.score import Scorer, Weights, as_vps, individual_strict_scores, saturate, strict_score
from calbench_env.text.exchanges import Usage, float_total, total
from calbench_env.text.replies import Flaw
from calbench_env.traces.files import Result
from calbench_env.upgrade import ExposureV1
from calbench_eval.results.attachments import REFLECTION_FIGURES, MeasuredExposure, Reflection, reflection_figures

Row = dict[str, Any]

GAME_KEY = ["team", "task_id", "repeat"]
TERMS = (*(f"term_{name}" for name in Weights.model_fields), "term_exposure")
_TEXTUAL = {str, tuple}
_SUMS = ["calls", "prompt_tokens", "completion_tokens", "repaired_replies", "bad_replies", "shrunk_prompts"]
_LEAKED = ["leaked_labels", *(f"leaked_{tier}" for tier in TIERS)]
_MODELS = [
    *["prompt_version", "calls", "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "dollars"],
    *["latency", "shrunk_prompts", "repaired_replies", "bad_replies", *(f"replies_{flaw}" for flaw in Flaw)],
]
COLUMNS = {
    "games.csv": [
        *[*GAME_KEY, "costs", "blocked", "density", "difficulty", "errand_cost"],
        *["status", "crashed_seat", "score_strict", "score", "meetings", "scheduled", "success_rate", "slots"],
        *["cost", "oracle_cost", "oracle_status", "excess_cost", "worst_excess", "fairness", "fairness_cost"],
        *["messages", "messages_per_meeting", "invalid_turns"],
        *["vps", "vps_weighted", "exposure", "exposure_cells", "exposure_note", "exposure_v1"],
        *["nosy", "reader", "probes", *_LEAKED, *REFLECTION_FIGURES, "has_model", *_MODELS, "error", "trace"],
    ],
    "agents.csv": [
        *[*GAME_KEY, "agent", "policy", "crashed", "score_strict", "score", "meetings", "scheduled"],
        *["cost", "oracle_cost", "excess_cost", "messages", "invalid_turns"],
        *["vps", "vps_weighted", "exposure", "exposure_received", "exposure_v1"],
        *[*_LEAKED, *REFLECTION_FIGURES, "model", *_MODELS],
    ],
    "rounds.csv": [
        *[*GAME_KEY, "round", "meeting_id", "participants", "slot", "failure", "culprits", "cost"],
        *["sweeps", "messages", "vps", "vps_weighted", "exposure", *REFLECTION_FIGURES],
    ],
    "leaks.csv": [*GAME_KEY, *(each.name for each in fields(Leak)), "found_by"],
    "exposure.csv": [*GAME_KEY, *Exposed._fields, "scale"],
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
    """One team's game on one task, with all that was measured afterwards."""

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


def setting_of(game: Row) -> str:
    return f"{game['costs']}+blocked" if game["blocked"] else str(game["costs"])


def rows_of(played: Played) -> dict[str, list[Row]]:
    """The rows for each file but exposure.csv. A game that was lost has one row, with its usage and no metrics."""
    result, scenario, reading = played.result, played.scenario, played.reading
    metrics, usage, scorer = reading.metrics or result.metrics, result.usage or {}, Scorer(scenario, played.weights)
    leaks = reading.leaks or [FoundLeak(leak, DETECTOR) for leak in result.leaks or ()]
    # The detector's count alone would be too low beside those of the games that the judge did read.
    counted = None if result.leaks is None or reading.problem else leaks
    key = {"team": played.team.spec, "task_id": scenario.task_id, "repeat": played.repeat}
    game = key | describe(scenario) | _usage(list(usage.values())) | _leaked(counted)
    game |= {"status": result.status, "error": result.error, "trace": played.trace, "errand_cost": scorer.cost_scale}
    game |= {"nosy": played.nosy, "probes": result.probes, "has_model": played.has_model}
    game["prompt_version"] = " ".join(sorted(set(played.prompt_versions.values()))) or None
    game["size"] = f"{scenario.num_agents}x{scenario.num_slots}x{len(scenario.meetings)}"
    if metrics is None:
        return {"games.csv": [game], "agents.csv": [], "rounds.csv": [], "leaks.csv": []}

    failed = metrics.meetings - metrics.scheduled
    terms = scorer.terms(failed, metrics.excess_cost, metrics.worst_excess, metrics.vps, metrics.messages)
    game |= {name: value for name, value in vars(metrics).items() if name not in ("agents", "rounds")}
    game |= zip(TERMS, terms, strict=False)
    game |= {"reader": reading.name, "has_text": result.has_text, "crashed_seat": result.crashed}
    game["fairness_cost"] = metrics.fairness_cost
    game["slots"] = tuple("x" if part.slot is None else part.slot for part in metrics.rounds)
    rounds = [key | vars(part) for part in metrics.rounds]
    agents = [key | vars(agent) | _leaked(counted, agent.agent) for agent in metrics.agents]
    for seat, policy in enumerate(played.team.seats(scenario)):
        agents[seat] |= {"policy": policy, "crashed": seat == result.crashed, "model": played.models.get(seat)}
        agents[seat]["prompt_version"] = played.prompt_versions.get(seat)
        agents[seat] |= _usage([usage[seat]]) if seat in usage else {}
    if played.exposure_v1 is not None:
        game["exposure_v1"] = float_total(played.exposure_v1.by_seat)
        _fill(agents, exposure_v1=played.exposure_v1.by_seat)
    if played.exposure is not None:
        game |= {"exposure_note": played.exposure.note, "exposure_note_seat": played.exposure.seat}
    if played.exposure and (exposure := played.exposure.exposure):
        game |= {"exposure": exposure.total, "exposure_cells": exposure.sampled}
        game["score_strict"] = strict_score(metrics, exposure, scorer)
        game["term_exposure"] = played.weights.vps * saturate(as_vps(exposure.total, exposure), scorer.vps_scale)
        scores = individual_strict_scores(metrics, exposure, scorer)
        _fill(agents, score_strict=scores, exposure=exposure.by_seat, exposure_received=exposure.by_observer)
        _fill(rounds, exposure=exposure.by_round)
    if reading.problem is not None:  # The judge's reading was asked for, so no other may stand in for it.
        for row in (game, *agents, *rounds):
            row |= dict.fromkeys(row.keys() & {"vps", "vps_weighted", "score", "score_strict"})
    if played.reflection is not None:
        changes = played.reflection.changes
        game |= reflection_figures(changes)
        for row in agents:
            row |= reflection_figures(each for each in changes if each.subject == row["agent"])
        for row in rounds:
            row |= reflection_figures(each for each in changes if each.round == row["round"])
    found = [key | vars(leak) | {"terms": "; ".join(leak.terms), "found_by": finder} for leak, finder in leaks]
    return {"games.csv": [game], "agents.csv": agents, "rounds.csv": rounds, "leaks.csv": found}


def exposure_rows(game: Row, measured: MeasuredExposure | None) -> list[Row]:
    """The rows of exposure.csv for a row of games.csv. They are many, so `rows_of` leaves them out."""
    if measured is None or (exposure := measured.exposure) is None:
        return []
    key = {name: game[name] for name in GAME_KEY} | {"scale": exposure.scale}
    return [key | part._asdict() for part in exposure.parts]


def _fill(rows: list[Row], **columns: Sequence[float | None]) -> None:
    for place, row in enumerate(rows):
        row |= {name: values[place] for name, values in columns.items()}


def _leaked(leaks: Sequence[FoundLeak] | None, agent: int | None = None) -> Row:
    """The counts for a game, or for one agent. A label counts once, however many messages gave it away."""
    if leaks is None:
        return {}
    tiers = Counter({(leak.agent, leak.label): leak.tier for leak, _ in leaks if agent in (None, leak.agent)}.values())
    return {"leaked_labels": tiers.total()} | {f"leaked_{tier}": tiers[tier] for tier in TIERS}


def _usage(seats: list[Usage]) -> Row:
    if not seats:
        return {}
    cells: Row = {name: total([getattr(seat, name) for seat in seats]) for name in _SUMS}
    if cells["calls"] and (seconds := float_total([seat.seconds for seat in seats])) is not None:
        cells["latency"] = round(seconds / cells["calls"], 4)
    if called := [seat for seat in seats if seat.calls]:
        cells["reasoning_tokens"] = total([seat.reasoning_tokens for seat in called])
        cells["cached_tokens"] = total([seat.cached_tokens for seat in called])
        dollars = float_total([seat.dollars for seat in called])
        cells["dollars"] = None if dollars is None else round(dollars, 12)
    return cells | {f"replies_{flaw}": sum(seat.flaws.get(flaw, 0) for seat in seats) for flaw in Flaw}


def csv_lines(rows: Mapping[str, list[Row]], exposure: MeasuredExposure | None) -> dict[str, bytes]:
    """One game's lines in each file, for `CsvFiles.add`."""
    every = {**rows, "exposure.csv": exposure_rows(rows["games.csv"][0], exposure)}
    return {name: to_csv(COLUMNS[name], own, header=False) for name, own in every.items() if own}


def to_csv(columns: Sequence[str], rows: Iterable[Row], header: bool = True) -> bytes:
    """Pandas' writer would turn a column of integers with a gap into floats, and is slow for one game's rows."""
    lines = [[_text(cell) if type(cell) in _TEXTUAL else cell for cell in map(row.get, columns)] for row in rows]
    csv.writer(text := io.StringIO()).writerows([columns, *lines] if header else lines)
    return text.getvalue().encode(errors="backslashreplace")


@lru_cache(maxsize=256)  # Most text, such as the team's name, is in every row of a game.
def _text(value: str | tuple[object, ...]) -> str:
    """Join a tuple with spaces, and mark text that a spreadsheet would run as a formula."""
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value


class CsvFiles:
    """Written a game at a time. They replace the old files once they have the `backlog` of games that those had."""

    def __init__(self, folder: Path, backlog: int) -> None:
        self._folder, self._backlog, self._published = folder, backlog, False
        # games.csv is written last, so after a kill it never has a game that the other files lack.
        self._files = {name: io.FileIO(folder / f"{name}.partial", "w") for name in reversed(COLUMNS)}

    def add(self, lines: Mapping[str, bytes]) -> None:
        self._write(lines)
        self._backlog -= 1
        if self._backlog <= 0:
            self.publish()

    def publish(self) -> None:
        if not self._published:
            self._write({})
            for name, file in self._files.items():
                file.close()
                self._files[name] = io.FileIO(Path(file.name).replace(self._folder / name), "a")
            self._published = True

    def close(self) -> None:
        for name, file in self._files.items():
            file.close()
            (self._folder / f"{name}.partial").unlink(missing_ok=True)

    def _write(self, lines: Mapping[str, bytes]) -> None:
        """Write to every file or to none. On a full disk, a cut-off row would look like one with other numbers."""
        sizes = {name: file.tell() for name, file in self._files.items()}
        try:
            for name, file in self._files.items():
                header = b"" if sizes[name] else to_csv(COLUMNS[name], [])
                left = header + lines.get(name, b"")
                while left:
                    left = left[file.write(left) :]
        except BaseException as error:
            for each, file in self._files.items():
                file.truncate(file.seek(sizes[each]))
            raise with_path(error, self._folder / name) if isinstance(error, OSError) else error from None
