"""A benchmark's scorecard, from its folder alone, and the tables that show it beside the built-in policies' rows."""

import json
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import TypeAdapter

from calbench_agents.outside import is_outside
from calbench_env.io.files import digest
from calbench_env.metrics.intervals import Estimate, mean_of, rate_of, ratio_of
from calbench_eval.benchmarking.design import (
    CELLS,
    FLOOR,
    SELF,
    SETTINGS,
    TRACKS,
    Design,
    Trial,
    read_design,
    trials_of,
)
from calbench_eval.results import tables
from calbench_eval.results.attachments import EXPOSURE, load_mediator
from calbench_eval.results.folder import Manifest, MismatchError, check_trace
from calbench_eval.results.ranking import SCORE_NOTES
from calbench_eval.results.rows import Played, Row, rows_of
from calbench_eval.results.tables import SCORE, STRICT, Cell, Table, estimate_cell, with_ends
from calbench_eval.run.measuring import mediator_row

FILE, SHIPPED = "scorecard.csv", Path(__file__).with_name("shipped.json")
OWN = ("own_success_rate", "own_relative_cost", "own_relative_excess", "own_exposure", "own_vps", "own_leaked_labels")
COLUMNS = [
    *["track", *with_ends(["normalised"]), "scored_on", "team_score", "floor", "ceiling", *with_ends(OWN)],
    *["tasks", "lost", "crashed", "note", *(name for name in Design.model_fields if name != "scored_on")],
    *["seed", "traces_sha256"],
]
_SCALES = {
    STRICT: "0 is silent in the agent's place, and 1 is the oracle's cost with the mediator's exposure.",
    SCORE: "0 is silent in the agent's place, and 1 is the oracle's cost with nothing said.",
}
_UNPLAYED = "not played, since it needs a client for each seat (calbench serve --http)"
_OWN_NOTE = "Own figures are those of the agent's seat. Costs are in mean errands, and a free rider's are low."


@dataclass(frozen=True)
class TrackScore:
    """A row of the scorecard."""

    track: str
    figures: dict[str, Estimate]
    """`normalised` and the figures of the agent's own seat, such as `own_success_rate`, where it has them."""
    team_score: float | None
    """`normalised` is (team_score - floor) / (ceiling - floor). All three are means over the same tasks."""
    floor: float | None
    ceiling: float | None
    tasks: int
    """The tasks behind the figures."""
    lost: int
    """The tasks that are left out, since a game is missing or did not end."""
    crashed: int
    """The games in which a policy crashed or ran out of time. Their remaining meetings count as failed."""
    note: str | None
    """Why the row is unfinished, or has no `normalised`."""
    traces_sha256: str
    """Ties a published row to the traces that it came from."""


@dataclass(frozen=True)
class Scorecard:
    design: Design
    """The `agent`, `preset`, `version`, `populations`, `scored_on` and `seed_given`."""
    seed: str
    """In hexadecimal, since spreadsheets and many readers of JSON would round so large a number."""
    tracks: list[TrackScore]

    def rows(self) -> list[Row]:
        """As in scorecard.csv."""
        shared = self.design.model_dump() | {"seed": self.seed}
        return [vars(each) | tables.estimate_columns(dict(each.figures)) | shared for each in self.tracks]


def scorecard_of(folder: Path, scored_on: str | None = None) -> Scorecard:
    """No policy is run. With `scored_on`, a program is scored as a model is."""
    manifest, design = read_design(folder)
    design = design.model_copy(update={"scored_on": scored_on or design.scored_on})
    trials = trials_of(design.preset, manifest["seed"])
    tracks = [_track(folder, manifest, design, track, trials) for track in TRACKS]
    return Scorecard(design, hex(manifest["seed"]), tracks)


def _track(folder: Path, manifest: Manifest, design: Design, track: str, every: list[Trial]) -> TrackScore:
    score, trials = design.scored_on, [each for each in every if each.track == track]
    if is_unplayed(folder, design, trials):
        return TrackScore(track, {}, None, None, None, 0, 0, 0, _UNPLAYED, "")
    load = partial(game_row, folder, manifest)
    played = [(each, load(each, design.agent), load(each, FLOOR)) for each in trials]
    done = [each for each in played if all(score in row or row.get("exposure_note") for row in each[1:])]
    figures, lost = _own_figures([ours for _, ours, _ in done]), len(trials) - len(done)
    note = f"unfinished: {lost} of {len(trials)} tasks have no score" if lost else None
    team_score = floor = ceiling = None
    # A mean over only the games that can be replayed would let a policy choose which ones count.
    if reasons := [row["exposure_note"] for _, *rows in done for row in rows if score not in row]:
        note = f"no exposure: {reasons[0]}"
    elif done:
        tops = [_ceiling(folder, manifest["seed"], trial) if score == STRICT else 0.0 for trial, *_ in done]
        scores, floors = np.array([[row[score] for row in rows] for _, *rows in done]).T
        team_score, floor, ceiling = fmean(scores), fmean(floors), fmean(tops)
        if ceiling > floor:
            figures["normalised"] = ratio_of(scores - floors, tops - floors, [trial.kind for trial, *_ in done])
    traces = digest(row.get("sha256", "").encode() for _, *rows in played for row in rows)
    crashed = sum(ours["status"] == "crashed" for _, ours, _ in done)
    return TrackScore(track, figures, team_score, floor, ceiling, len(done), lost, crashed, note, traces)


