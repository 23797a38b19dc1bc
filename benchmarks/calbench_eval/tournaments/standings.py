"""A tournament's results, as files and as tables. A run and its report share this, so they agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from calbench_env.io.files import write_atomically
from calbench_eval.results.csv_files import csv_file
from calbench_eval.results.frames import Frames
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import BOUND_MARK, SAMPLED_MARK, SCORE, SCORE_NOTES, STRICT
from calbench_eval.results.rows import Row
from calbench_eval.results.summary import estimate_columns, setting_title, with_ends
from calbench_eval.results.tables import MEANS, Cell, Table, estimate_cell, headings
from calbench_eval.tournaments.crossplay import CROSSPLAY_FIGURES, CrossPlay, SeatingResults, crossplay
from calbench_eval.tournaments.design import Design
from calbench_eval.tournaments.ratings import RATING_FIGURES, RATING_OF, Rating, fitted_seatings, ratings

_COUNTS = ("tasks", "games", "errored", "bounded")
STANDINGS_FILES = {
    "crossplay.csv": [
        *["setting", "focal", "partners", *with_ends(CROSSPLAY_FIGURES)],
        *[*_COUNTS, "focal_crashed", "partners_crashed"],
    ],
    "ratings.csv": [
        *["setting", "policy", "rank", "ranked_by", *with_ends(RATING_FIGURES)],
        *[*_COUNTS, "crashed", "has_model", "why_unranked"],
    ],
}
"""Each file's columns."""
_RATING_NOTES = {
    STRICT: "A strict rating is what a seat adds to its team's strict score, against the mean of the ranked programs, "
    "in the mixed seatings that have exposure.",
    SCORE: "A score rating is what a seat adds to its team's score, against the mean of all the policies.",
}
_TIES = "Policies share a rank if their ratings' intervals overlap, or are missing."


@dataclass(frozen=True)
class PolicyBlock:
    """Policies that are compared on one score, on one kind of task. Each table has no rows if it was not played."""

    setting: str
    ranked_by: str
    order: list[str]
    """From the best rating to the worst, and then those that have none."""
    cells: dict[tuple[str, str], CrossPlay]
    """Cross-play, by the focal policy and that of its partners."""
    crossplay: Table
    ratings: Table


@dataclass(frozen=True)
class Standings:
    design: Design
    crossplay: list[CrossPlay]
    ratings: list[Rating]
    blocks: list[PolicyBlock]

    def rows(self, file: str) -> list[Row]:
        entries = self.crossplay if file == "crossplay.csv" else self.ratings
        return [vars(entry) | estimate_columns(entry.figures) for entry in entries]

    def save(self, folder: Path) -> None:
        for file, columns in STANDINGS_FILES.items():
            write_atomically(folder / file, [csv_file(columns, self.rows(file))])


def standings_of(design: Design, frames: Frames) -> Standings:
    """Tasks with uniform costs and with varied ones are never averaged together."""
    found = Standings(design, [], [], [])
    for key, games in frames.games.groupby("setting", observed=True):
        setting, results = str(key), SeatingResults(design, games, frames.agents)
        cells = [crossplay(setting, results, *pair) for pair in design.pairs]
        rated = ratings(setting, results) if design.mixed else []
        found.crossplay.extend(cells)
        found.ratings.extend(rated)
        # Programs have a block on the strict score. Models have one on the score, which shows the programs too.
        if results.measures_exposure:
            found.blocks.append(_block(setting, STRICT, results, cells, rated))
        if results.with_model or not results.measures_exposure:
            found.blocks.append(_block(setting, SCORE, results, cells, rated))
    return found


def _block(
    setting: str, score: str, results: SeatingResults, cells: Sequence[CrossPlay], rated: Sequence[Rating]
) -> PolicyBlock:
    design, rating = results.design, RATING_OF[score]
    for_models = score == SCORE and results.measures_exposure
    unranked = results.without_exposure | {each.policy: each.why_unranked for each in rated if each.why_unranked}
    means = {each.policy: found.mean for each in rated if (found := each.figures[rating])}
    shown = [policy for policy in design.policies if score == SCORE or policy not in results.with_model]
    order = sorted(shown, key=lambda policy: (-means.get(policy, -inf), policy in unranked))
    notes = [
        f"{policy} has no {'rank' if rated else 'exposure'}: {unranked[policy]}."
        for policy in order
        if policy in unranked and (policy in results.with_model or not for_models)
    ]
    notes += _notes(score, results)

    def cell(entry: CrossPlay | Rating, name: str) -> Cell:
        mark = BOUND_MARK if entry.bounded and name in (score, rating) else ""
        mark = SAMPLED_MARK if name == "own_exposure" and results.sampled else mark
        return estimate_cell(name, entry.figures[name], mark, signed=name == rating)

    where, name = setting_title(setting), METRICS[score].heading
    matrix = {(each.focal, each.partners): each for each in cells if {each.focal, each.partners} <= set(order)}
    rows = [[Cell(focal), *(cell(matrix[focal, partners], score) for partners in order)] for focal in order if matrix]
    title = f"{where}: the team's {name} in cross-play"
    pairs = Table(title, [Cell("Focal, among"), *map(Cell, order)], rows, notes)

    names = [rating, "own_cost", "own_excess_cost", "own_exposure" if score == STRICT else "own_vps", "own_messages"]
    rows = [
        [
            Cell(str(each.rank) if each.ranked_by == score else "-"),
            Cell(each.policy, f"{each.crashed:,} crashed" if each.crashed else ""),
            *(cell(each, name) for name in names),
            Cell(f"{each.games:,}"),
        ]
        for policy in order
        for each in rated
        if each.policy == policy
    ]
    who = "policies with a model, " if for_models else ""
    title = f"{where}: {len(design.mixed):,} mixed seatings, {who}ranked by {name}"
    ranking = Table(title, headings("Rank", "Policy", *names, "games"), rows, [_RATING_NOTES[score], _TIES, *notes], 2)
    return PolicyBlock(setting, score, order, matrix, pairs, ranking)


def _notes(score: str, results: SeatingResults) -> Iterator[str]:
    design = results.design
    seatings = [seating for own in design.groups().values() for seating in own]
    yield from (MEANS, SCORE_NOTES[score])
    if score == SCORE and results.measures_exposure:
        yield "A policy with a model has no exposure. Programs are shown beside it with no rank."
    if score == STRICT and results.gaps:
        yield f"{len(results.gaps)} seating(s) have no exposure, such as {': '.join(min(results.gaps.items()))}."
    if not results.are_balanced(seatings):
        yield "The tournament is unfinished, so the policies have not had the same seats and tasks."
    if lost := results.counts(seatings)[1]:
        yield f"{lost:,} game(s) were lost, through no fault of a policy."
    if left_out := results.left_out:
        yield f"{left_out:,} task(s) are left out for all, since some of their games are missing."
    if crashes := [f"{name} in {count:,}" for name in design.policies if (count := results.crashes(name, seatings))]:
        yield f"Crashed or ran out of time, which fails a game's other meetings: {', '.join(crashes)} game(s)."
    if not set(design.mixed).issuperset(fitted_seatings(results, score)):
        yield "Few of the mixed seatings can be used, so the ratings are fitted to cross-play's games too."
