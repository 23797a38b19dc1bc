"""Shim."""

from calbench_eval.workers.threads import Stopped, in_order  # noqa: F401
