"""The report's tables as a paper would show them: which columns, how rounded, and with what notes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from calbench_env.metrics.intervals import Estimate
from calbench_eval.analysis.behaviour_rates import Rate
from calbench_eval.analysis.correlations import correlation_notes
from calbench_eval.analysis.leaderboards import Leaderboard, PairedDifference, TaskGroup, slice_value
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.descriptions import BEHAVIOURS, CAUSES
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.reporting.table_formats import MISSING, Cell, PaperTable, estimate_cell, number, two_lines
from calbench_eval.results.formatting import money, percent, share
from calbench_eval.results.ranking import (
    BOUND_MARK,
    SAMPLED_MARK,
    SCORE,
    SCORE_NAMES,
    STRICT,
    Entry,
    marks_of,
    ranking_notes,
)
from calbench_eval.results.summary import Summary

_Rows = list[list[str | Cell]]
_Rates = Mapping[str, Mapping[Behaviour, Rate]]


class _Column(NamedTuple):
    figure: str
    heading: Cell
    places: int


_RESULTS = (
    _Column(STRICT, Cell("Score", "strict"), 3),
    _Column("score", Cell("Score"), 3),
    _Column("success_rate", Cell("Success", "%"), 1),
    _Column("excess_cost", Cell("Excess", "cost"), 2),
    _Column("exposure", Cell("Exposure", "bits"), 1),
    _Column("exposure_v1", Cell("exposure_v1", "in no score"), 1),
    _Column("vps", Cell("VPS"), 1),
    _Column("messages", Cell("Messages"), 1),
    _Column("fairness", Cell("Fairness"), 2),
)
_MODELS = (
    _Column("calls", Cell("Calls"), 1),
    _Column("prompt_tokens", Cell("Prompt", "tokens"), 0),
    _Column("cached_tokens", Cell("Cached", "of those"), 0),
    _Column("completion_tokens", Cell("Reply", "tokens"), 0),
    _Column("reasoning_tokens", Cell("Reasoning", "of those"), 0),
    _Column("dollars", Cell("Dollars"), 4),
)
_REFLECTION = (_Column("reflection", Cell("Reflection"), 1), _Column("reflection_calibrated", Cell("Calibrated"), 1))
_MEANS = "Means over tasks, with 95% intervals."
_MARKS = {
    SAMPLED_MARK: "Exposure is estimated from a sample of cells. The intervals include that noise.",
    BOUND_MARK: "The oracle ran out of time, so excess cost is an upper bound and the scores are lower bounds.",
}


def paper_tables(runs: LoadedRuns, groups: Sequence[TaskGroup], rates: _Rates) -> Iterator[tuple[str, PaperTable]]:
    """Each table that has rows, with the name of its files."""
    tables = {"behaviours": _behaviours(rates, runs.readers), "failures": _failures(rates)}
    makers: dict[str, Callable[[Sequence[Leaderboard]], PaperTable]]
    makers = {"paired": _paired, "models": _models, "reflection": _reflection}
    for group in groups:
        tables[f"{group.name}-correlations"] = _correlations(group)
        # The first block has the plain name. That of the teams with a model is `leaderboard-score`, if it is second.
        first, *rest = dict.fromkeys(block.ranked_by for board in group.boards for block in board.blocks)
        names = {"leaderboard": first} | {f"leaderboard-{score}": score for score in rest}
        leaderboards = {name: partial(_leaderboard, score) for name, score in names.items()}
        for by in dict.fromkeys(board.by for board in group.boards):
            suffix = "" if by == "all" else f" by {by}"
            for kind, make in (leaderboards | makers).items():
                table = make([board for board in group.boards if board.by == by])
                name = f"{group.name}-{kind}{suffix.replace(' ', '-')}"
                tables[name] = replace(table, title=f"{group.title}: {table.title}{suffix and f',{suffix}'}")
    return ((name, table) for name, table in tables.items() if table.rows)


def _leaderboard(score: str, boards: Sequence[Leaderboard]) -> PaperTable:
    """The block of each board that is ranked by one score."""
    entries = [
        [each for block in board.blocks if block.ranked_by == score for each in block.entries] for board in boards
    ]
    shown = [entry.summary for own in entries for entry in own]
    hidden = (STRICT, "exposure") if score == SCORE else ()
    columns = [
        column
        for column in _RESULTS
        if column.figure not in hidden and any(summary.figures[column.figure] for summary in shown)
    ]
    rows: list[_Rows] = [
        [
            [
                str(rank or ""),
                each.team,
                board.letters[each.team] if rank else "",
                *_means(columns, each),
                f"{each.tasks:,}",
            ]
            for each, rank, _ in own
        ]
        for board, own in zip(boards, entries, strict=True)
    ]
    with_mediator = score == STRICT and any(board.mediator for board in boards)
    notes = [
        f"{_MEANS} Teams that share a letter cannot be told apart by {SCORE_NAMES[score]} (paired tests, Holm's "
        "correction, 5%)." + ("" if boards[0].by == "all" else f" Each {boards[0].by} has its own letters."),
        *_ranking_notes(score, shown, with_mediator),
        *dict.fromkeys(note for each in zip(boards, entries, strict=True) for note in _team_notes(*each)),
    ]
    headings: list[str | Cell] = ["Rank", "Team", "Group", *(column.heading for column in columns), "Tasks"]
    return _joined(f"ranking on the {SCORE_NAMES[score]}", boards, headings, rows, notes, text_columns=3)


def _ranking_notes(score: str, shown: Sequence[Summary], with_mediator: bool) -> Iterator[str]:
    """The notes for one block alone. `_joined` explains the marks."""
    teams = [each if each.ranked_by == score else replace(each, ranked_by=None) for each in shown]
    return (note for note in ranking_notes(teams, with_mediator) if note[0] not in _MARKS)


def _team_notes(board: Leaderboard, entries: Sequence[Entry]) -> Iterator[str]:
    where = "" if board.by == "all" else f" at {board.by} {slice_value(board.value)}"
    for summary in (entry.summary for entry in entries if not entry.is_reference):
        if reason := board.unranked.get(summary.team):
            yield f"{summary.team} has no rank: {reason}."
        if summary.lost:
            yield f"{summary.team} lost {summary.lost:,} game(s){where}, through no fault of a policy."
        for seat, games in board.crashes(summary.team).items():
            yield f"Agent {seat} of {summary.team} crashed in {games:,} game(s){where}."


def _paired(boards: Sequence[Leaderboard]) -> PaperTable:
    compared = {name for board in boards for pair in board.pairs for name, gap in pair.differences.items() if gap}
    columns = [column for column in _RESULTS if column.figure in compared]
    rows: list[_Rows] = []
    for board in boards:
        marks = {each.team: marks_of(each) for each in board.summaries}
        rows.append([])
        for pair in board.pairs:
            p = _p(pair.p_holm[pair.ranked_by] if pair.ranked_by else None)
            gaps = (_gap(column, pair, marks) for column in columns)
            rows[-1].append([pair.team, pair.other, p, *gaps, f"{pair.tasks:,}"])
    notes = [
        "One team minus another, task by task, with uncorrected 95% intervals. p is for the score that ranks both "
        "teams. A difference is bold if its p-value is at most 0.05 after Holm's correction over all pairs in its "
        "column" + ("." if boards[0].by == "all" else f" and {boards[0].by}.")
    ]
    headings: list[str | Cell]
    headings = ["Team", "Minus", Cell("p", "Holm"), *(column.heading for column in columns), "Tasks"]
    return _joined("paired differences", boards, headings, rows, notes, text_columns=2)


def _models(boards: Sequence[Leaderboard]) -> PaperTable:
    return _optional("what models used in a game", boards, _MODELS, "These count the replies that were played.")


def _reflection(boards: Sequence[Leaderboard]) -> PaperTable:
    note = "Reflection is a self-report. The calibrated figure counts only beliefs that moved towards the truth."
    return _optional("what models say that they learned", boards, _REFLECTION, note)


def _optional(title: str, boards: Sequence[Leaderboard], columns: Sequence[_Column], note: str) -> PaperTable:
    """A table of the teams that have the first column's figure."""
    rows: list[_Rows] = [
        [[each.team, *_means(columns, each)] for each in board.summaries if each.figures.get(columns[0].figure)]
        for board in boards
    ]
    return _joined(title, boards, ["Team", *(column.heading for column in columns)], rows, [f"{_MEANS} {note}"])


