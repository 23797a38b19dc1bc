"""Shim."""

from calbench_eval.cli.games import play_command  # noqa: F401
