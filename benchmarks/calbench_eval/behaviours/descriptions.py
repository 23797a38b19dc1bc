"""Shim."""

from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES  # noqa: F401
