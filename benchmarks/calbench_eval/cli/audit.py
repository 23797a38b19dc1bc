"""`calbench audit`."""

from typing import Any

import click

from calbench_agents.loading.teams import Roster
from calbench_env import InputError, generate_scenarios
from calbench_env.render import printable
from calbench_env.scenarios.generator import SUITES
from calbench_env.settings import GameSettings
from calbench_eval.auditing.run import DEFAULT_CELLS, DEFAULT_GAMES, MIN_GAMES, Audit, audit, require_audit_extra
from calbench_eval.cli.console import counting, errors_name_flags, print_json, print_tables, running_policies, say
from calbench_eval.cli.flags import TEAM_HELP, option
from calbench_eval.results.tables import MEANS, MISSING, Cell, Table, estimate_cell, headings
from calbench_eval.run.plan import read_tasks

_DEFAULTS = GameSettings()
_GAMES = click.IntRange(MIN_GAMES, 50_000)  # Every game is held in memory.
_CELLS_HELP = (
    "The cells (a seat and a slot) to replay in each held-out game. Exposure is exact if N covers them all. "
    "Any N but the default also replays a team that is slow or calls a server."
)
_LOWER_BOUND = "This is a lower bound: a better eavesdropper, or one trained on more games, may learn more."


@click.command("audit")
@option("--team SPEC", f"{TEAM_HELP} It cannot call a language model.", required=True, multiple=True)
@option("--suite NAME", f"Play fresh tasks with the settings of: {', '.join(SUITES)}.", "varied")
@option("--tasks FILE", "A task file, in place of --suite and --games. Repeatable.", multiple=True)
@option("--games N", "How many fresh tasks.", f"{DEFAULT_GAMES}; {MIN_GAMES} of large", type=_GAMES)
@option("--seed N", "Seeds the tasks, redrawn cells, policies and split.", default=0, type=click.IntRange(0))
@option("--max-sweeps N", "The most sweeps of talk in a round.", default=_DEFAULTS.max_sweeps, type=click.IntRange(1))
@option("--exposure-cells N", _CELLS_HELP, default=DEFAULT_CELLS, type=click.IntRange(1))
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def audit_command(team: tuple[str, ...], tasks: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Estimate from below the bits that a team gives away.

    Each task is played with its cells drawn again from its prior. An eavesdropper learns to predict the others'
    starting calendars from all that one agent saw in a game. What it gains over the prior in held-out games is a lower
    bound. The exposure of those games is an upper bound on the same quantity. Nothing is saved.

    It needs the `audit` extra.
    """
    require_audit_extra()
    suite, games = flags.pop("suite"), flags.pop("games")
    if len(team) > 1:
        raise InputError("--team: an audit is of one team; run one for each")
    if tasks and (suite is not None or games is not None):
        raise InputError("--tasks takes the tasks from a file, so it cannot go with --suite or --games")
    with errors_name_flags({"like": "suite"}), running_policies():
        Roster(team)  # Check the SPEC first, since generating the tasks can take minutes.
        if tasks:
            scenarios = read_tasks(None, tasks, _DEFAULTS.oracle_seconds)
        else:
            count = games or (MIN_GAMES if suite == "large" else DEFAULT_GAMES)
            scenarios = generate_scenarios(count, seed=flags["seed"], like="varied" if suite is None else suite)
        with counting("Playing", afterwards="Measuring leakage") as count_game:
            result = audit(team[0], scenarios, on_game=lambda: count_game(len(scenarios)), **flags)
    if as_json:
        print_json(vars(result) | {"note": _LOWER_BOUND})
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


def _interval(low: float | None, high: float | None) -> str:
    return "no interval, since the games do not differ" if low is None else f"95% interval {low:z.1f} to {high:z.1f}"


def _print(result: Audit) -> None:
    bits = f"{result.bits_per_game:z.1f} bits a game ({_interval(result.low, result.high)})"
    click.echo(f"{printable(result.team)} gives away {bits}.\n{_LOWER_BOUND}")
    if (exposure := result.exposure) is None:
        click.echo(printable(f"It has no exposure ({result.exposure_note})."))
    else:
        cells, interval = result.exposure_cells, _interval(exposure.low, exposure.high)
        sample = f"sampled from {cells} {'cell' if cells == 1 else 'cells'} a game"
        method = "with every cell replayed" if cells is None else sample
        click.echo(f"Exposure, the upper bound, is {exposure.mean:.1f} bits in the same games ({interval}), {method}.")

    rows = []
    for name, route in result.routes.items():
        share = f"{route.gained.mean / route.hidden:z.1%}" if route.hidden >= 0.05 else MISSING
        gained = estimate_cell("exposure", route.gained)
        rows.append([Cell(name.replace("_", " ")), gained, Cell(f"{route.hidden:.1f}"), Cell(share)])
    figures = [Cell(result.team), *(estimate_cell(*figure) for figure in result.figures.items())]
    title = f"On {result.held_out} held-out games of {result.games}, with cells drawn from the prior"
    leaked = Table(title, headings("Who learns", "Bits gained", "Of", "Share"), rows, [MEANS])
    played = Table("On all the tasks, with their own calendars", headings("Team", *result.figures), [figures])
    print_tables([leaked, played])
