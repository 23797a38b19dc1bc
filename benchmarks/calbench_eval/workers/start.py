"""Shim."""

from calbench_eval.workers.pool import start_workers  # noqa: F401
