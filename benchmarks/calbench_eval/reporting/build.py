"""`report`: writes report.html and the folder of plots and tables."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.io.files import StrPath
from calbench_eval.analysis.analyse import Rates, analyse
from calbench_eval.analysis.caveats import cautions
from calbench_eval.analysis.dataframes import REPORT_COLUMNS, report_rows
from calbench_eval.analysis.runs import ReadOptions
from calbench_eval.llm_calls.spending import Spending, spent_in
from calbench_eval.reporting.saving import save_report
from calbench_eval.reporting.table_formats import table_files
from calbench_eval.reporting.tables import paper_tables
from calbench_eval.results.csv_files import csv_file
from calbench_eval.tournaments.standings import STANDINGS_FILES

PAGE, FILES = "report.html", "report"
MOST_PLOTTED = 12


@dataclass(frozen=True)
class Report:
    page: Path
    files: Path
    """The folder of plots and tables."""
    games: int
    replays: int
    """How many of the games the page can replay."""
    rates: Rates
    """How often each team shows each behaviour."""
    reader: str | None
    """The name of the reader of free text (or of each, if runs differ), or None if no text was read."""
    cautions: list[str]
    """The page's notes on how to read the figures. Games missing from the figures raise warnings instead."""
    spent: dict[Path, Spending]
    """For each folder in which a model was called, all that it has spent."""


def report(
    *folders: StrPath,
    out: StrPath | None = None,
    replays: int | str | None = None,
    replay: Iterable[str] = (),
    on_game: Callable[[int], object] | None = None,
    pool: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Write report.html for one or more run folders, as `calbench report` does.

    `pool` maps a name to a pattern over the names of teams, or to a list of them. Those teams, such as the training
    seeds of one method, share one row of the leaderboards.

    `options` are `reader`, `llm`, `concurrency`, `token_budget`, `dollar_budget`, `moved_from`, `reread`, `workers`,
    `exposure` and `only`, which limits the report to some games, by the paths of their traces within a folder.
    """
    # Matplotlib and Jinja are slow to import.
    from calbench_eval.reporting.page import render_page
    from calbench_eval.reporting.plots import heat_map_files, plots_of, tournament_boards
    from calbench_eval.reporting.replay_selection import embed, examples_of, named_games

    limit = _limit(replays)
    if out == "":
        raise FieldError("out", "is empty")
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise FieldError("out", f"{out} is a file, not a folder")
    analysis = analyse(folders, ReadOptions(pool=pool, **options), on_game)
    runs, records, boards = analysis.runs, analysis.runs.records, tournament_boards(analysis.tournaments)
    named = named_games(records, [replay] if isinstance(replay, str) else list(replay))
    for gap in analysis.gaps:
        warnings.warn(gap, stacklevel=2)
    embedded = embed(records, named, limit)
    largest = sorted(analysis.groups, key=lambda group: -len(group.records))[:MOST_PLOTTED]
    plots = {group.name: plots_of(group, runs.teams) for group in largest}
    spent = {source.folder: spent_in(source.folder) for source in runs.sources}
    spent = {folder: own for folder, own in spent.items() if own.calls or own.failed_calls}
    notes = [f"In {folder}, {warning}." for folder, own in spent.items() for _, warning in own.changed_models()]
    notes += cautions(runs)
    page = render_page(analysis, boards, plots, examples_of(records, [*named, *embedded]), embedded, spent, notes)

    rows, tables = report_rows(analysis), dict(paper_tables(analysis))
    files = {
        name: csv_file(REPORT_COLUMNS[name], own) for name, own in rows.items() if own or name not in STANDINGS_FILES
    }
    pictures = {f"{name}-{plot.name}": plot.files for name, own in plots.items() for plot in own}
    for board in boards:
        for kind, table in (("crossplay", board.block.crossplay), ("ratings", board.block.ratings)):
            tables[f"{board.name}-{kind}"] = replace(table, title=table.title + board.where)
        if board.block.cells:
            pictures[f"{board.name}-crossplay"] = heat_map_files(board)
    files |= {f"{name}.{kind}": content for name, own in pictures.items() for kind, content in own.items()}
    for name, table in tables.items():
        files |= table_files(name, table) if table.rows else {}
    home = runs.sources[0].folder if out is None else Path(out)
    files = {f"{FILES}/{name}": content for name, content in files.items()}
    save_report(home, files | {PAGE: page.encode(errors="backslashreplace")})
    reader = " and ".join(runs.readers) or None
    return Report(home / PAGE, home / FILES, len(records), len(embedded), analysis.rates, reader, notes, spent)


def _limit(replays: int | str | None) -> int | None:
    if replays in (None, "all"):
        return None if replays is None else sys.maxsize
    if isinstance(replays, str) and not (replays.isdecimal() and len(replays) < 12):
        raise FieldError("replays", f"should be a number or all, got {brief(replays)}")
    return require_integer("replays", int(replays) if isinstance(replays, str) else replays, 0)
