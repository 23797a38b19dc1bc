"""The analysis as plain rows and columns, for the report's CSV files and for `load_tables`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from calbench_env import Send
from calbench_env.io.files import StrPath
from calbench_env.render import describe_action
from calbench_eval.analysis.leaderboards import PAIRED
from calbench_eval.analysis.runs import LoadedRuns, ReadOptions, load_runs
from calbench_eval.behaviours.detect import in_order_of_play
from calbench_eval.behaviours.findings import ParsedMessage
from calbench_eval.results.rows import COLUMNS, GAME_KEY, Row, exposure_rows
from calbench_eval.results.summary import FIGURES
from calbench_eval.results.tables import with_ends
from calbench_eval.tournaments.run import STANDINGS_FILES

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


def load_tables(*folders: StrPath, pool: dict[str, Any] | None = None, **options: Any) -> Tables:
    """Load run folders as pandas DataFrames, computed from their traces. The arguments are as in `report`."""
    runs = load_runs(folders, ReadOptions(pool=pool, **options))
    for gap in runs.gaps:
        warnings.warn(gap, stacklevel=2)
    frames = {file: _frame(REPORT_COLUMNS[file], rows) for file, rows in report_rows(runs).items()}
    added = ["run", "seating"] if any(source.grouped for source in runs.sources) else ["run"]
    for file, columns in COLUMNS.items():
        rows = (
            row | {name: each.row.get(name) for name in added}
            for each in runs.records
            for row in (exposure_rows(each.row, each.load_exposure()) if file == "exposure.csv" else each.rows[file])
        )
        frames[file] = _frame([*columns, *added], rows)
    return Tables(**{file.removesuffix(".csv"): frame for file, frame in frames.items()})


def report_rows(runs: LoadedRuns) -> dict[str, list[Row]]:
    """The rows of each file in `REPORT_COLUMNS`."""
    rows: dict[str, list[Row]] = {file: [] for file in REPORT_COLUMNS}
    for group in runs.groups:
        rows["correlations.csv"] += (row | {"setting": group.name} for row in group.correlations)
        for board in group.boards:
            key = {"setting": group.name, "by": board.by, "value": board.value}
            rows["leaderboard.csv"] += (row | key for row in board.rows)
            rows["paired.csv"] += (row | key for row in board.pairs.values())
    for team, own in runs.rates.items():
        for behaviour, rate in own.items():
            key = {"team": team, "behaviour": str(behaviour), "reader": runs.readers.get(team)}
            rows["behaviours.csv"].append(key | vars(rate) | {"rate": rate.rate})
    for record in runs.records:
        for finding in in_order_of_play(record.occurrences.values()):
            key = {name: record.row[name] for name in (*GAME_KEY, "run", "trace")}
            texts = {"behaviour": str(finding.behaviour), "messages": "\n".join(map(quoted, finding.evidence))}
            rows["findings.csv"].append(key | vars(finding) | texts)
    for file in STANDINGS_FILES:
        rows[file] += (row | {"run": each.run} for each in runs.tournaments for row in each.standings.rows(file))
    return rows


def quoted(parsed: ParsedMessage) -> str:
    message = parsed.message
    return f"agent {message.sender} {describe_action(Send(message.to, message.statements, message.text))}"


def _frame(columns: list[str], rows: Iterable[Row]) -> "DataFrame":
    from pandas import DataFrame  # Slow to import.

    frame = DataFrame((tuple(_encodable(row.get(column)) for column in columns) for row in rows), columns=columns)
    # A column with no value at all would hold None, on which arithmetic fails.
    return frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], float)) if len(frame) else frame


def _encodable(cell: Any) -> Any:
    """Escape lone surrogates as the CSV files do. With PyArrow installed, pandas refuses them."""
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) and not cell.isascii() else cell
