"""Shim."""

from calbench_env.rules.game import Failure, Outcome, apply_batch, resolve  # noqa: F401
