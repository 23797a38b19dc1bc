"""Shim."""

from calbench_eval.cli.games import export_command  # noqa: F401
