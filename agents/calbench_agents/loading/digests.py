"""Shim."""

from calbench_agents.loading.specs import policy_digest  # noqa: F401
