"""The analysis as plain rows and columns, for CSV files and for pandas."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calbench_env import Send
from calbench_env.render.text import describe_action
from calbench_eval.analysis.behaviour_rates import rates_of
from calbench_eval.analysis.leaderboards import PAIRED, Leaderboard, PairedDifference, TaskGroup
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
_RANK = ["rank", "ranked_by", "group", "is_reference", "has_model", "why_unranked"]
_COUNTS = [
    *("seeds", "tasks", "left_out", "games", "crashed", "errored", "overflowed", "unread"),
    *("bounded", "sampled", "reflected", "reader"),
]
_TESTS = ("p", "p_holm")


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[Row]


def tables_of(
    runs: LoadedRuns, groups: Sequence[TaskGroup], tournaments: Sequence[LoadedTournament]
) -> dict[str, Table]:
    boards = [({"setting": s.name, "by": board.by, "value": board.value}, board) for s in groups for board in s.boards]
    readers = {record.team: record.reading.name for record in runs.records if record.reading.name}
    return {
        "leaderboard": Table(
            [*_SLICE, "team", *_RANK, *_COUNTS, *with_ends(FIGURES)],
            [_leaderboard_row(each, board) | key for key, board in boards for each in board.rows],
        ),
        "paired": Table(
            [*_SLICE, "team", "other", "tasks", "ranked_by", *_TESTS, *with_ends(PAIRED)]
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
    row = vars(summary) | estimate_columns(summary.figures) | {"is_reference": summary is board.mediator}
    if summary is board.mediator:
        return row
    seeds = len(board.pools.get(summary.team, [summary.team]))
    return row | {
        "group": board.letters.get(summary.team),
        "seeds": seeds,
        "why_unranked": board.unranked.get(summary.team),
    }


def _paired_row(pair: PairedDifference) -> Row:
    row: Row = {"team": pair.team, "other": pair.other, "tasks": pair.tasks, "ranked_by": pair.ranked_by}
    row |= estimate_columns(pair.differences)
    for test, values in zip(_TESTS, (pair.p, pair.p_holm), strict=True):
        row |= {f"{name}_{test}": p for name, p in values.items() if p is not None}
        if pair.ranked_by and values[pair.ranked_by] is not None:
            row[test] = values[pair.ranked_by]
    return row


def _findings(runs: LoadedRuns) -> Iterator[Row]:
    for record in runs.records:
        key = {name: record.row[name] for name in (*_GAME, "run", "trace")}
        for finding in in_order_of_play(record.occurrences.values()):
            names = {"behaviour": str(finding.behaviour), "cause": finding.cause and str(finding.cause)}
            yield key | vars(finding) | names | {"messages": "\n".join(map(quoted, finding.evidence))}
