"""A sum of floats that is the same under every version of Python."""

from collections.abc import Iterable


def ordered_sum(values: Iterable[float]) -> float:
    """Add floats from left to right. The built-in `sum` does so only before Python 3.12, and rounds otherwise since."""
    total = 0.0
    for value in values:
        total += value
    return total
