"""`calbench eval`."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.flags import TEAM_HELP
from calbench_eval.cli.run_flags import MODEL_HELP, run_options
from calbench_eval.cli.running import can_play, print_run, run_from_flags
from calbench_eval.cli.tables import print_summaries
from calbench_eval.results.folder import stored_setting
from calbench_eval.run.plan import DEFAULT_TEAMS, SCRIPTED_TEAMS
from calbench_eval.run.tasks import Tasks


@click.command("eval")
@click.option(
    "--team", metavar="SPEC", multiple=True, default=DEFAULT_TEAMS, help=f"{TEAM_HELP} {MODEL_HELP} Repeatable."
)
@click.option("--rotate", is_flag=True, help="Turn each mixed team through all seats, and average over them.")
@run_options
def eval_command(team: tuple[str, ...], **flags: Any) -> None:
    """Play teams on tasks and compare them.

    Each game is saved as it ends. Run the same command again to resume. The exit status is 3 if games
    were lost to a provider or a budget.
    """
    by_default = click.get_current_context().get_parameter_source("team") is ParameterSource.DEFAULT
    with errors_name_flags():
        plan, run = run_from_flags(flags, partial(_default_teams, flags["out"]) if by_default else lambda _: team)
    if run is not None:
        print_run(plan, run, flags, partial(print_summaries, summaries=run.summaries, mediator=run.mediator))


def _default_teams(out: str | None, tasks: Tasks) -> tuple[str, ...]:
    # Earlier releases had fewer default teams, and their runs must resume with the same ones.
    if (begun := stored_setting(out, "teams")) in ([*SCRIPTED_TEAMS], [*SCRIPTED_TEAMS, "learned"]):
        return tuple(begun)
    return tuple(spec for spec in DEFAULT_TEAMS if can_play(spec, tasks))
