"""`report`: writes report.html and the folder of plots and tables."""

import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.io.files import StrPath
from calbench_eval.analysis.behaviour_rates import Rate, rates_of
from calbench_eval.analysis.caveats import cautions, warn_of_gaps
from calbench_eval.analysis.leaderboards import pooling_gaps, task_groups
from calbench_eval.analysis.pools import PoolPatterns, checked_patterns, match_pools
from calbench_eval.analysis.runs import load_runs
from calbench_eval.analysis.tables import tables_of
from calbench_eval.analysis.tournaments import tournaments_of
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.llm_calls.spending import Spending, spending_of
from calbench_eval.reporting.paper_tables import paper_tables
from calbench_eval.reporting.saving import save_report
from calbench_eval.reporting.table_formats import table_files
from calbench_eval.reporting.tournament_tables import tournament_boards, tournament_paper_tables
from calbench_eval.results.csv_files import header_of, to_csv
from calbench_eval.results.folder import journals
from calbench_eval.run.plan import CallOptions
from calbench_eval.tournaments.standings import COLUMNS as TOURNAMENT_COLUMNS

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
    rates: dict[str, dict[Behaviour, Rate]]
    reader: str | None
    """The name of the reader of free text (or of each, if runs differ), or None if no text was read."""
    cautions: list[str]
    """The page's notes on how to read the figures. Games missing from the figures raise warnings instead."""
    spent: dict[Path, Spending] = field(default_factory=dict)
    """For each folder in which a model was called, all that it has spent."""


def report(
    *folders: StrPath,
    out: StrPath | None = None,
    replays: int | str | None = None,
    replay: Iterable[str] = (),
    on_game: Callable[[int], object] = lambda games: None,
    pool: PoolPatterns | None = None,
    **options: Any,
) -> Report:
    """Write report.html for one or more run folders, as `calbench report` does.

    `pool` maps a name to a pattern over the names of teams, or to a list of them. Those teams, such as the training
    seeds of one method, share one row of the leaderboards.

    `options` are `reader`, `llm`, `concurrency`, `token_budget`, `dollar_budget`, `moved_from`, `reread`, `workers`
    and `exposure`.
    """
    # Matplotlib and Jinja are slow to import.
    from calbench_eval.reporting.heat_map import heat_map_files
    from calbench_eval.reporting.page import render_page
    from calbench_eval.reporting.plots import plots_of
    from calbench_eval.reporting.replay_selection import embed, examples_of, named_games

    limit, patterns = _limit(replays), checked_patterns(pool)
    if out == "":
        raise FieldError("out", "is empty")
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise FieldError("out", f"{out} is a file, not a folder")
    runs = load_runs(folders, CallOptions(**options), on_game)
    pools = match_pools(patterns, runs.ranked_records)
    records, groups, rates = runs.records, task_groups(runs.ranked_records, pools, runs.mediator), rates_of(runs)
    tournaments = tournaments_of(runs)
    boards = tournament_boards(tournaments)
    named = named_games(records, [replay] if isinstance(replay, str) else list(replay))
    warn_of_gaps(runs)
    left_out = list(pooling_gaps(groups, pools))
    for gap in left_out:
        warnings.warn(gap, stacklevel=2)
    embedded = embed(records, named, limit)
    largest = sorted(groups, key=lambda group: -len(group.records))[:MOST_PLOTTED]
    plots = {group.name: plots_of(group, runs.teams) for group in largest}
    spent = {source.folder: spending_of(journals(source.folder)) for source in runs.sources}
    spent = {folder: own for folder, own in spent.items() if own.calls or own.failed_calls}
    changed = [f"In {folder}, {warning}." for folder, own in spent.items() for _, warning in own.changed_models()]
    notes = [*left_out, *changed]
    examples = examples_of(records, [*named, *embedded])
    page = render_page(runs, groups, plots, rates, examples, embedded, spent, notes, boards)

    home = runs.sources[0].folder if out is None else Path(out)
    files = {
        f"{name}.csv": to_csv(columns, [header_of(columns), *rows])
        for name, (columns, rows) in tables_of(runs, groups, tournaments).items()
        if rows or name not in TOURNAMENT_COLUMNS
    }
    for name, table in paper_tables(runs, groups, rates):
        files |= table_files(name, table)
    for board in boards:
        for name, table in tournament_paper_tables(board):
            files |= table_files(name, table)
        if board.cells:
            files |= {f"{board.name}-crossplay.{kind}": content for kind, content in heat_map_files(board).items()}
    for name, own in plots.items():
        files |= {f"{name}-{plot.name}.{kind}": content for plot in own for kind, content in plot.files.items()}
    files = {f"{FILES}/{name}": content for name, content in files.items()}
    save_report(home, files | {PAGE: page.encode(errors="backslashreplace")})
    reader = " and ".join(runs.readers) or None
    return Report(
        home / PAGE, home / FILES, len(records), len(embedded), rates, reader, [*changed, *cautions(runs)], spent
    )


def _limit(replays: int | str | None) -> int | None:
    if replays in (None, "all"):
        return None if replays is None else sys.maxsize
    if isinstance(replays, str) and not (replays.isdecimal() and len(replays) < 12):
        raise FieldError("replays", f"should be a number or all, got {brief(replays)}")
    return require_integer("replays", int(replays) if isinstance(replays, str) else replays, 0)
