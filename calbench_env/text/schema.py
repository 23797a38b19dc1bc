"""Shim."""

from calbench_env.text.replies import reply_schema  # noqa: F401