def is_unplayed(folder: Path, design: Design, trials: list[Trial]) -> bool:
    """An outside agent may leave out the whole of the track `self`, since one client cannot keep five secrets."""
    begun = (trial.track != SELF or (folder / trial.trace(design.agent)).exists() for trial in trials)
    return is_outside(design.agent) and not any(begun)


def game_row(folder: Path, manifest: Manifest, trial: Trial, policy: str) -> Row:
    """A game's row of games.csv, with the figures of the policy's own seats. Empty if it has no sound, ended game."""
    try:
        result = check_trace(manifest, folder, path := trial.trace(policy), trial.task).result
    except MismatchError:
        return {}
    if result.metrics is None:
        return {}
    exposure = EXPOSURE.load(folder, path)
    rows = rows_of(Played(trial.team(policy), trial.task, result, SETTINGS.weights, exposure=exposure))
    game: Row = rows["games.csv"][0] | {"sha256": digest([(folder / path).read_bytes()])}
    seats = [row for row in rows["agents.csv"] if trial.seat in (None, row["agent"])]

    def mean(name: str) -> float:
        return fmean(seat[name] for seat in seats)

    game |= {f"own_{name}": mean(name) for name in ("exposure", "vps", "leaked_labels") if name in seats[0]}
    game["own_success_rate"] = mean("scheduled") / mean("meetings")
    game["own_relative_cost"] = mean("cost") / game["errand_cost"]
    game["own_relative_excess"] = mean("excess_cost") / game["errand_cost"]
    return game


def _own_figures(rows: list[Row]) -> dict[str, Estimate]:
    grids = {name: np.array([[row[name] for row in rows]]) for name in OWN if rows and all(name in row for row in rows)}
    figures = {name: rate_of(grid) if name == "own_success_rate" else mean_of(grid) for name, grid in grids.items()}
    for name, found in figures.items():
        if name != "own_relative_excess" and found.low is not None:
            figures[name] = Estimate(found.mean, max(0.0, found.low), found.high)
    return figures


def _ceiling(folder: Path, seed: int, trial: Trial) -> float:
    """With every meeting at the oracle's cost and no message, the score loses only the mediator's exposure."""
    row = load_mediator(folder, trial.task.task_id) or mediator_row(trial.task, SETTINGS, CELLS, seed)
    return -float(row["term_exposure"])


def shipped_scorecards() -> list[Scorecard]:
    """Those of the built-in policies, on each of the two scores. benchmarks/quality/scorecards.py writes them."""
    return TypeAdapter(list[Scorecard]).validate_python(json.loads(SHIPPED.read_bytes())["scorecards"])


def scorecard_tables(card: Scorecard) -> dict[str, Table]:
    """The scorecard, and its `normalised` among the shipped rows that compare with it."""
    design, score = card.design, card.design.scored_on
    origin = "was given, so these tasks may have been seen before" if design.seed_given else "was drawn for this run"
    notes = [f"{each.track}: {each.note}." for each in card.tracks if each.note]
    notes += [f"Normalised {tables.METRICS[score].heading}: {_SCALES[score]}", SCORE_NOTES[score], tables.MEANS]
    about = f"Benchmark {design.version}, populations {design.populations}. The seed, {card.seed}, {origin}."
    rows = [row | {"track_detail": f"{row['crashed']} crashed" if row["crashed"] else ""} for row in card.rows()]
    title, names = f"Scorecard of {design.agent}, {design.preset} preset", ["normalised", *OWN, "tasks"]
    own = tables.table_of(title, rows, {"track": "Track"}, names, *notes, _OWN_NOTE, about)

    def line(name: str, shown: Scorecard) -> list[Cell]:
        return [Cell(name), *(estimate_cell("normalised", each.figures.get("normalised")) for each in shown.tracks)]

    terms = attrgetter("design.version", "design.populations", "design.scored_on")
    shipped = [each for each in shipped_scorecards() if terms(each) == terms(card)]
    lines = [line(f"{design.agent} (this run)", card), *(line(each.design.agent, each) for each in shipped)]
    notes = [f"The built-in policies played the standard preset, with the seed {each.seed}." for each in shipped[:1]]
    beside = Table("Beside the built-in policies", tables.headings("Agent", *TRACKS), lines, notes)
    return {"scorecard": own, "scorecard-beside": beside}
