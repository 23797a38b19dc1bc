"""A mean over games, with its 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, nan, sqrt

_Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """A mean over games. One game gives no interval."""

    mean: float
    low: float | None
    high: float | None

    @property
    def margin(self) -> float:
        """How far the interval reaches above the mean; NaN if there is none."""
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
    """Each game counts as one trial, since its meetings are not independent.

    A t interval would have no width at 100%, and so claim that the team can never fail.
    """
    count = len(rates)
    mean, pull = fsum(rates) / count, _Z**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    margin = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(mean, 0.0 if mean == 0 else centre - margin, 1.0 if mean == 1 else centre + margin)