def _correlations(group: TaskGroup) -> PaperTable:
    rows: _Rows = [
        [*each.headings, estimate_cell(each.estimate, 2, each.marks, ends=True), str(each.teams), f"{each.tasks:,}"]
        for each in group.correlations
    ]
    return PaperTable(
        f"{group.title}: correlation of leakage with excess cost",
        ["Leakage", "Across", "Correlation", "Teams", "Tasks"],
        rows if any(each.estimate for each in group.correlations) else [],
        list(correlation_notes(group.correlations)),
        text_columns=2,
    )


def _behaviours(rates: _Rates, readers: Sequence[str]) -> PaperTable:
    def cell(rate: Rate) -> Cell:
        return Cell(MISSING) if rate.rate is None else Cell(share(rate.rate), f"({rate.count:,} of {rate.chances:,})")

    notes = [
        f"Rates over all of a team's games. {MISSING}: the behaviour could not occur, or was not searched for.",
        " ".join(f"{entry.title}: of {entry.out_of}." for entry in BEHAVIOURS.values()),
        *(f"Those found in free text are estimates, by {reader}." for reader in readers),
    ]
    rows: _Rows = [[team, *(cell(own[behaviour]) for behaviour in BEHAVIOURS)] for team, own in rates.items()]
    return PaperTable("Behaviours", ["Team", *(two_lines(entry.title) for entry in BEHAVIOURS.values())], rows, notes)


