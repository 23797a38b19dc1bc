"""Moved to `findings`."""

from calbench_eval.behaviours.findings import CAUSES

Cause = list(CAUSES)
