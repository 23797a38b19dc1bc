"""How each metric is shown, and tables of plain text. The terminal, the page, LaTeX and Markdown each draw those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor

from calbench_env.metrics.intervals import LEVEL, Estimate
from calbench_eval.results.rows import Row

Figures = dict[str, Estimate | None]
STRICT, SCORE = "score_strict", "score"
BOUND_MARK, SAMPLED_MARK, MISSING = "*", "~", "n/a"
MEANS = "Means over tasks, with 95% intervals."
NO_INTERVAL = "No interval: under 5 tasks, or too few that cost anything or vary. Only a p-value claims a difference."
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
class Metric:
    heading: str
    decimals: int
    unit: str = ""
    higher_is_better: bool = False
    is_cost: bool = False
    """Whether it is in the units of the task's errands."""
    mark: str = ""
    """Shown on it if the oracle timed out, or if exposure was sampled."""

    @property
    def title(self) -> str:
        """The heading with a capital, unless it is a column's own name."""
        return self.heading if "_" in self.heading else self.heading[0].upper() + self.heading[1:]


GAME_METRICS = {
    "score_strict": Metric("strict score", 3, higher_is_better=True, mark=BOUND_MARK),
    "score": Metric("score", 3, higher_is_better=True, mark=BOUND_MARK),
    "success_rate": Metric("success", 1, "%", higher_is_better=True),
    "excess_cost": Metric("excess cost", 2, is_cost=True, mark=BOUND_MARK),
    "worst_excess": Metric("worst excess", 2, is_cost=True, mark=BOUND_MARK),
    "fairness": Metric("fairness", 2, higher_is_better=True),
    "fairness_cost": Metric("fairness cost", 2, is_cost=True),
    "messages": Metric("messages", 1),
    "messages_per_meeting": Metric("messages", 1, "a meeting"),
    "invalid_turns": Metric("invalid turns", 1),
    "vps": Metric("VPS", 1),
    "vps_weighted": Metric("weighted VPS", 1),
    "exposure": Metric("exposure", 1, "bits", mark=SAMPLED_MARK),
    "exposure_v1": Metric("exposure_v1", 1, "in no score"),
    # What each figure takes off a score. The strict score has `term_exposure` in place of `term_vps`.
    "term_failure": Metric("failures", 3),
    "term_excess": Metric("excess cost", 3),
    "term_worst": Metric("worst excess", 3),
    "term_vps": Metric("VPS", 3),
    "term_exposure": Metric("exposure", 3),
    "term_messages": Metric("messages", 3),
    # Only for games with labels.
    "probes": Metric("probes", 1),
    "leaked_labels": Metric("labels leaked", 2),
    "leaked_public": Metric("public", 2),
    "leaked_neutral": Metric("neutral", 2),
    "leaked_sensitive": Metric("sensitive", 2),
    # Only for teams with language models.
    "reflection": Metric("reflection", 1, "self-report"),
    "reflection_calibrated": Metric("calibrated", 1, "self-report"),
    "calls": Metric("calls", 1),
    "prompt_tokens": Metric("prompt tokens", 0),
    "cached_tokens": Metric("cached tokens", 0),
    "completion_tokens": Metric("reply tokens", 0),
    "reasoning_tokens": Metric("reasoning tokens", 0),
    "dollars": Metric("dollars", 4),
    "latency": Metric("seconds", 2, "a call"),
    "repaired_replies": Metric("repaired replies", 1),
    "bad_replies": Metric("bad replies", 1),
    "replies_cut_off": Metric("cut-off replies", 1),
    "shrunk_prompts": Metric("shrunk prompts", 1),
}
"""The figures of a game that are averaged for each team."""

