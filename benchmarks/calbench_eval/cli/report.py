"""`calbench report`."""

from collections.abc import Sequence
from typing import Any

import click
from rich.console import Console

from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath
from calbench_env.render.text import printable
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.cli.console import errors_name_flags, progress_bar, say
from calbench_eval.cli.model_flags import calling_options, print_spending, reader_option, take_model_settings
from calbench_eval.cli.tables import print_tables
from calbench_eval.reporting.build import Report, report
from calbench_eval.results.tables import Cell, Table, share


@click.command("report")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Where the report goes.  [default: the first run's folder]")
@click.option("--replays", metavar="N|all", help="How many games the page can replay.  [default: 1,000, or 25 MB]")
@click.option(
    "--replay", metavar="GAME", multiple=True, help="A game to include: TASK or TEAM/TASK, with wildcards. Repeatable."
)
@click.option(
    "--pool",
    metavar="NAME=PATTERN",
    multiple=True,
    help="Show the teams that match, such as one method's training seeds, as one. With wildcards. Repeatable.",
)
@click.option("--workers", metavar="N", type=int, help="Processes that read traces.  [default: all cores on big runs]")
@reader_option
@calling_options
def report_command(folders: tuple[str, ...], pool: tuple[str, ...], **options: Any) -> None:
    """Explain runs in one page: leaderboards, plots, behaviours and replays.

    It is made from the traces in the folders of calbench eval. No game is played.
    """
    with errors_name_flags():
        llm = take_model_settings(options)
        built = build_report(folders, llm=llm, pool=_pool_patterns(pool), **options)
    columns, rows = [Cell("Team"), *(Cell(behaviour.replace("_", " ")) for behaviour in Behaviour)], []
    for team, own in built.rates.items():
        cells = (Cell("-") if each.rate is None else Cell(f"{each.count:,}", share(each.rate)) for each in own.values())
        rows.append([Cell(team), *cells])
    estimates = f" Those found in free text are estimates, by {built.reader}." if built.reader else ""
    notes = [f"Counts, each above its rate.{estimates}"]
    print_tables(Console(highlight=False), [Table("Behaviours", columns, rows, notes)])
    for folder, spent in built.spent.items():
        if len(folders) > 1:
            click.echo(printable(f"{folder}:"))
        print_spending(spent)
    for caution in built.cautions:
        say(f"note: {caution}")
    print_report_paths(built)


def _pool_patterns(flags: Sequence[str]) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for flag in flags:
        name, _, pattern = (part.strip() for part in flag.partition("="))
        if not (name and pattern):
            raise FieldError("pool", f"should be NAME=PATTERN, as in 'ppo=learned:runs/seed-*', got {flag!r}")
        patterns.setdefault(name, []).append(pattern)
    return patterns


def build_report(folders: Sequence[StrPath], **options: Any) -> Report:
    with progress_bar() as progress:
        bar = progress.add_task("Reading", total=None)
        return report(*folders, on_game=lambda games: progress.update(bar, total=games, advance=1), **options)


def print_report_paths(built: Report) -> None:
    if built.replays < built.games:
        click.echo(
            f"The page can replay {built.replays:,} of {built.games:,} game(s). For others, give calbench report "
            "--replay TEAM/TASK or --replays all."
        )
    click.echo(printable(f"Plots and tables: {built.files}"))
    click.echo(printable(f"Report: {built.page}"))
