"""Shim."""

from calbench_env.rules.scenario import Calendar, Errand, Item, Meeting, clearing_costs, is_movable, shared_errand  # noqa: F401
