"""Shim."""

from calbench_env.io.files import load_toml  # noqa: F401
