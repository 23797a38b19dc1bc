"""Shim."""

from calbench_eval.results.tables import money, percent, share  # noqa: F401
