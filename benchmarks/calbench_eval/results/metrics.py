"""Shim."""

from calbench_eval.results.tables import METRICS  # noqa: F401
