"""Traces: versioned JSON Lines that hold enough to replay and rescore a game without its policies."""
