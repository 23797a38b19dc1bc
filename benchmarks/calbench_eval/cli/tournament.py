"""`calbench tournament`."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from calbench_env.render.text import printable
from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.run_flags import MODEL_HELP, run_options
from calbench_eval.cli.running import can_play, print_run, run_from_flags
from calbench_eval.cli.tables import empty_table, figure_cell, print_whole
from calbench_eval.results.summary import setting_title
from calbench_eval.run.plan import DEFAULT_TEAMS
from calbench_eval.run.tasks import Tasks
from calbench_eval.tournaments.blocks import Block
from calbench_eval.tournaments.run import StandingsFiles, TournamentSize
from calbench_eval.tournaments.standings import Standings


@click.command("tournament")
@click.option(
    "--policy",
    metavar="SPEC",
    multiple=True,
    help=f"A policy name, learned:PATH, package.module:Class or file.py:Class. {MODEL_HELP} Repeatable.  "
    f"[default: {', '.join(DEFAULT_TEAMS)}]",
)
@click.option(
    "--tables",
    metavar="N",
    type=int,
    help="Mixed tables, each of which plays every task; 0 for none.  [default: 2 x seats x policies]",
)
@click.option("--crossplay/--no-crossplay", default=True, help="Play each policy among partners of each policy.")
@run_options
def tournament_command(policy: tuple[str, ...], tables: int | None, crossplay: bool, **flags: Any) -> None:
    """Play policies with each other, and rate what each adds to a team.

    Each game is saved as it ends. Run the same command again to resume.
    """

    def policies(tasks: Tasks) -> Sequence[str]:
        return policy or [spec for spec in DEFAULT_TEAMS if can_play(spec, tasks)]

    with errors_name_flags({"team": "policy", "policies": "policy"}):
        files = StandingsFiles()
        plan, run = run_from_flags(flags, policies, TournamentSize(tables=tables, crossplay=crossplay).arrange, files)
    if run is not None:
        print_run(plan, files.result(run), flags, partial(_print_standings, files.standings))


def _print_standings(standings: Standings, console: Console) -> None:
    for setting, group in groupby(standings.blocks, lambda block: block.setting):
        title, blocks = setting_title(setting), list(group)
        for block in blocks:
            if block.cells:
                print_whole(console, _crossplay(f"{title}: the team's {block.score_name} in cross-play", block))
            if block.ratings:
                print_whole(console, _ratings(f"{title}: {block.title}", block))
            for reason in block.reasons:
                console.print(Text(f"{printable(reason)}\n"))
        notes = [block.rating_note for block in blocks if block.ratings]
        for note in dict.fromkeys([*notes, *(note for block in blocks for note in block.notes)]):
            console.print(Text(printable(note), "dim"))


def _crossplay(title: str, block: Block) -> Table:
    # Numbers keep the columns narrow, however long the names are. The brackets tell them from ranks.
    numbers = [f"({number})" for number in range(1, len(block.order) + 1)]
    table = empty_table(title, numbers, "focal, among")
    for number, focal in zip(numbers, block.order, strict=True):
        row = (block.cells[focal, partners] for partners in block.order)
        figures = (figure_cell(cell.figures[block.ranked_by], 3, block.marks(cell, block.ranked_by)) for cell in row)
        table.add_row(Text(printable(f"{number} {focal}")), *figures)
    return table


def _ratings(title: str, block: Block) -> Table:
    table = empty_table(title, [column.heading.replace(" ", "\n", 1) for column in block.columns], "at mixed tables")
    for rating in block.ratings:
        policy = Text(printable(f"{block.rank(rating)} {rating.policy}"))
        if rating.crashed:
            policy.append(f"\n{rating.crashed} crashed", "red")
        cells = (
            figure_cell(rating.figures[name], places, block.marks(rating, name)) for name, _, places in block.columns
        )
        table.add_row(policy, *cells)
    return table
