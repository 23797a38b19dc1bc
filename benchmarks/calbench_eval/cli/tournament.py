"""Shim."""

from calbench_eval.cli.evaluate import tournament_command  # noqa: F401
