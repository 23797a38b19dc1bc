"""Shim."""

from calbench_env.metrics.score import Scorecard  # noqa: F401
