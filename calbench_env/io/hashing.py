"""Shim."""

from calbench_env.io.files import digest  # noqa: F401
