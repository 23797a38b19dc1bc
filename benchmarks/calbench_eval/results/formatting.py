"""Figures as text, alike in the terminal, the page and the plots."""

from calbench_env.metrics.intervals import Estimate


def share(rate: float) -> str:
    """Neither one case in thousands nor one exception rounds away."""
    return "<0.1%" if 0 < rate < 0.0005 else f"{percent(rate):.1f}%"


def percent(rate: float) -> float:
    """To show to one decimal place. One failure in thousands must not round to a perfect record."""
    return 100.0 if rate == 1 else min(100 * rate, 99.9)


def plus_minus(estimate: Estimate, places: int) -> str:
    return f"{estimate.mean:z.{places}f} ± {estimate.margin:.{places}f}"
