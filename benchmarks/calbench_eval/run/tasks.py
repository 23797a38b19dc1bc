"""Shim."""

from calbench_eval.run.plan import checked_tasks, read_tasks  # noqa: F401
