"""`calbench play`."""

import shlex
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import click

from calbench_env import load_trace, with_labels
from calbench_env.errors import FieldError
from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.generate import generator_options
from calbench_eval.cli.model_flags import seat_model_options, take_model_settings
from calbench_eval.interactive.person import QuitError, prepare_input, show
from calbench_eval.interactive.session import (
    LEFT_EARLY,
    SMALL_GAME,
    choose_task,
    debrief,
    make_teammates,
    play_game,
    seat_specs,
)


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
@click.option("--out", metavar="FILE", help="The trace, a new file.  [default: runs/play/game-N.jsonl]")
@click.option("--suite", metavar="NAME", help="Play a task of this built-in suite, in place of a generated one.")
@click.option("--tasks", metavar="FILE", help="Play a task of this file.")
@click.option("--task", metavar="ID|N", help="Which task of the suite or the file.  [default: the first]")
@click.option("--labels/--no-labels", default=True, help="Give errands private labels.")
@generator_options(**SMALL_GAME)
@seat_model_options
def play_command(seat: int, team: str, seed: int, out: str | None, labels: bool, **flags: Any) -> None:
    """Take a seat yourself, among policies or language models.

    Type "help" at any prompt for what you can say. Input can be piped, one line for each prompt.
    """
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found in the working directory.
    prepare_input()
    with errors_name_flags():
        llm = take_model_settings(flags)
        task = choose_task(seat, seed, **flags)
        task = with_labels(task) if labels else task
        specs = seat_specs(task, seat, team)
        policies = make_teammates(task, seat, specs, seed, llm)
        path = _claim_trace(out)
    try:
        play_game(task, specs, policies, seed, path)
        debrief(load_trace(path), seat)
    except QuitError:
        pass
    except EOFError:
        raise click.ClickException(LEFT_EARLY[EOFError]) from None
    finally:
        if path.stat().st_size:
            show(f"The game is saved. To see every agent's turns: calbench replay {shlex.quote(str(path))}")


def _claim_trace(out: str | None) -> Path:
    """Create the trace's file, so that no other game can take its name. An existing file is never replaced."""
    for path in (Path(f"runs/play/game-{number}.jsonl") for number in count(1)) if out is None else [Path(out)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
    raise FieldError("out", f"{out} exists; name a new file")
