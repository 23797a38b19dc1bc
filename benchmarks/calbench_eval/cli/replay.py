"""Shim."""

from calbench_eval.cli.games import replay_command  # noqa: F401
