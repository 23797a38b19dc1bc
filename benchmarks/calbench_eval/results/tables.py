"""Tables of rounded figures, as plain text. The terminal, the page, LaTeX and Markdown each escape and draw them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from math import floor
from typing import Any, Self

from calbench_env.metrics.intervals import Estimate
from calbench_eval.results.formatting import money, percent
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import BOUND_MARK, SAMPLED_MARK, SCORE, STRICT
from calbench_eval.results.summary import Summary

MISSING = "n/a"
MEANS = "Means over tasks, with 95% intervals."
NO_INTERVAL = "No interval: too few tasks, or too few that cost anything or differ. No difference is claimed there."
TERMS_OF = {
    STRICT: ("term_failure", "term_excess", "term_worst", "term_exposure", "term_messages"),
    SCORE: ("term_failure", "term_excess", "term_worst", "term_vps", "term_messages"),
}
_MARKS = {
    SAMPLED_MARK: "Estimated from a sample of cells. The intervals include that noise.",
    BOUND_MARK: "The oracle ran out of time in some games, so excess cost is an upper bound and the scores are lower "
    "bounds. Raise --oracle-seconds.",
}


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """Shown small, such as a heading's unit."""
    interval: tuple[str, ...] | None = None
    """The two ends of an estimate's interval. Empty if it has none, and None if the cell is no estimate."""
    marks: str = ""
    bold: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns, from the left, hold names and not numbers."""

    @property
    def legend(self) -> list[str]:
        """What its marks and missing intervals mean."""
        cells = [cell for row in self.rows for cell in row]
        marks = [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if any(mark in cell.marks for cell in cells)]
        return [*marks, NO_INTERVAL] if any(cell.interval == () for cell in cells) else marks

    def trimmed(self) -> Self:
        """Without the figures that no row has."""
        kept = [any(row[column].text != MISSING for row in self.rows) for column in range(len(self.headings))]
        kept[: self.text_columns] = [True] * self.text_columns
        headings, *rows = (list(compress(row, kept)) for row in (self.headings, *self.rows))
        return replace(self, headings=headings, rows=rows)


def headings(*names: str) -> list[Cell]:
    """The heading of each metric. Any other name stands for itself."""
    return [Cell(METRICS[name].title, METRICS[name].unit) if name in METRICS else Cell(name) for name in names]


def number(name: str, value: float | None, signed: bool = False) -> str:
    """A metric's value, rounded. One that rounds to 0 has no sign."""
    if value is None:
        return MISSING
    if name.endswith("dollars"):
        return money(max(0, value))
    value, decimals = percent(value) if METRICS[name].unit == "%" else value, METRICS[name].decimals
    return f"{value:{'+' if signed and round(value, decimals) else ''}z,.{decimals}f}"


def estimate_cell(name: str, estimate: Estimate | None, marks: str = "", signed: bool = False) -> Cell:
    if estimate is None:
        return Cell(MISSING)
    ends = () if estimate.low is None else (number(name, estimate.low), number(name, estimate.high))
    return Cell(number(name, estimate.mean, signed), interval=ends, marks=marks)


def summary_cell(team: Summary, name: str) -> Cell:
    """One of a summary's figures, or one of its counts."""
    if name not in team.figures:
        return Cell(number(name, getattr(team, name)))
    mark = BOUND_MARK if team.bounded and name in (STRICT, SCORE, "excess_cost", "worst_excess") else ""
    return estimate_cell(name, team.figures[name], SAMPLED_MARK if team.sampled and name == "exposure" else mark)


def team_table(title: str, teams: Iterable[Summary], names: Sequence[str], *notes: str) -> Table:
    rows = [[Cell(team.team), *(summary_cell(team, name) for name in names)] for team in teams]
    return Table(title, headings("Team", *names), rows, [MEANS, *notes])


def rounded_terms(figures: Mapping[str, Any], score: str) -> dict[str, int]:
    """What each term takes off a score, in thousandths, by its name in words. Empty if there is no such score.

    The terms with the largest remainders are rounded up, until they add up to the score as it is shown.
    """
    if figures.get(score) is None:
        return {}
    exact = {METRICS[term].heading: 1000 * figures[term] for term in TERMS_OF[score]}
    terms = {name: floor(value) for name, value in exact.items()}
    missing = round(-1000 * round(figures[score], 3)) - sum(terms.values())
    for name in sorted(terms, key=lambda name: terms[name] - exact[name])[:missing]:
        terms[name] += 1
    return terms


def terms_of(summary: Summary, score: str) -> dict[str, int]:
    return rounded_terms({name: estimate and estimate.mean for name, estimate in summary.figures.items()}, score)
