"""Shim."""

from calbench_agents.helpers.messages import book, book_what_fits  # noqa: F401
