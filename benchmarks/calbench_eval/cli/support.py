"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.render.text import printable


def say(line: str) -> None:
    """One line on standard error, which keeps standard output for results."""
    click.echo(printable(line), err=True)


@contextmanager
def blaming_flags() -> Iterator[None]:
    """Name the flag, in an error about the setting that it feeds."""
    try:
        yield
    except FieldError as error:
        flags = {param.name: param.opts[0] for param in click.get_current_context().command.params}
        flag = flags.get(error.field.partition("[")[0])
        if flag is None:
            raise
        raise InputError(f"{flag}: {error.problem}") from None
