"""Detects the paper's behaviours in a game's messages, and why meetings failed. See docs/reference/behaviours.md."""
