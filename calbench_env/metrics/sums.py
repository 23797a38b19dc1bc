"""Shim."""

from calbench_env.metrics.score import ordered_sum  # noqa: F401
