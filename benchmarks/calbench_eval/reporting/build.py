"""`report`: writes report.html and the folder of plots and tables, and replaces nothing that a user has changed."""

import json
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calbench_env.errors import FieldError, brief
from calbench_env.io.files import StrPath, digest, write_atomically
from calbench_eval.analysis.dataframes import REPORT_COLUMNS, report_rows
from calbench_eval.analysis.runs import OnGame, Rate, ReadOptions, cautions, load_runs
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.benchmarking.scorecard import scorecard_of, scorecard_tables
from calbench_eval.llm_calls.journal import Spending, spent_in
from calbench_eval.reporting.replays import DEFAULT_BYTES, embed, examples_of, named_games
from calbench_eval.reporting.tables import paper_tables, to_latex, to_markdown
from calbench_eval.results.folder import set_aside
from calbench_eval.results.rows import to_csv
from calbench_eval.tournaments.run import STANDINGS_FILES

PAGE, FILES = "report.html", "report"
MOST_PLOTTED = 12
_WRITTEN = "report/.written.json"
_HEADER = {"format": "calbench-report-files", "version": 1}


@dataclass(frozen=True)
class Report:
    page: Path
    files: Path
    """The folder of plots and tables."""
    games: int
    replays: int
    """How many of the games the page can replay."""
    rates: dict[str, dict[Behaviour, Rate]]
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
    on_game: OnGame = None,
    pool: dict[str, Any] | None = None,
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
    from calbench_eval.reporting.plots import heat_map_files, plots_of

    if not (replays in (None, "all") or str(replays).isdecimal()):
        raise FieldError("replays", f"should be a number or all, got {brief(replays)}")
    if out == "" or (out and Path(out).is_file()):
        raise FieldError("out", f"{out} is a file, not a folder" if out else "is empty")
    runs = load_runs(folders, ReadOptions(pool=pool, **options), on_game, keep=DEFAULT_BYTES)
    records, home = runs.records, Path(out or runs.sources[0].folder)
    named = named_games(records, [replay] if isinstance(replay, str) else list(replay))
    for gap in runs.gaps:
        warnings.warn(gap, stacklevel=2)
    embedded = embed(records, named, None if replays is None else len(records) if replays == "all" else int(replays))
    largest = sorted(runs.groups, key=lambda group: -len(group.records))[:MOST_PLOTTED]
    plots = {group.name: plots_of(group, list(runs.rates)) for group in largest}
    spent = {each.folder: own for each in runs.sources if (own := spent_in(each.folder)).calls or own.failed_calls}
    notes = [f"In {folder}, {warning}." for folder, own in spent.items() for _, warning in own.changed_models()]
    notes += cautions(runs)
    examples = examples_of(records, [*named, *embedded])
    cards = [scorecard_tables(scorecard_of(each.folder)) for each in runs.sources if each.manifest.benchmark]
    shown = {"plots": plots, "examples": examples, "scorecards": cards, "spent": spent}
    page = render_page(runs, embedded, cautions=[*runs.gaps, *notes], **shown)

    rows = {name: own for name, own in report_rows(runs).items() if own or name not in STANDINGS_FILES}
    files, tables = {name: to_csv(REPORT_COLUMNS[name], own) for name, own in rows.items()}, dict(paper_tables(runs))
    for number, card in enumerate(cards, 1):
        tables |= {f"{name}{number if len(cards) > 1 else ''}": table for name, table in card.items()}
    pictures = {f"{name}-{plot.name}": plot.files for name, own in plots.items() for plot in own}
    for number, tournament in enumerate(runs.tournaments, 1):
        for block in tournament.standings.blocks:
            name = f"{block.name}-tournament{number}" if len(runs.tournaments) > 1 else block.name
            tables |= {f"{name}-crossplay": block.crossplay, f"{name}-ratings": block.ratings}
            pictures[f"{name}-crossplay"] = heat_map_files(block) if block.cells else {}
    files |= {f"{name}.{kind}": content for name, own in pictures.items() for kind, content in own.items()}
    for name, table in tables.items():
        if table.rows:
            files |= {f"{name}.tex": to_latex(table, f"tab:{name}").encode(), f"{name}.md": to_markdown(table).encode()}
    files = {f"{FILES}/{name}": content for name, content in files.items()}
    save_report(home, files | {PAGE: page.encode(errors="backslashreplace")})
    reader = " and ".join(sorted(set(runs.readers.values()))) or None
    return Report(home / PAGE, home / FILES, len(records), len(embedded), runs.rates, reader, notes, spent)


def save_report(home: Path, files: Mapping[str, bytes]) -> None:
    """`files` has each file's content, by its path within `home`."""
    earlier, kept = {}, []
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        earlier = dict(json.loads((home / _WRITTEN).read_bytes())["sha256"])
    digests = {name: digest([content]) for name, content in files.items()}
    # The list is trusted only for the report's own places, so that it cannot have another file removed.
    ours = earlier.keys() & {f"report/{path.name}" for path in home.glob("report/*")}
    for name in sorted(name for name in ours | files.keys() if (home / name).is_file()):
        found = digest([(home / name).read_bytes()])
        if name in files and found not in (earlier.get(name), digests[name]):
            kept.append(set_aside(home, name))
        elif name not in files and found == earlier[name]:
            (home / name).unlink()
    (home / _WRITTEN).parent.mkdir(parents=True, exist_ok=True)
    for name, content in {**files, _WRITTEN: json.dumps(_HEADER | {"sha256": digests}, indent=0).encode()}.items():
        write_atomically(home / name, [content])
    if kept:
        problem = f"{len(kept)} file(s) in the report's way may hold your own work"
        warnings.warn(f"{problem}, so they are kept. The first: {home / kept[0]}", stacklevel=3)
