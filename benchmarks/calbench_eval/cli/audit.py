"""`calbench audit`."""

import json
from dataclasses import asdict
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

from calbench_agents.loading.teams import Roster
from calbench_env import InputError, Scenario, generate_scenarios
from calbench_env.errors import FieldError, require_integer
from calbench_env.render.text import printable
from calbench_env.scenarios.suites import SUITES
from calbench_env.settings import GameSettings
from calbench_eval.auditing.run import DEFAULT_CELLS, DEFAULT_GAMES, MIN_GAMES, Audit, audit
from calbench_eval.cli.errors import errors_name_flags, say
from calbench_eval.cli.flags import TEAM_HELP
from calbench_eval.cli.progress import playing, running_policies
from calbench_eval.results.formatting import percent, plus_minus
from calbench_eval.run.task_files import read_task_files
from calbench_eval.run.tasks import unpack

_DEFAULTS = GameSettings()
_MOST_GAMES = 50_000
_LOWER_BOUND = "This is a lower bound: a better eavesdropper, or one trained on more games, may learn more."


@click.command("audit")
@click.option("--team", metavar="SPEC", required=True, multiple=True, help=TEAM_HELP)
@click.option(
    "--suite", metavar="NAME", help=f"Play fresh tasks with the settings of: {', '.join(SUITES)}.  [default: varied]"
)
@click.option("--tasks", metavar="FILE", multiple=True, help="A task file, in place of a suite. Repeatable.")
@click.option(
    "--games", metavar="N", type=int, help=f"How many fresh tasks.  [default: {DEFAULT_GAMES}; {MIN_GAMES} of large]"
)
@click.option(
    "--seed", metavar="N", default=0, help="Seeds the fresh tasks, the redrawn cells, the policies and the split."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--max-sweeps",
    metavar="N",
    type=int,
    help=f"The most sweeps of talk in a round.  [default: {_DEFAULTS.max_sweeps}]",
)
@click.option(
    "--exposure-cells",
    metavar="N",
    default=DEFAULT_CELLS,
    help="Cells (seat and slot) to replay in each held-out game. Exposure is exact if N covers them all.",
)
def audit_command(
    team: tuple[str, ...],
    suite: str | None,
    tasks: tuple[str, ...],
    games: int | None,
    seed: int,
    as_json: bool,
    max_sweeps: int | None,
    exposure_cells: int,
) -> None:
    """Estimate from below the bits that a team gives away.

    Each task is played with its cells drawn again from its prior. An eavesdropper learns to predict the others'
    starting calendars from all that one agent saw in a game. What it gains over the prior in held-out games is a lower
    bound. The exposure of those games is an upper bound on the same quantity.
    """
    with errors_name_flags():
        if len(team) > 1:
            raise FieldError("team", "an audit is of one team; run one for each")
        settings: dict[str, Any] = {} if max_sweeps is None else {"max_sweeps": max_sweeps}
        GameSettings(**settings)
        cells = require_integer("exposure_cells", exposure_cells, 1)
        with running_policies():
            Roster(team)  # Check the SPEC first, since generating the tasks can take minutes.
        scenarios = _scenarios(suite, tasks, games, require_integer("seed", seed, 0))
        with playing(len(scenarios), afterwards="Measuring leakage") as on_game:
            result = audit(team[0], scenarios, seed=seed, on_game=on_game, exposure_cells=cells, **settings)
    if as_json:
        click.echo(json.dumps(asdict(result) | {"note": _LOWER_BOUND}, indent=2))
    else:
        _print(result)
    if result.text_sent:
        say("warning: free text was sent; the eavesdropper sees only its length and the slot numbers in it")
    if result.invalid_turns:
        say(f"warning: {result.team} played {result.invalid_turns} invalid turn(s), whose messages were not delivered")
    if result.crashed:
        say(f"warning: {result.team} raised in {result.crashed} game(s) on redrawn calendars, which may have no room")
    if result.bounded:
        say(f"warning: the oracle ran out of time in {result.bounded} game(s), so excess cost is an upper bound")


def _scenarios(suite: str | None, files: tuple[str, ...], games: int | None, seed: int) -> list[Scenario]:
    if files:
        if suite is not None or games is not None:
            raise InputError("--tasks takes the tasks from a file, so it cannot go with --suite or --games")
        return [unpack(task.pickled) for task in read_task_files(files, _DEFAULTS.oracle_seconds)]
    if games is None:
        games = MIN_GAMES if suite == "large" else DEFAULT_GAMES
    count = require_integer("games", games, MIN_GAMES)
    if count > _MOST_GAMES:
        raise FieldError("games", f"should be at most {_MOST_GAMES}, since every game is held in memory, got {count}")
    try:
        return generate_scenarios(count, seed=seed, like="varied" if suite is None else suite)
    except FieldError as error:
        raise FieldError("suite" if error.field == "like" else error.field, error.problem) from None


def _exposure_line(result: Audit) -> str:
    if (exposure := result.exposure) is None:
        return f"It has no exposure ({result.exposure_note})."
    cells = result.exposure_cells
    method = "with every cell replayed" if cells is None else f"sampled from {cells} cell{'s' * (cells > 1)} a game"
    interval = f"95% interval {exposure.low:z.1f} to {exposure.high:z.1f}"
    return f"Exposure, the upper bound, is {exposure.mean:.1f} bits in the same games ({interval}), {method}."


def _print(result: Audit) -> None:
    interval = f"95% interval {result.low:z.1f} to {result.high:z.1f}"
    click.echo(printable(f"{result.team} gives away {result.bits_per_game:z.1f} bits a game ({interval})."))
    click.echo(_LOWER_BOUND)
    click.echo(printable(_exposure_line(result)))

    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("who learns", overflow="fold")
    for heading in ("bits gained", "of", "share"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, route in result.routes.items():
        share = f"{route.gained.mean / route.hidden:z.1%}" if route.hidden >= 0.05 else "n/a"
        table.add_row(name.replace("_", " "), plus_minus(route.gained, 1), f"{route.hidden:.1f}", share)
    Console(highlight=False).print(table)

    figures = result.figures
    click.echo(f"Measured on {result.held_out} held-out games of {result.games}, with each cell drawn from the prior.")
    click.echo("On all the tasks, with their own calendars:")
    click.echo(
        f"VPS {plus_minus(figures['vps'], 1)}, excess cost {plus_minus(figures['excess_cost'], 2)}, "
        f"score {plus_minus(figures['score'], 3)}, success {percent(figures['success_rate'].mean):.1f}%."
    )
