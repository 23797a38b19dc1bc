"""95% intervals and paired tests for figures with heavy tails. docs/reference/statistics.md gives the method.

A t interval is too sure here, since a sample often misses a team's few costly games. So each end of ours is a t bound
with two corrections: the sample gets one more task on that side, and the bound moves out if the sample leans that way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import exp, fsum, hypot, log, prod, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.05
FEWEST_TASKS = 5
# A small sample understates its skew and its extremes. These factors were chosen by simulation.
_SKEW_FACTOR = 1.5
_TAIL_FACTOR = 2
_ROUNDING = 1e-12
_SMALLEST_P = 1e-30

Grid = NDArray[np.float64]
"""One figure of one team: a row for each training seed, and a column for each task. Most teams have one row."""
_Margin = Callable[[float], float]
"""The distance from a mean to one end of its interval, at a given two-sided level."""


@dataclass(frozen=True)
class Estimate:
    """A mean over games and its 95% confidence interval. `low` and `high` are None if there is no interval."""

    mean: float
    low: float | None
    high: float | None


class Difference(NamedTuple):
    estimate: Estimate
    p: float | None
    """The two-sided p-value for no difference. None if the tasks are too few for a test."""


def mean_of(grid: Grid, negligible: float = 0, tail: float = _TAIL_FACTOR) -> Estimate:
    """The mean over tasks and seeds. It has no interval unless the tasks vary by more than `negligible`."""
    values = grid.mean(axis=0)
    mean = fsum(values) / len(values)
    if len(values) < FEWEST_TASKS or np.ptp(grid) <= max(negligible, _ROUNDING * abs(mean)):
        return Estimate(mean, None, None)
    below = _margin(-values, tail * (mean - values.min()), [grid])
    above = _margin(values, tail * (values.max() - mean), [grid])
    return Estimate(mean, mean - below(LEVEL), mean + above(LEVEL))


def rate_of(grid: Grid) -> Estimate:
    """A success rate, with its Wilson interval. Each task is one trial, since its meetings are not independent."""
    from scipy.special import ndtri  # Slow to import.

    tasks = grid.shape[1]
    mean, weight = fsum(grid.mean(axis=0)) / tasks, float(ndtri(LEVEL / 2)) ** 2 / tasks
    centre = (mean + weight / 2) / (1 + weight)
    margin = sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    seeds = _seeds_margin([grid], LEVEL)
    low, high = mean - hypot(mean - centre + margin, seeds), mean + hypot(centre + margin - mean, seeds)
    return Estimate(mean, 0.0 if mean == 0 else max(0.0, low), 1.0 if mean == 1 else min(1.0, high))


def difference_of(ours: Grid, theirs: Grid, negligible: float = 0) -> Difference:
    """`ours` minus `theirs`, on the same tasks in the same order. Their seeds are independent.

    There is no interval and no test unless the teams differ by more than `negligible` on some task.
    """
    first, second = ours.mean(axis=0), theirs.mean(axis=0)
    gaps = first - second
    # Averaging repeats can leave equal figures a rounding error apart, in the same direction on every task.
    gaps[np.abs(gaps) <= _ROUNDING * np.abs(first)] = 0
    mean = fsum(gaps) / len(gaps)
    if len(gaps) < FEWEST_TASKS or np.abs(gaps).max() <= negligible:
        return Difference(Estimate(mean, None, None), None)
    # Teams that played alike on these tasks may part on another, by half as much as their own results ever vary.
    spread = max(float(np.abs(own - own.mean()).max()) for own in (first, second)) / 2
    below, above = _margin(-gaps, spread, [ours, theirs]), _margin(gaps, spread, [ours, theirs])
    # No test can be surer than the chance that every gap has the same sign.
    p = max(_level_at(abs(mean), below if mean > 0 else above), 2.0 ** (1 - int(np.count_nonzero(gaps))))
    if spread <= _ROUNDING * abs(mean) and len(ours) == len(theirs) == 1:  # Neither team's figure ever varied.
        return Difference(Estimate(mean, None, None), p)
    return Difference(Estimate(mean, mean - below(LEVEL), mean + above(LEVEL)), p)


def ratio_of(tops: Grid, bottoms: Grid, strata: Sequence[str]) -> Estimate:
    """The ratio of two means on the same tasks, by the delta method. Each stratum's share of the tasks is fixed."""
    ratio = fsum(tops) / fsum(bottoms)
    names, places = np.unique(strata, return_inverse=True)
    if len(tops) < max(FEWEST_TASKS, len(names) + 1):
        return Estimate(ratio, None, None)
    errors = (tops - ratio * bottoms) / bottoms.mean()
    errors -= (np.bincount(places, errors) / np.bincount(places))[places]
    errors *= sqrt((len(tops) - 1) / (len(tops) - len(names)))  # Each stratum's mean takes a degree of freedom.
    # Scores are bounded, so the extra task need lie no further out than the furthest that was seen.
    return replace(mean_of(ratio + errors[np.newaxis], tail=1), mean=ratio)


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction of a family of p-values, which SciPy lacks. None stands for a test that was not made."""
    tested = sorted((p, index) for index, p in enumerate(values) if p is not None)
    corrected: list[float | None] = [None] * len(values)
    highest = 0.0
    for rank, (p, index) in enumerate(tested):
        corrected[index] = highest = min(1.0, max(highest, (len(tested) - rank) * p))
    return corrected


def _margin(values: Grid, unseen: float, grids: Sequence[Grid]) -> _Margin:
    """The upper margin of the mean of `values`, with one more task that lies `unseen` above that mean."""
    tasks = len(values)
    shift = unseen / (tasks + 1)
    centred = np.concatenate((values - values.sum() / tasks, [unseen])) - shift
    deviation = sqrt(centred @ centred / tasks)
    skew = max(0.0, float(centred**2 @ centred) / (tasks + 1) / deviation**3) if deviation else 0.0
    pooled = [grid for grid in grids if len(grid) > 1]
    share = _share_of_tasks(values, pooled) if pooled else 1.0

    def margin(level: float) -> float:
        t = _t_quantile(tasks, level)
        t += _SKEW_FACTOR * skew * (2 * t**2 + 1) / (6 * sqrt(tasks + 1))  # The Cornish-Fisher term for skew.
        over_tasks = float(shift + t * deviation / sqrt(tasks + 1))
        return max(over_tasks, hypot(share * over_tasks, _seeds_margin(pooled, level))) if pooled else over_tasks

    return margin


def _share_of_tasks(values: Grid, pooled: Sequence[Grid]) -> float:
    """The part of the tasks' spread that is not the noise of single games, which the seeds' spread has as well."""
    noise = 0.0
    for grid in pooled:
        residuals = grid - grid.mean(axis=0) - grid.mean(axis=1, keepdims=True) + grid.mean()
        noise += (residuals**2).sum() / prod(size - 1 for size in grid.shape) / len(grid)
    variance = values.var(ddof=1)
    return sqrt(1 - noise / variance) if variance > noise else 0.0


def _seeds_margin(grids: Sequence[Grid], level: float) -> float:
    """Each pool has its own t quantile, since a few seeds say little about their variance, however many the tasks."""
    pools = [grid.mean(axis=1) for grid in grids if len(grid) > 1]
    return hypot(*(_t_quantile(len(means) - 1, level) * means.std(ddof=1) / sqrt(len(means)) for means in pools))


@lru_cache(maxsize=1024)
def _t_quantile(freedom: int, level: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, level / 2))


def _level_at(distance: float, margin: _Margin) -> float:
    """The p-value that goes with an interval: the level at which its margin equals `distance`."""
    from scipy.optimize import brentq

    if margin(1) >= distance:
        return 1.0
    if margin(_SMALLEST_P) <= distance:
        return _SMALLEST_P
    return exp(brentq(lambda log_level: margin(exp(log_level)) - distance, log(_SMALLEST_P), 0, xtol=1e-7))
