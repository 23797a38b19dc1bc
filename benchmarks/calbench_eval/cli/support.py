"""What the commands share."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NoReturn

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from calbench_agents.learned.weights_cache import pinned_weights
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.validation import parse_pairs
from calbench_env.metrics.score import Weights
from calbench_env.render.text import printable

TEAM_HELP = (
    "A policy name, learned:PATH, package.module:Class or file.py:Class; or one for each seat, joined by commas."
)

_BAD_INPUT, _FAILED, _INTERRUPTED = 2, 1, 130


def run_command(command: click.Command, args: Sequence[str] | None = None, name: str | None = None) -> NoReturn:
    """Whatever the user can mend is one line on standard error, never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = command.main(args, name, standalone_mode=False)
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except InputError as error:
        status = _fail(str(error), _BAD_INPUT)
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), _FAILED)
    except MemoryError as error:
        status = _fail(f"out of memory; try smaller settings. {error}", _FAILED)
    except click.Abort:
        status = _fail("interrupted", _INTERRUPTED)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> int:
    say(f"error: {message}")
    return status


def say(line: str) -> None:
    """One line on standard error, which keeps standard output for results."""
    click.echo(printable(line), err=True)


@contextmanager
def errors_name_flags(parameters: Mapping[str, str] | None = None) -> Iterator[None]:
    """Name the flag, in an error about the setting that it feeds. `parameters` renames settings to flags."""
    try:
        yield
    except FieldError as error:
        flags = {param.name: param.opts[0] for param in click.get_current_context().command.params}
        setting = error.field.partition("[")[0]
        flag = flags.get((parameters or {}).get(setting, setting))
        if flag is None:
            raise
        raise InputError(f"{flag}: {error.problem}") from None


weight_option = click.option(
    "--weight",
    "weights",
    metavar="NAME=X",
    multiple=True,
    help=f"A weight of the score: {', '.join(Weights.model_fields)}. Repeatable.",
)


def parse_weights(flags: Sequence[str]) -> Weights:
    try:
        return Weights(**parse_pairs(flags, example="vps=0.6"))
    except InputError as error:
        raise FieldError("weights", str(error)) from None


@contextmanager
def running_policies() -> Iterator[None]:
    """Where users' policies are made and played."""
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found where the user stands.
    with redirect_stdout(sys.stderr), pinned_weights():  # What a policy prints must not mix with the results.
        yield


def progress_bar() -> Progress:
    """It is on standard error, and only in a terminal."""
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


@contextmanager
def playing(games: int, afterwards: str = "Finishing") -> Iterator[Callable[[], None]]:
    """A progress bar for games. Call what it gives after each."""

    def on_game() -> None:
        progress.advance(bar)
        if progress.finished:
            progress.update(bar, description=afterwards)

    with running_policies(), progress_bar() as progress:
        bar = progress.add_task("Playing", total=games)
        yield on_game
