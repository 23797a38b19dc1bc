"""Shim."""

from calbench_eval.analysis.leaderboards import across_teams, within_tasks  # noqa: F401
