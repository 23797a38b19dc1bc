"""`calbench play`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from calbench_env import InputError, Scenario, load_scenarios, load_suite, load_trace, with_labels
from calbench_env.errors import FieldError
from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.generate import generator_options
from calbench_eval.cli.model_flags import seat_model_options, take_model_settings
from calbench_eval.interactive.debrief import debrief
from calbench_eval.interactive.person import QuitError
from calbench_eval.interactive.seating import SMALL_GAME, chosen_task, generated_task, make_teammates, seat_names
from calbench_eval.interactive.session import DEFAULT_FOLDER, Session, TeammateError, claim_trace
from calbench_eval.interactive.terminal import Terminal


@click.command("play")
@click.option("--seat", metavar="N", default=1, help="Your seat. In each meeting, the lowest number leads.")
@click.option(
    "--teammates",
    "--team",
    "team",
    metavar="SPEC",
    default="imap",
    help="A policy, as in calbench eval, such as sieve or llm:MODEL; or one for each other seat, joined by commas.",
)
@click.option("--seed", metavar="N", default=0, help="Seeds the generated task and the teammates.")
@click.option("--out", metavar="FILE", help=f"The trace, a new file.  [default: {DEFAULT_FOLDER}/game-N.jsonl]")
@click.option("--suite", metavar="NAME", help="Play a task of this built-in suite, in place of a generated one.")
@click.option("--tasks", metavar="FILE", help="Play a task of this file.")
@click.option("--task", metavar="ID|N", help="Which task of the suite or the file.  [default: the first]")
@click.option("--labels/--no-labels", default=True, help="Give errands private labels.")
@generator_options(**SMALL_GAME)
@seat_model_options
def play_command(seat: int, team: str, seed: int, out: str | None, labels: bool, **flags: Any) -> None:
    """Take a seat yourself, among policies or language models."""
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found in the working directory.
    terminal = Terminal()
    with errors_name_flags():
        llm = take_model_settings(flags)
        task = _task(seat, seed, **flags)
        task = with_labels(task) if labels else task
        names = seat_names(task, seat, team)
        teammates = make_teammates(task, seat, names, llm)
        path = claim_trace(out)
    saved = f"saved. To see every agent's turns: calbench replay {shlex.quote(str(path))}"
    try:
        Session(task, seat, names, teammates, seed, path).play(terminal)
    except (QuitError, EOFError, KeyboardInterrupt, TeammateError) as stop:
        terminal.show(f"The unfinished game is {saved}")
        if isinstance(stop, KeyboardInterrupt):
            raise click.Abort from None
        if not isinstance(stop, QuitError):
            ended = isinstance(stop, EOFError)
            raise click.ClickException("the input ended before the game did" if ended else str(stop)) from None
    else:
        debrief(terminal, load_trace(path), seat)
        terminal.show(f"The game is {saved}")


def _task(seat: int, seed: int, suite: str | None, tasks: str | None, task: str | None, **sizes: Any) -> Scenario:
    given = {name: value for name, value in sizes.items() if value is not None}
    if suite is not None and tasks is not None:
        raise InputError("give --suite or --tasks, not both")
    if given and (suite is not None or tasks is not None):
        raise FieldError(next(iter(given)), "is for a generated task, so it cannot go with --suite or --tasks")
    if suite is not None:
        return chosen_task(load_suite(suite), task)
    if tasks is not None:
        return chosen_task(load_scenarios(tasks), task)
    if task is not None:
        raise FieldError("task", "needs --suite or --tasks; for another generated task, change --seed")
    return generated_task(seat, seed, given)
