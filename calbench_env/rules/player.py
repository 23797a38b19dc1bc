"""Shim."""

from calbench_env.rules.game import Player, play_to_end, repeat_attempt, turn_of  # noqa: F401
