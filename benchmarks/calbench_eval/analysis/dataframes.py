"""`load_tables`: the results of runs as pandas DataFrames."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from calbench_env.io.files import StrPath
from calbench_eval.analysis.caveats import warn_of_gaps
from calbench_eval.analysis.leaderboards import pooling_gaps, task_groups
from calbench_eval.analysis.pools import PoolPatterns, checked_patterns, match_pools
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import load_runs
from calbench_eval.analysis.tables import Table, tables_of
from calbench_eval.analysis.tournaments import tournaments_of
from calbench_eval.results.rows import COLUMNS, exposure_rows
from calbench_eval.run.plan import CallOptions

if TYPE_CHECKING:
    from pandas import DataFrame


def _empty_frame() -> "DataFrame":
    from pandas import DataFrame

    return DataFrame()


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
    correlations: "DataFrame" = field(default_factory=_empty_frame)
    crossplay: "DataFrame" = field(default_factory=_empty_frame)
    ratings: "DataFrame" = field(default_factory=_empty_frame)

    def __repr__(self) -> str:
        return f"Tables({', '.join(f'{name}: {len(frame)} rows' for name, frame in vars(self).items())})"


def load_tables(*folders: StrPath, pool: PoolPatterns | None = None, **options: Any) -> Tables:
    """Load one or more run folders as pandas DataFrames, computed from their traces.

    `pool` maps a name to a pattern over the names of teams, or to a list of them. Those teams, such as the training
    seeds of one method, share one row in `leaderboard`, `paired` and `correlations`.

    `options` are `reader`, `llm`, `concurrency`, `token_budget`, `dollar_budget`, `moved_from`, `reread` and
    `exposure`.
    """
    from pandas import DataFrame  # Slow to import.

    patterns = checked_patterns(pool)
    runs = load_runs(folders, CallOptions(**options))
    pools = match_pools(patterns, runs.ranked_records)
    warn_of_gaps(runs)
    groups = task_groups(runs.ranked_records, pools, runs.mediator)
    for gap in pooling_gaps(groups, pools):
        warnings.warn(gap, stacklevel=2)
    tables = tables_of(runs, groups, tournaments_of(runs))
    added = ["run", *["seating"] * any(source.grouped for source in runs.sources)]
    for name in ("games", "agents", "rounds", "leaks"):
        rows = [row for record in runs.records for row in record.rows[f"{name}.csv"]]
        tables[name] = Table([*COLUMNS[f"{name}.csv"], *added], rows)
    frames = {
        name: DataFrame([{key: _encodable(cell) for key, cell in row.items()} for row in rows], columns=list(columns))
        for name, (columns, rows) in tables.items()
    }
    columns = COLUMNS["exposure.csv"]
    exposure = DataFrame(_exposure_cells(runs.records, columns, added), columns=[*columns, *added])
    return Tables(**frames, exposure=exposure)


def _exposure_cells(
    records: Sequence[GameRecord], columns: Sequence[str], added: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """A game has hundreds of these rows, and tuples take far less memory than dictionaries."""
    for record in records:
        for row in exposure_rows(record.row, record.load_exposure()):
            yield tuple(map(_encodable, [*(row[column] for column in columns), *map(record.row.get, added)]))


def _encodable(cell: Any) -> Any:
    """Escape lone surrogates as the CSV files do. With PyArrow installed, pandas refuses them."""
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) and not cell.isascii() else cell
