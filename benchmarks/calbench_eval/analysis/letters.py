"""Shim."""

from calbench_eval.analysis.leaderboards import letters_of  # noqa: F401
