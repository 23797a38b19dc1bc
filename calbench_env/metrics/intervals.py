"""Means over games, with 95% confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, nan, sqrt

_Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """A mean over games and its 95% confidence interval. `low` and `high` are None if there is no interval."""

    mean: float
    low: float | None
    high: float | None

    @property
    def margin(self) -> float:
        """The distance from the mean to the top of the interval, or NaN if there is no interval."""
        return nan if self.high is None else self.high - self.mean


def t_interval(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # Slow to import, and needed only once the games are over.

    count = len(values)
    mean = fsum(values) / count
    if count < 2:
        return Estimate(mean, None, None)
    error = sqrt(fsum((value - mean) ** 2 for value in values) / (count - 1) / count)
    margin = float(stdtrit(count - 1, 0.975)) * error
    return Estimate(mean, mean - margin, mean + margin)


def wilson_interval(rates: Sequence[float]) -> Estimate:
    """The Wilson interval of a success rate. Each game is one trial, since its meetings are not independent.

    A t interval would have zero width at 100%, and so claim that the team can never fail.
    """
    count = len(rates)
    mean, z2_over_n = fsum(rates) / count, _Z**2 / count
    centre = (mean + z2_over_n / 2) / (1 + z2_over_n)
    margin = sqrt(z2_over_n * mean * (1 - mean) + z2_over_n**2 / 4) / (1 + z2_over_n)
    return Estimate(mean, 0.0 if mean == 0 else centre - margin, 1.0 if mean == 1 else centre + margin)
