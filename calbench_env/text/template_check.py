"""Shim."""

from calbench_env.text.prompts import load_prompts  # noqa: F401
