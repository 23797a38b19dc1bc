"""Shim."""

from calbench_env.labels.leaks import TIERS, Label, bank, look_up, with_labels  # noqa: F401
