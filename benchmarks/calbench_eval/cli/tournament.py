"""`calbench tournament`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from calbench_env import Scenario
from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.evaluate import default_teams, print_run, run_from_flags
from calbench_eval.cli.run_flags import MODEL_HELP, run_options
from calbench_eval.cli.tables import print_standings
from calbench_eval.run.plan import DEFAULT_TEAMS
from calbench_eval.tournaments.run import TournamentSize, play_tournament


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

    def policies(tasks: Sequence[Scenario]) -> Sequence[str]:
        return policy or default_teams(None, tasks)

    with errors_name_flags({"team": "policy", "policies": "policy"}):
        size = TournamentSize(tables=tables, crossplay=crossplay)
        plan, (run, standings) = run_from_flags(flags, policies, play_tournament, size.arrange)
    print_run(plan, run, flags, partial(print_standings, standings=standings))
