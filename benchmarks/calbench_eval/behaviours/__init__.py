"""What happened in a game's talk: the paper's behaviours, and why meetings failed. See docs/behaviours.md."""
