"""`calbench generate`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from calbench_env import InputError, generate_scenarios, load_suite, save_scenarios
from calbench_env.errors import FieldError
from calbench_env.scenarios.files import scenario_line
from calbench_env.scenarios.suites import SUITES
from calbench_eval.cli.console import errors_name_flags, say
from calbench_eval.cli.flags import option, together

_DEFAULT_COUNT = 36
COSTS_HELP = "Errands' costs: uniform (1), varied (1, 100, 1000), or a list such as 1,10,100."


def _list_of(kind: type[int | float], separator: str = ",") -> Callable[[str], list[int | float]]:
    return lambda text: [kind(part) for part in text.split(separator)]


def parse_costs(text: str) -> object:
    return text if text.isalpha() else _list_of(int)(text)


def generator_options(
    num_agents: int = 5, num_slots: int = 16, num_meetings: int = 5
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The generator's settings as flags. The arguments are only the defaults that the help shows."""
    shares, counts, sizes = _list_of(float), _list_of(int), _list_of(int, "-")
    return together(
        option("--agents N", "The number of agents.", num_agents, "num_agents"),
        option("--slots N", "The number of slots in a calendar.", num_slots, "num_slots"),
        option("--meetings N", "The number of meetings to schedule.", num_meetings, "num_meetings"),
        option("--meeting-size N|N-M", "The participants in a meeting, or a range.", "3, or all if fewer", type=sizes),
        option("--density X,...", "The share of slots with an errand: one, or one for each agent.", 0.8, type=shares),
        option("--density-choices X,...", "In place of --density: each agent draws one of these.", type=shares),
        option("--costs MIX", COSTS_HELP, "varied", type=parse_costs),
        option("--blocked N,...", "Errands that cannot move, in each calendar or in each agent's.", 0, type=counts),
        option("--prior-meetings N", "Meetings that are on the calendars from the start.", 0),
        option("--meeting-cost N", "What each attendee pays when a meeting moves.", 1),
    )


@click.command("generate")
@option("--out FILE", "The task file to write, as JSON Lines.", "standard output")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@option("--count N", "How many tasks.", _DEFAULT_COUNT)
@option("--seed N", "The same seed, count and settings give the same tasks.", 0)
@option("--like SUITE", f"Fresh tasks with the settings of a built-in suite: {', '.join(SUITES)}.")
@option("--suite SUITE", "Write a built-in suite's own tasks, which no seed reproduces.")
@generator_options()
def generate_command(out: str | None, force: bool, suite: str | None, **flags: Any) -> None:
    """Write solvable tasks, a third each easy, medium and hard.

    Give the file to `calbench eval --tasks`. The flags from --agents on cannot go with --like or --suite.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    if out is not None and Path(out).exists() and not force:
        raise InputError(f"--out: {out} exists; add --force to replace it")
    with errors_name_flags():
        if suite is not None and given:
            raise FieldError(next(iter(given)), "cannot go with --suite, whose tasks are fixed; try --like")
        count = given.pop("count", _DEFAULT_COUNT)
        scenarios = generate_scenarios(count, **given) if suite is None else load_suite(suite)
    if out is None:
        sys.stdout.buffer.writelines(map(scenario_line, scenarios))
        return
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    save_scenarios(out, scenarios)
    say(f"Wrote {len(scenarios)} tasks to {out}")
