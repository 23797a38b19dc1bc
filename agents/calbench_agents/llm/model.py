"""Shim."""

from calbench_agents.llm.policy import Model  # noqa: F401
