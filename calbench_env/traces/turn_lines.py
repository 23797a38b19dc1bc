"""Shim."""

from calbench_env.traces.files import turn_lines  # noqa: F401
