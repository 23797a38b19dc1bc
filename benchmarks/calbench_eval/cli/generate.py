"""`calbench generate`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from calbench_env import InputError, generate_scenarios, load_suite, save_scenarios
from calbench_env.errors import FieldError
from calbench_env.scenarios.files import scenario_line
from calbench_eval.cli.errors import errors_name_flags, say
from calbench_eval.cli.flags import together

_DEFAULT_COUNT = 36


def _list_of(kind: type[int | float], separator: str = ",") -> Callable[[str], list[int | float]]:
    def convert(text: str) -> list[int | float]:
        try:
            return [kind(part) for part in text.split(separator)]
        except ValueError:
            noun = "whole numbers" if kind is int else "numbers"
            raise ValueError(f"expected {noun} joined by {separator!r}, got {text!r}") from None

    return convert


def parse_costs(text: str) -> object:
    return text if text.isalpha() else _list_of(int)(text)


def generator_options(
    num_agents: int = 5, num_slots: int = 16, num_meetings: int = 5
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The generator's settings as flags. The arguments are only the defaults that the help shows."""
    return together(
        click.option("--agents", "num_agents", metavar="N", type=int, help=f"[default: {num_agents}]"),
        click.option("--slots", "num_slots", metavar="N", type=int, help=f"[default: {num_slots}]"),
        click.option("--meetings", "num_meetings", metavar="N", type=int, help=f"[default: {num_meetings}]"),
        click.option(
            "--meeting-size", metavar="N|N-M", type=_list_of(int, "-"), help="A size or a range.  [default: 3]"
        ),
        click.option(
            "--density", metavar="X,...", type=_list_of(float), help="One, or one for each agent.  [default: 0.8]"
        ),
        click.option("--density-choices", metavar="X,...", type=_list_of(float), help="Each agent draws one of these."),
        click.option(
            "--costs", metavar="MIX", type=parse_costs, help="uniform, varied, or as in 1,10,100.  [default: varied]"
        ),
        click.option(
            "--blocked", metavar="N,...", type=_list_of(int), help="Blocked errands per calendar.  [default: 0]"
        ),
        click.option("--prior-meetings", metavar="N", type=int, help="Meetings already on calendars.  [default: 0]"),
        click.option("--meeting-cost", metavar="N", type=int, help="What each attendee pays for a move.  [default: 1]"),
    )


@click.command("generate")
@click.option("--out", metavar="FILE", help="The task file to write.  [default: standard output]")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--count", metavar="N", type=int, help=f"How many tasks.  [default: {_DEFAULT_COUNT}]")
@click.option("--seed", metavar="N", type=int, help="The same seed gives the same tasks.  [default: 0]")
@click.option("--like", metavar="SUITE", help="Fresh tasks with the settings of a built-in suite.")
@click.option("--suite", metavar="SUITE", help="A built-in suite's own tasks.")
@generator_options()
def generate_command(out: str | None, force: bool, suite: str | None, **flags: Any) -> None:
    """Write solvable tasks, a third each easy, medium and hard."""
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
