"""The analysis as plain rows and columns, for CSV files and for pandas."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from calbench_env import Send
from calbench_env.metrics.intervals import Estimate
from calbench_env.render.text import describe_action
from calbench_eval.analysis.behaviour_rates import rates_of
from calbench_eval.analysis.leaderboards import PAIRED, TaskGroup
from calbench_eval.analysis.records import Row
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.detect import in_order_of_play
from calbench_eval.behaviours.findings import ParsedMessage
from calbench_eval.results.summary import FIGURES

_SLICE = ["setting", "by", "value"]
_GAME = ["team", "task_id", "repeat"]
_LATER_COUNTS = ["basis", "sampled", "reflected"]
_COUNTS = ["tasks", "games", "errored", "overflowed", "bounded", "unread", "reader"]
_ENDS = ("", "_low", "_high")


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[Row]


def tables_of(runs: LoadedRuns, groups: Sequence[TaskGroup]) -> dict[str, Table]:
    boards = [({"setting": s.name, "by": board.by, "value": board.value}, board) for s in groups for board in s.boards]
    readers = {record.team: record.text.reader for record in runs.records if record.text}
    return {
        "leaderboard": Table(
            [*_SLICE, "team", *_COUNTS, *(name + end for name in FIGURES for end in _ENDS), *_LATER_COUNTS],
            [
                key | vars(each) | key | _estimate_columns(each.figures)
                for key, board in boards
                for each in board.summaries
            ],
        ),
        "paired": Table(
            [*_SLICE, "team", "other", "tasks", *(name + end for name in PAIRED for end in _ENDS)],
            [key | vars(pair) | _estimate_columns(pair.differences) for key, board in boards for pair in board.pairs],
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
    }


def quoted(parsed: ParsedMessage) -> str:
    message = parsed.message
    return f"agent {message.sender} {describe_action(Send(message.to, message.statements, message.text))}"


def _findings(runs: LoadedRuns) -> Iterator[Row]:
    for record in runs.records:
        key = {name: record.row[name] for name in (*_GAME, "run", "trace")}
        for finding in in_order_of_play(record.occurrences.values()):
            names = {"behaviour": str(finding.behaviour), "cause": finding.cause and str(finding.cause)}
            yield key | vars(finding) | names | {"messages": "\n".join(map(quoted, finding.evidence))}


def _estimate_columns(figures: Mapping[str, Estimate | None]) -> Row:
    return {
        name + end: value
        for name, estimate in figures.items()
        if estimate is not None
        for end, value in zip(_ENDS, (estimate.mean, estimate.low, estimate.high), strict=True)
    }
