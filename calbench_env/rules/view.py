"""Shim."""

from calbench_env.rules.player import DECISION, OVER, TALK, VOLUNTARY, Message, Phase, View  # noqa: F401
