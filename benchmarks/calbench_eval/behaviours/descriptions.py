"""Moved to `findings`."""

from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES

__all__ = ["BEHAVIOURS", "CAUSES"]