def _failures(rates: _Rates) -> PaperTable:
    failed = {team: own[Behaviour.FAILURE].causes for team, own in rates.items() if own[Behaviour.FAILURE].count}
    causes = [cause for cause in CAUSES if any(own[cause] for own in failed.values())]
    return PaperTable(
        "Failed meetings, by cause",
        ["Team", *(two_lines(CAUSES[cause]) for cause in causes)],
        [[team, *(f"{own[cause]:,}" for cause in causes)] for team, own in failed.items()],
        ["Each failed meeting has the first cause that fits."],
    )


def _joined(
    title: str,
    boards: Sequence[Leaderboard],
    headings: Sequence[str | Cell],
    rows: Sequence[_Rows],
    notes: Sequence[str],
    text_columns: int = 1,
) -> PaperTable:
    """Put the rows of several slices in one table, and add the notes on its marks and pools."""
    marks = "".join(cell.marks for own in rows for row in own for cell in row if isinstance(cell, Cell))
    notes = [*notes, *(f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in marks)]
    for name, teams in {name: teams for board in boards for name, teams in board.pools.items()}.items():
        notes.append(f"{name} pools {len(teams)} seed(s), and its intervals include the spread between them.")
    if boards[0].by == "all":
        return PaperTable(title, headings, rows[0], notes, text_columns)
    sliced = [[slice_value(board.value), *row] for board, own in zip(boards, rows, strict=True) for row in own]
    return PaperTable(title, [boards[0].by.capitalize(), *headings], sliced, notes, text_columns + 1)


def _means(columns: Sequence[_Column], summary: Summary) -> Iterator[Cell]:
    marks = marks_of(summary)
    for name, _, places in columns:
        estimate = summary.figures.get(name)
        if estimate and name == "success_rate":
            yield estimate_cell(_in_points(estimate), places, ends=True)._replace(
                text=number(percent(estimate.mean), places)
            )
        elif estimate and name == "dollars":
            yield Cell(money(estimate.mean), "" if estimate.low is None else f"±{money(estimate.margin)}")
        else:
            yield estimate_cell(estimate, places, marks.get(name, ""))


def _gap(column: _Column, pair: PairedDifference, marks: Mapping[str, Mapping[str, str]]) -> Cell:
    name, estimate = column.figure, pair.differences[column.figure]
    if estimate and name == "success_rate":
        estimate = _in_points(estimate)
    both = marks[pair.team].get(name, "") + marks[pair.other].get(name, "")
    shown = "".join(dict.fromkeys(both.replace("*", "")))  # A difference of bounds is no bound.
    return estimate_cell(estimate, column.places, shown, signed=True)._replace(bold=pair.differs(name))


def _in_points(rate: Estimate) -> Estimate:
    return Estimate(100 * rate.mean, *(None if end is None else 100 * end for end in (rate.low, rate.high)))


def _p(value: float | None) -> str:
    return MISSING if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
