"""Builds a report's files."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.io.files import StrPath, write_atomically
from calbench_eval.analysis.cautions import cautions, warn_of_gaps
from calbench_eval.analysis.leaderboards import settings_of
from calbench_eval.analysis.rates import Rate, rates_of
from calbench_eval.analysis.runs import load_runs
from calbench_eval.analysis.tables import tables_of
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.results.csv_files import header_of, to_csv
from calbench_eval.run.plan import CallOptions

PAGE, FILES = "report.html", "report"
MOST_PLOTTED = 12
_OUR_PLOT = re.compile(
    r"(?:uniform|varied)(?:\+blocked)?(?:-\d+x\d+x\d+)?-(?:leakage|messages|burden)\.(?:svg|pdf|png)"
)


@dataclass(frozen=True)
class Report:
    page: Path
    files: Path
    """The folder of the plots and tables."""
    games: int
    replays: int
    """How many of the games the page can replay."""
    rates: dict[str, dict[Behaviour, Rate]]
    reader: str | None
    """What read the free text, if any was read."""
    cautions: list[str]
    """What bears on the figures, as the page says it. Games that are missing from them give warnings instead."""


def report(
    *folders: StrPath,
    out: StrPath | None = None,
    replays: int | str | None = None,
    replay: Iterable[str] = (),
    on_game: Callable[[int], object] = lambda games: None,
    **options: Any,
) -> Report:
    """Write report.html, as `calbench report` does.

    `options` are `reader`, `llm`, `concurrency`, `token_budget` and `workers`.
    """
    # Matplotlib and Jinja are slow to import.
    from calbench_eval.reporting.embedding import embed, examples_of, named_games
    from calbench_eval.reporting.page import render_page
    from calbench_eval.reporting.plots import plots_of

    limit = _limit(replays)
    if out == "":
        raise FieldError("out", "is empty")
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise FieldError("out", f"{out} is a file, not a folder")
    found = load_runs(folders, CallOptions(**options), on_game)
    records, settings, rates = found.records, settings_of(found.records), rates_of(found)
    named = named_games(records, [replay] if isinstance(replay, str) else list(replay))
    warn_of_gaps(found)
    embedded = embed(records, named, limit)
    largest = sorted(settings, key=lambda setting: -len(setting.records))[:MOST_PLOTTED]
    plots = {setting.name: plots_of(setting, found.teams) for setting in largest}
    page = render_page(found, settings, plots, rates, examples_of(records, [*named, *embedded]), embedded)

    home = found.sources[0].folder if out is None else Path(out)
    files = {
        f"{name}.csv": to_csv(columns, [header_of(columns), *rows])
        for name, (columns, rows) in tables_of(found, settings).items()
    }
    for name, own in plots.items():
        files |= {f"{name}-{plot.name}.{kind}": content for plot in own for kind, content in plot.files.items()}
    _write(home / FILES, files)
    write_atomically(home / PAGE, [page.encode(errors="backslashreplace")])
    reader = next((record.text.reader for record in records if record.text), None)
    return Report(home / PAGE, home / FILES, len(records), len(embedded), rates, reader, list(cautions(found)))


def _limit(replays: int | str | None) -> int | None:
    if replays in (None, "all"):
        return None if replays is None else sys.maxsize
    if isinstance(replays, str) and not (replays.isdecimal() and len(replays) < 12):
        raise FieldError("replays", f"should be a number or all, got {brief(replays)}")
    return require_integer("replays", int(replays) if isinstance(replays, str) else replays, 0)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, [content])
    for path in folder.iterdir():  # An earlier report's plot must not pass for one of this.
        if path.name not in files and _OUR_PLOT.fullmatch(path.name):
            path.unlink()
