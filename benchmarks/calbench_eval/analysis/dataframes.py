"""The analysis as plain rows and columns, for the report's CSV files and for `load_tables`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from calbench_env import Send
from calbench_env.io.files import StrPath
from calbench_env.render.text import describe_action
from calbench_eval.analysis.analyse import Analysis, analyse
from calbench_eval.analysis.leaderboards import PAIRED, Leaderboard, Pair
from calbench_eval.analysis.runs import ReadOptions
from calbench_eval.behaviours.detect import in_order_of_play
from calbench_eval.behaviours.findings import ParsedMessage
from calbench_eval.results.ranking import why_unranked
from calbench_eval.results.rows import COLUMNS, GAME_KEY, Row, exposure_rows
from calbench_eval.results.summary import FIGURES, Summary, estimate_columns, with_ends
from calbench_eval.tournaments.standings import STANDINGS_FILES

if TYPE_CHECKING:
    from pandas import DataFrame

REPORT_COLUMNS = {
    "leaderboard.csv": [
        *["setting", "by", "value", "team", "rank", "ranked_by", "group", "is_reference", "has_model", "why_unranked"],
        *["seeds", "tasks", "left_out", "games", "crashed", "errored", "overflowed", "unread"],
        *["bounded", "sampled", "reflected", "reader", *with_ends(FIGURES)],
    ],
    "paired.csv": [
        *["setting", "by", "value", "team", "other", "tasks", "ranked_by", "p", "p_holm", *with_ends(PAIRED)],
        *(f"{name}_{test}" for name in PAIRED for test in ("p", "p_holm")),
    ],
    "correlations.csv": ["setting", "across", "leakage", "teams", "tasks", *with_ends(["correlation"]), "marks"],
    "behaviours.csv": ["team", "behaviour", "count", "chances", "rate", "games", "reader"],
    "findings.csv": [*GAME_KEY, "behaviour", "cause", "round", "agents", "detail", "messages", "run", "trace"],
} | {file: [*columns, "run"] for file, columns in STANDINGS_FILES.items()}


@dataclass(frozen=True, repr=False)
class Tables:
    """The result of `load_tables`. docs/reference/formats.md describes the columns."""

    games: "DataFrame"
    agents: "DataFrame"
    rounds: "DataFrame"
    leaks: "DataFrame"
    leaderboard: "DataFrame"
    paired: "DataFrame"
    behaviours: "DataFrame"
    findings: "DataFrame"
    exposure: "DataFrame"
    correlations: "DataFrame"
    crossplay: "DataFrame"
    ratings: "DataFrame"

    def __repr__(self) -> str:
        return f"Tables({', '.join(f'{name}: {len(frame)} rows' for name, frame in vars(self).items())})"


def load_tables(*folders: StrPath, pool: Mapping[str, Any] | None = None, **options: Any) -> Tables:
    """Load run folders as pandas DataFrames, computed from their traces. The arguments are as in `report`."""
    analysis = analyse(folders, ReadOptions(pool=pool, **options))
    for gap in analysis.gaps:
        warnings.warn(gap, stacklevel=2)
    records = analysis.runs.records
    frames = {file: _frame(REPORT_COLUMNS[file], rows) for file, rows in report_rows(analysis).items()}
    added = ["run", "seating"] if any(source.grouped for source in analysis.runs.sources) else ["run"]
    for file, columns in COLUMNS.items():
        rows = (
            row | {name: each.row.get(name) for name in added}
            for each in records
            for row in (exposure_rows(each.row, each.load_exposure()) if file == "exposure.csv" else each.rows[file])
        )
        frames[file] = _frame([*columns, *added], rows)
    return Tables(**{file.removesuffix(".csv"): frame for file, frame in frames.items()})


def report_rows(analysis: Analysis) -> dict[str, list[Row]]:
    """The rows of each file in `REPORT_COLUMNS`."""
    rows: dict[str, list[Row]] = {file: [] for file in REPORT_COLUMNS}
    for group in analysis.groups:
        for board in group.boards:
            key = {"setting": group.name, "by": board.by, "value": board.value}
            rows["leaderboard.csv"] += (key | _leaderboard_row(team, board) for team in board.rows)
            rows["paired.csv"] += (key | _paired_row(pair) for pair in board.pairs.values())
        for each in group.correlations:
            figures = estimate_columns({"correlation": each.estimate})
            rows["correlations.csv"].append({"setting": group.name} | vars(each) | figures)
    readers = {record.team: record.reading.name for record in analysis.runs.records if record.reading.name}
    for team, own in analysis.rates.items():
        for behaviour, rate in own.items():
            key = {"team": team, "behaviour": str(behaviour), "reader": readers.get(team)}
            rows["behaviours.csv"].append(key | vars(rate) | {"rate": rate.rate})
    rows["findings.csv"] += _findings(analysis)
    for file in STANDINGS_FILES:
        rows[file] += (row | {"run": each.run} for each in analysis.tournaments for row in each.standings.rows(file))
    return rows


def quoted(parsed: ParsedMessage) -> str:
    message = parsed.message
    return f"agent {message.sender} {describe_action(Send(message.to, message.statements, message.text))}"


def _leaderboard_row(team: Summary, board: Leaderboard) -> Row:
    row = vars(team) | estimate_columns(team.figures) | {"is_reference": team is board.mediator}
    if team is not board.mediator:
        row |= {"group": board.letters.get(team.team), "why_unranked": why_unranked(team)}
        row["seeds"] = len(board.pools.get(team.team, [team.team]))
    return row


def _paired_row(pair: Pair) -> Row:
    row: Row = {"team": pair.team.team, "other": pair.other.team, "tasks": pair.tasks, "ranked_by": pair.ranked_by}
    for name, (estimate, p) in pair.differences.items():
        row |= estimate_columns({name: estimate}) | {f"{name}_p": p, f"{name}_p_holm": pair.p_holm[name]}
    return row | {test: row.get(f"{pair.ranked_by}_{test}") for test in ("p", "p_holm")}


def _findings(analysis: Analysis) -> Iterator[Row]:
    for record in analysis.runs.records:
        key = {name: record.row[name] for name in (*GAME_KEY, "run", "trace")}
        for finding in in_order_of_play(record.occurrences.values()):
            names = {"behaviour": str(finding.behaviour), "cause": finding.cause and str(finding.cause)}
            yield key | vars(finding) | names | {"messages": "\n".join(map(quoted, finding.evidence))}


def _frame(columns: list[str], rows: Iterable[Row]) -> "DataFrame":
    from pandas import DataFrame  # Slow to import.

    frame = DataFrame((tuple(_encodable(row.get(column)) for column in columns) for row in rows), columns=columns)
    # A column with no value at all would hold None, on which arithmetic fails.
    return frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], float)) if len(frame) else frame


def _encodable(cell: Any) -> Any:
    """Escape lone surrogates as the CSV files do. With PyArrow installed, pandas refuses them."""
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) and not cell.isascii() else cell
