"""The `calbench` command."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from calbench_env import __version__
from calbench_eval.cli import audit, evaluate, export, generate, play, replay, report, tournament, train
from calbench_eval.cli.errors import run_command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100})
@click.version_option(__version__, prog_name="calbench")
def calbench() -> None:
    """Compare how agents agree on meeting slots while they keep their calendars private.

    Start with `calbench eval --report`, which compares the built-in teams. `calbench COMMAND --help` lists a command's
    flags. The exit status is 2 for bad input, 3 if some games were lost, and 1 for other failures.
    """


for command in (
    *(evaluate.eval_command, tournament.tournament_command, report.report_command, replay.replay_command),
    *(audit.audit_command, play.play_command, generate.generate_command, train.train_command, export.export_command),
):
    command.short_help = str(command.help).partition("\n\n")[0]  # Click would cut it to fit one line.
    calbench.add_command(command)


def main(args: Sequence[str] | None = None) -> NoReturn:
    run_command(calbench, (sys.argv[1:] if args is None else args) or ["--help"], "calbench")
