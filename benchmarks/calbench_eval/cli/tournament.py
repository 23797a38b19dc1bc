"""`calbench tournament`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from calbench_env.render.text import printable
from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.run_flags import MODEL_HELP, run_options
from calbench_eval.cli.running import can_play, print_run, run_from_flags
from calbench_eval.cli.tables import empty_table, figure_cell, print_whole
from calbench_eval.results.summary import setting_title
from calbench_eval.run.plan import DEFAULT_TEAMS
from calbench_eval.run.tasks import Tasks
from calbench_eval.tournaments.ratings import RATING_COLUMNS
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
    for setting in standings.settings:
        title, order = setting_title(setting), standings.order(setting)
        if cells := standings.matrix(setting):
            # Numbers keep the columns narrow, however long the names are.
            numbers = [str(number) for number in range(1, len(order) + 1)]
            table = empty_table(f"{title}: the team's strict score in cross-play", numbers, "focal, among")
            for number, focal in zip(numbers, order, strict=True):
                row = (cells[focal, partners] for partners in order)
                figures = (figure_cell(cell.figures["score_strict"], 3, "*" * bool(cell.bounded)) for cell in row)
                table.add_row(Text(printable(f"{number} {focal}")), *figures)
            print_whole(console, table)
        if rated := [rating for rating in standings.ratings if rating.setting == setting]:
            headings = [column.heading.replace(" ", "\n", 1) for column in RATING_COLUMNS]
            table = empty_table(f"{title}: {len(standings.design.tables)} mixed tables", headings, "policy")
            for rating in rated:
                name = Text(printable(rating.policy))
                if rating.errored:
                    name.append(f"\n{rating.errored} errored", "red")
                table.add_row(name, *(figure_cell(rating.figures[each.name], each.places) for each in RATING_COLUMNS))
            print_whole(console, table)
        for note in standings.notes(setting):
            console.print(Text(note, "dim"))
