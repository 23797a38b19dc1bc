"""Shim."""

from calbench_eval.run.jobs import exposure, play  # noqa: F401
