"""Sieve: asks about one slot at a time, while an answer is worth its price. See docs/reference/baselines.md."""