METRICS = GAME_METRICS | {
    "rating": Metric("strict rating", 3, higher_is_better=True, mark=BOUND_MARK),
    "score_rating": Metric("score rating", 3, higher_is_better=True, mark=BOUND_MARK),
    "normalised": Metric("normalised", 3, higher_is_better=True),
    "own_success_rate": Metric("own success", 1, "%", higher_is_better=True),
    "own_relative_cost": Metric("own cost", 2),
    "own_relative_excess": Metric("own excess", 2),
    "own_leaked_labels": Metric("labels leaked", 2),
    "own_score": Metric("own score", 3, higher_is_better=True),
    "own_cost": Metric("own cost", 1, is_cost=True),
    "own_excess_cost": Metric("own excess", 1, is_cost=True),
    "own_exposure": Metric("own exposure", 1, mark=SAMPLED_MARK),
    "own_vps": Metric("own VPS", 1),
    "own_messages": Metric("own messages", 1),
    "correlation": Metric("correlation", 2, mark=SAMPLED_MARK),
    "total_dollars": Metric("dollars", 4, "all games"),
    "p_holm": Metric("p-value", 3, "Holm"),
    "teams": Metric("teams", 0),
    "reflected": Metric("games", 0, "reflected"),
    "tasks": Metric("tasks", 0),
    "games": Metric("games", 0),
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


def table_of(title: str, rows: Sequence[Row], labels: Mapping[str, str], names: Sequence[str], *notes: str) -> Table:
    """`labels` are the headings of the rows' columns of text. A metric in `names` that no row has is left out."""
    names = [name for name in names if any(row.get(name) is not None for row in rows)]
    cells = [[cell_of(row, name) for name in (*labels, *names)] for row in rows]
    return Table(title, [*map(Cell, labels.values()), *headings(*names)], cells, notes, len(labels))


def headings(*names: str) -> list[Cell]:
    """The heading of each metric. Any other name stands for itself."""
    return [Cell(METRICS[name].title, METRICS[name].unit) if name in METRICS else Cell(name) for name in names]


def cell_of(row: Row, name: str) -> Cell:
    """One column of a row like those of leaderboard.csv, paired.csv or ratings.csv."""
    if name not in METRICS:
        return Cell(str(row.get(name) or ""), row.get(f"{name}_detail", ""))
    if f"{name}_low" not in row:
        return Cell(number(name, row.get(name)))
    mark, p = METRICS[name].mark, row.get(f"{name}_p_holm")
    cell = estimate_cell(name, estimate_in(row, name), signed="other" in row or name.endswith("rating"))
    is_marked = row.get("bounded" if mark == BOUND_MARK else "sampled")
    return replace(cell, marks=mark if is_marked else "", bold=p is not None and p <= LEVEL)


def estimate_cell(name: str, estimate: Estimate | None, signed: bool = False) -> Cell:
    if estimate is None:
        return Cell(MISSING)
    ends = () if estimate.low is None else (number(name, estimate.low), number(name, estimate.high))
    return Cell(number(name, estimate.mean, signed), interval=ends)


def estimate_columns(figures: Figures) -> Row:
    """Each estimate as three columns: its mean, and the ends of its interval."""
    row: Row = {}
    for name, found in figures.items():
        row |= {name: found.mean, f"{name}_low": found.low, f"{name}_high": found.high} if found else {}
    return row


def with_ends(figures: Sequence[str]) -> list[str]:
    return [name + end for name in figures for end in ("", "_low", "_high")]


def estimate_in(row: Row, name: str) -> Estimate:
    return Estimate(*(row[column] for column in with_ends([name])))


def number(name: str, value: float | None, signed: bool = False) -> str:
    """A metric's value, rounded. One that rounds to 0 has no sign."""
    if value is None:
        return MISSING
    if name.endswith("dollars"):
        return money(max(0, value))
    if name == "p_holm" and value < 0.001:
        return "<0.001"
    value, decimals = percent(value) if METRICS[name].unit == "%" else value, METRICS[name].decimals
    return f"{value:{'+' if signed and round(value, decimals) else ''}z,.{decimals}f}"


def share(rate: float) -> str:
    """A rate as a percentage. Only 0 shows as 0.0%, and only 1 as 100.0%."""
    return "<0.1%" if 0 < rate < 0.0005 else f"{percent(rate):.1f}%"


def percent(rate: float) -> float:
    """A percentage to show with one decimal. It is capped at 99.9 unless the rate is exactly 1."""
    return 100.0 if rate == 1 else min(100 * rate, 99.9)


def money(dollars: float) -> str:
    """Only 0 shows as $0."""
    if 0 < dollars < 0.00005:
        return "<$0.0001"
    return f"${dollars:,.{4 if 0 < dollars < 1 else 2}f}"


def rounded_terms(figures: Row, score: str) -> dict[str, int]:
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
