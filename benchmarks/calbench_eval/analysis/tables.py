"""The analysis as plain rows and columns, for CSV files and for pandas."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calbench_env import Send
from calbench_env.render.text import describe_action
from calbench_eval.analysis.behaviour_rates import rates_of
from calbench_eval.analysis.leaderboards import PAIRED, RANKED_BY, Leaderboard, PairedDifference, TaskGroup
from calbench_eval.analysis.records import Row
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.analysis.tournaments import LoadedTournament
from calbench_eval.behaviours.detect import in_order_of_play
from calbench_eval.behaviours.findings import ParsedMessage
from calbench_eval.results.estimate_columns import estimate_columns, with_ends
from calbench_eval.results.summary import FIGURES, Summary
from calbench_eval.tournaments.standings import COLUMNS as TOURNAMENT_COLUMNS

_SLICE = ["setting", "by", "value"]
_GAME = ["team", "task_id", "repeat"]
# Columns that a release adds go last, so that the others keep their places.
_LATER_FIGURES = ["fairness_cost"]
_LATER_COUNTS = ["basis", "sampled", "reflected"]
_COUNTS = ["tasks", "games", "errored", "overflowed", "bounded", "unread", "reader"]
_TESTS = ("p", "p_holm")


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[Row]


def tables_of(
    runs: LoadedRuns, groups: Sequence[TaskGroup], tournaments: Sequence[LoadedTournament]
) -> dict[str, Table]:
    boards = [({"setting": s.name, "by": board.by, "value": board.value}, board) for s in groups for board in s.boards]
    readers = {record.team: record.text.reader for record in runs.records if record.text}
    earlier = [name for name in FIGURES if name not in _LATER_FIGURES]
    later = [*with_ends(_LATER_FIGURES), "group", "seeds"]
    return {
        "leaderboard": Table(
            [*_SLICE, "team", *_COUNTS, *with_ends(earlier), *_LATER_COUNTS, *later],
            [_leaderboard_row(each, board) | key for key, board in boards for each in board.summaries],
        ),
        "paired": Table(
            [*_SLICE, "team", "other", "tasks", *with_ends(PAIRED), *_TESTS]
            + [f"{name}_{test}" for name in PAIRED for test in _TESTS],
            [key | _paired_row(pair) for key, board in boards for pair in board.pairs],
        ),
        "correlations": Table(
            ["setting", "across", "leakage", "teams", "tasks", *with_ends(["correlation"]), "marks"],
            [
                {"setting": group.name} | vars(each) | estimate_columns({"correlation": each.estimate})
                for group in groups
                for each in group.correlations
            ],
        ),
        "behaviours": Table(
            ["team", "behaviour", "count", "chances", "rate", "games", "reader"],
            [
                {"team": team, "behaviour": str(behaviour), "rate": rate.rate, "reader": readers.get(team)} | vars(rate)
                for team, own in rates_of(runs).items()
                for behaviour, rate in own.items()
            ],
        ),
        "findings": Table(
            [*_GAME, "behaviour", "cause", "round", "agents", "detail", "messages", "run", "trace"],
            list(_findings(runs)),
        ),
    } | {
        name: Table(
            [*columns, "run"], [row | {"run": each.run} for each in tournaments for row in each.standings.rows()[name]]
        )
        for name, columns in TOURNAMENT_COLUMNS.items()
    }


def quoted(parsed: ParsedMessage) -> str:
    message = parsed.message
    return f"agent {message.sender} {describe_action(Send(message.to, message.statements, message.text))}"


def _leaderboard_row(summary: Summary, board: Leaderboard) -> Row:
    seeds = len(board.pools.get(summary.team, [summary.team]))
    return (
        vars(summary) | estimate_columns(summary.figures) | {"group": board.letters.get(summary.team), "seeds": seeds}
    )


def _paired_row(pair: PairedDifference) -> Row:
    row: Row = {"team": pair.team, "other": pair.other, "tasks": pair.tasks} | estimate_columns(pair.differences)
    for test, values in zip(_TESTS, (pair.p, pair.p_holm), strict=True):
        row |= {f"{name}_{test}": p for name, p in values.items() if p is not None}
        if values[RANKED_BY] is not None:
            row[test] = values[RANKED_BY]
    return row


def _findings(runs: LoadedRuns) -> Iterator[Row]:
    for record in runs.records:
        key = {name: record.row[name] for name in (*_GAME, "run", "trace")}
        for finding in in_order_of_play(record.occurrences.values()):
            names = {"behaviour": str(finding.behaviour), "cause": finding.cause and str(finding.cause)}
            yield key | vars(finding) | names | {"messages": "\n".join(map(quoted, finding.evidence))}
