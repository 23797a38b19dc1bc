"""Numbers as text."""

from calbench_env.metrics.intervals import Estimate


def share(rate: float) -> str:
    """A rate as a percentage. Only 0 shows as 0.0%, and only 1 as 100.0%."""
    return "<0.1%" if 0 < rate < 0.0005 else f"{percent(rate):.1f}%"


def percent(rate: float) -> float:
    """A percentage to show with one decimal. It is capped at 99.9 unless the rate is exactly 1."""
    return 100.0 if rate == 1 else min(100 * rate, 99.9)


def money(dollars: float) -> str:
    """Only 0 shows as $0."""
    if 0 < dollars < 0.00005:
        return "<$0.0001"
    return f"${dollars:,.{4 if 0 < dollars < 1 else 2}f}"


def with_interval(estimate: Estimate, decimals: int) -> str:
    """As in `1.2 (0.9 to 1.8)`."""
    ends = "no interval" if estimate.low is None else f"{estimate.low:z.{decimals}f} to {estimate.high:z.{decimals}f}"
    return f"{estimate.mean:z.{decimals}f} ({ends})"
