"""Shim."""

from calbench_env.settings import read_options  # noqa: F401
