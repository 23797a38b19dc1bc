"""Shim."""

from calbench_env.settings import CHANNELS, PROMPT_VERSIONS, Channel, PromptVersion, TextSettings  # noqa: F401
