"""Shim."""

from calbench_env.text.replies import write_reply  # noqa: F401
