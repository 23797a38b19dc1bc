"""The `calbench` command."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from calbench_env import __version__
from calbench_eval.cli.audit import audit_command
from calbench_eval.cli.benchmark import benchmark_command, compare_command, verify_command
from calbench_eval.cli.console import run_command
from calbench_eval.cli.evaluate import eval_command, report_command, tournament_command
from calbench_eval.cli.games import export_command, generate_command, play_command, replay_command
from calbench_eval.cli.serve import serve_command
from calbench_eval.cli.train import train_command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100})
@click.version_option(__version__, prog_name="calbench")
def calbench() -> None:
    """Compare how agents agree on meeting slots while they keep their calendars private.

    Start with `calbench eval --report`, which compares the built-in teams. `calbench COMMAND --help` lists a command's
    flags. The exit status is 2 for bad input, 3 if some games were lost, and 1 for other failures.
    """


_BENCHMARKING = (benchmark_command, verify_command, compare_command)
_COMPARING = (eval_command, *_BENCHMARKING, tournament_command, report_command, audit_command)
_PLAYING = (play_command, serve_command, replay_command)
for command in (*_COMPARING, *_PLAYING, generate_command, train_command, export_command):
    command.short_help = str(command.help).partition("\n\n")[0]  # Click would cut it to fit one line.
    calbench.add_command(command)


def main(args: Sequence[str] | None = None) -> NoReturn:
    run_command(calbench, (sys.argv[1:] if args is None else args) or ["--help"], "calbench")
