"""Shim."""

from calbench_env.text.prompts import Conversation  # noqa: F401
