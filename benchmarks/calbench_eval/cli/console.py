"""What a command prints beside its results: progress, and errors and warnings as one line each."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NoReturn

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from calbench_agents.learned.weights import pinned_weights
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.render.text import printable

_BAD_INPUT, _FAILED, _INTERRUPTED = 2, 1, 130
UNFINISHED = 3


def run_command(command: click.Command, args: Sequence[str] | None = None, name: str | None = None) -> NoReturn:
    """Run a command and exit. An error that the user can fix is one line on standard error, never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            sys.exit(command.main(args, name, standalone_mode=False) or 0)
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except InputError as error:
        message, status = str(error), _BAD_INPUT
    except OSError as error:
        message, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), _FAILED
    except MemoryError as error:
        message, status = f"out of memory; try smaller settings. {error}", _FAILED
    except click.Abort:
        message, status = "interrupted", _INTERRUPTED
    say(f"error: {message}")
    sys.exit(status)


def say(line: str) -> None:
    """Print one line on standard error, which keeps standard output for results."""
    click.echo(printable(line), err=True)


@contextmanager
def errors_name_flags(parameters: Mapping[str, str] | None = None) -> Iterator[None]:
    """Reword a `FieldError` to name the flag instead of the setting. `parameters` maps settings to parameter names."""
    try:
        yield
    except FieldError as error:
        flags = {param.name: param.opts[0] for param in click.get_current_context().command.params}
        setting = error.field.partition("[")[0]
        if (flag := flags.get((parameters or {}).get(setting, setting))) is None:
            raise
        raise InputError(f"{flag}: {error.problem}") from None


@contextmanager
def running_policies() -> Iterator[None]:
    """Set up for running users' policies: their import path, their printing and pinned weight files."""
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found in the working directory.
    _reserve_standard_output()
    # What a policy prints must not mix with the results.
    with redirect_stdout(sys.stderr), pinned_weights():
        yield


def _reserve_standard_output() -> None:
    """Move `sys.stdout` to a descriptor of its own, and point descriptor 1 at standard error.

    This is never undone, since native code may flush its buffers as late as the process's exit.
    """
    if (old := sys.stdout) is sys.__stdout__ and isinstance(old, io.TextIOWrapper) and sys.__stderr__ is not None:
        old.flush()
        sys.stdout = open(os.dup(1), "w", buffering=1, encoding=old.encoding, errors=old.errors)  # noqa: SIM115
        os.dup2(2, 1)


def progress_bar() -> Progress:
    """Return a progress bar on standard error, shown only in a terminal."""
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


@contextmanager
def playing(games: int, afterwards: str = "Finishing") -> Iterator[Callable[[], None]]:
    """Show a progress bar while policies play. Call the yielded function after each game."""

    def on_game() -> None:
        progress.advance(bar)
        if progress.finished:
            progress.update(bar, description=afterwards)

    with running_policies(), progress_bar() as progress:
        bar = progress.add_task("Playing", total=games)
        yield on_game
