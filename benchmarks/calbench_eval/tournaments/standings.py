"""A tournament's results, as files and as tables. A run and its report share this, so they agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from calbench_env.io.files import write_atomically
from calbench_eval.results import tables
from calbench_eval.results.ranking import MODELS_NOTE, SCORE_NOTES
from calbench_eval.results.rows import Row, to_csv
from calbench_eval.results.summary import Frames, setting_title
from calbench_eval.results.tables import SCORE, STRICT, Cell, Table, with_ends
from calbench_eval.tournaments.crossplay import CROSSPLAY_FIGURES, CrossPlay, SeatingResults, crossplay
from calbench_eval.tournaments.design import Design
from calbench_eval.tournaments.ratings import RATING_FIGURES, RATING_OF, Rating, ratings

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

    name: str
    setting: str
    ranked_by: str
    order: list[str]
    """From the best rating to the worst, and then those that have none."""
    cells: dict[tuple[str, str], Row]
    """The rows of crossplay.csv, by the focal policy and that of its partners."""
    crossplay: Table
    ratings: Table


@dataclass(frozen=True)
class Standings:
    design: Design
    crossplay: list[CrossPlay]
    ratings: list[Rating]
    blocks: list[PolicyBlock]

    def rows(self, file: str) -> list[Row]:
        return _rows(self.crossplay if file == "crossplay.csv" else self.ratings)

    def save(self, folder: Path) -> None:
        for file, columns in STANDINGS_FILES.items():
            write_atomically(folder / file, [to_csv(columns, self.rows(file))])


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
            found.blocks.append(_block(setting, STRICT, results, _rows(cells), _rows(rated)))
        if results.with_model or not results.measures_exposure:
            found.blocks.append(_block(setting, SCORE, results, _rows(cells), _rows(rated)))
    return found


def _rows(entries: Sequence[CrossPlay | Rating]) -> list[Row]:
    return [vars(entry) | tables.estimate_columns(entry.figures) for entry in entries]


def _block(setting: str, score: str, results: SeatingResults, cells: list[Row], rated: list[Row]) -> PolicyBlock:
    design, rating, by_policy = results.design, RATING_OF[score], {row["policy"]: row for row in rated}
    for_models = score == SCORE and results.measures_exposure
    unranked = results.without_exposure | {row["policy"]: row["why_unranked"] for row in rated if not row["rank"]}
    shown = [policy for policy in design.policies if score == SCORE or policy not in results.with_model]
    order = sorted(shown, key=lambda policy: (-by_policy.get(policy, {}).get(rating, -inf), policy in unranked))
    own = [policy for policy in order if policy in unranked and (policy in results.with_model or not for_models)]
    notes = [f"{policy} has no {'rank' if rated else 'exposure'}: {unranked[policy]}." for policy in own]
    notes += [tables.MEANS, SCORE_NOTES[score], *([MODELS_NOTE] if for_models else [])]
    if not results.is_finished:
        notes.append("The tournament is unfinished, so only the tasks that all its seatings finished count.")

    where, name = setting_title(setting), tables.METRICS[score].heading
    matrix = {(row["focal"], row["partners"]): row for row in cells if {row["focal"], row["partners"]} <= set(order)}
    grid = [[Cell(one), *(tables.cell_of(matrix[one, rest], score) for rest in order)] for one in order if matrix]
    pairs = Table(f"{where}: the team's {name} in cross-play", [Cell("Focal, among"), *map(Cell, order)], grid, notes)

    rows = [by_policy[policy] | {"sampled": results.sampled} for policy in order if rated]
    for row in rows:
        row["rank"] = row["rank"] if row["ranked_by"] == score else "-"
        row["policy_detail"] = f"{row['crashed']:,} crashed" if row["crashed"] else ""
    leakage, who = "own_exposure" if score == STRICT else "own_vps", "policies with a model, " if for_models else ""
    names = [rating, "own_cost", "own_excess_cost", leakage, "own_messages", "games"]
    title = f"{where}: {len(design.mixed):,} mixed seatings, {who}ranked by {name}"
    labels, notes = {"rank": "Rank", "policy": "Policy"}, [_RATING_NOTES[score], _TIES, *notes]
    table = tables.table_of(title, rows, labels, names, *notes)
    return PolicyBlock(f"{setting}-models" if for_models else setting, setting, score, order, matrix, pairs, table)
