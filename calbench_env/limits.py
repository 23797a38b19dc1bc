"""Shim."""

from calbench_env.errors import MAX_AGENTS, MAX_COST, MAX_MEETINGS, MAX_SLOTS, MAX_TEXT, MESSAGES_PER_AGENT  # noqa: F401
