"""The `calbench` command."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from calbench_env import InputError, __version__
from calbench_eval.cli.audit import audit_command
from calbench_eval.cli.evaluate import eval_command
from calbench_eval.cli.generate import generate_command
from calbench_eval.cli.replay import replay_command
from calbench_eval.cli.support import say

_BAD_INPUT, _FAILED, _INTERRUPTED = 2, 1, 130


@click.group(
    commands=[audit_command, eval_command, generate_command, replay_command],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
)
@click.version_option(__version__, prog_name="calbench")
def calbench() -> None:
    """Compare how agents agree on meeting slots while they keep their calendars private."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the command. Whatever the user can mend is one line on standard error, never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = calbench.main(
                (sys.argv[1:] if args is None else args) or ["--help"], "calbench", standalone_mode=False
            )
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except InputError as error:
        status = _fail(str(error), _BAD_INPUT)
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), _FAILED)
    except click.Abort:
        status = _fail("interrupted", _INTERRUPTED)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> int:
    say(f"error: {message}")
    return status
