"""Shim."""

from calbench_eval.run.measuring import TeamChecks, expose_job  # noqa: F401
