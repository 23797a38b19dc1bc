"""Shim."""

from calbench_env.rules.player import Action, Reschedule, Schedule, Send, Turn, Unreadable  # noqa: F401
