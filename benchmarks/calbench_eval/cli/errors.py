"""Turns errors and warnings into one-line messages and exit statuses."""

import io
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

import click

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
