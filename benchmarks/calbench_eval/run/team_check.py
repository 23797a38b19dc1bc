"""Shim."""

from calbench_eval.run.replays import TeamChecks  # noqa: F401
