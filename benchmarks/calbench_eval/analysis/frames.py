"""The tables of runs, in pandas."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from calbench_env.io.files import StrPath
from calbench_eval.analysis.cautions import warn_of_gaps
from calbench_eval.analysis.leaderboards import settings_of
from calbench_eval.analysis.runs import load_runs
from calbench_eval.analysis.tables import Table, tables_of
from calbench_eval.results.rows import COLUMNS
from calbench_eval.run.plan import CallOptions

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Tables:
    """docs/formats.md describes the columns."""

    games: "DataFrame"
    agents: "DataFrame"
    rounds: "DataFrame"
    leaks: "DataFrame"
    leaderboard: "DataFrame"
    paired: "DataFrame"
    behaviours: "DataFrame"
    findings: "DataFrame"

    def __repr__(self) -> str:
        return f"Tables({', '.join(f'{name}: {len(frame)} rows' for name, frame in vars(self).items())})"


def load_tables(*folders: StrPath, **options: Any) -> Tables:
    """Made from the traces of one or more runs. `options` are `reader`, `llm`, `concurrency` and `token_budget`."""
    from pandas import DataFrame  # Slow to import.

    found = load_runs(folders, CallOptions(**options))
    warn_of_gaps(found)
    tables = tables_of(found, settings_of(found.records))
    for name, columns in COLUMNS.items():
        rows = [row for record in found.records for row in record.rows[name]]
        tables[name.removesuffix(".csv")] = Table([*columns, "run"], rows)
    return Tables(**{name: DataFrame(rows, columns=list(columns)) for name, (columns, rows) in tables.items()})
