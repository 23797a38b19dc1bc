"""Shim."""

from calbench_agents.learned.network import DEFAULT_SWEEPS, sweeps_of_recipe  # noqa: F401
