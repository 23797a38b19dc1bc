"""Shim."""

from calbench_agents.learned.weights import SHIPPED, AnyNetwork, pinned_weights  # noqa: F401
