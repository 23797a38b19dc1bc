"""A run of `calbench eval`: plan it, play its games and store them. Start with `runner.py`."""
