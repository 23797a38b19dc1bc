"""Shim."""

from calbench_eval.reporting.replay_steps import plan_of  # noqa: F401
