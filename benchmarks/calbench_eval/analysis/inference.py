"""Intervals and tests over tasks and training seeds, on plain numbers. See docs/reference/statistics.md."""

from collections.abc import Sequence
from math import ceil, exp, hypot, log, prod, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env.metrics.intervals import Estimate, t_interval, wilson_interval
from calbench_env.metrics.sums import ordered_sum

LEVEL = 0.05
MOST_FLIPPED = 100
SIZE_STEPS = 120
_ROUNDING = 1e-12
_SMALLEST_POOLED_P = 1e-30

Grid = NDArray[np.float64]
"""One figure of one team: a row for each training seed, and a column for each task. Most teams have one row."""


class Difference(NamedTuple):
    estimate: Estimate
    p: float | None
    """The two-sided p-value for no difference. None with only one task."""


class _Variance(NamedTuple):
    """One part of the variance of a mean, and the degrees of freedom of its estimate."""

    value: float
    freedom: int


def mean_of(grid: Grid) -> Estimate:
    """The mean, with a 95% interval for the spread between tasks and, if there are several, between seeds."""
    by_task = grid.mean(axis=0)
    return _widened(t_interval(by_task.tolist()), _variances(by_task, [grid]))


def rate_of(grid: Grid) -> Estimate:
    """A success rate, with its Wilson interval over tasks widened by the spread between seeds."""
    rate = wilson_interval(grid.mean(axis=0).tolist())
    if len(grid) == 1 or rate.low is None:
        return rate
    seeds = _margin([_between_seeds(grid)], LEVEL)
    low, high = rate.mean - hypot(rate.mean - rate.low, seeds), rate.mean + hypot(rate.margin, seeds)
    return Estimate(rate.mean, max(0.0, low), min(1.0, high))


def difference_of(ours: Grid, theirs: Grid) -> Difference:
    """`ours` minus `theirs`, which have the same tasks in the same order. Their seeds are independent."""
    from scipy.special import stdtr  # Slow to import.

    first, second = ours.sum(axis=0) / len(ours), theirs.sum(axis=0) / len(theirs)
    gaps = first - second
    # Averaging repeats can leave equal figures a rounding error apart, in the same direction on every task.
    gaps[np.abs(gaps) <= _ROUNDING * np.abs(first)] = 0
    values: list[float] = gaps.tolist()
    estimate, count = t_interval(values), len(values)
    if count < 2:
        return Difference(estimate, None)
    centred = gaps - estimate.mean
    error = sqrt(centred @ centred / (count - 1) / count)
    p = 2 * float(stdtr(count - 1, -abs(estimate.mean) / error)) if error else 0.0
    # The t test alone is too sure on few tasks or tied values: it gives 0 for two equal differences.
    p = max(p, sign_flip_p(values))
    if parts := _variances(gaps, [ours, theirs]):
        return Difference(_widened(estimate, parts), max(p, _level_at(abs(estimate.mean), parts)))
    return Difference(estimate, p)


def sign_flip_p(gaps: Sequence[float]) -> float:
    """The paired permutation test of the mean. With too many differences, only the least that it could give.

    Sizes are rounded up to whole steps, so that every pattern of signs can be counted. That ignores the signs, so the
    test stays exact. scipy.stats.permutation_test samples the patterns, and is too slow for a report's many tests.
    """
    gaps = [gap for gap in gaps if gap]
    if not gaps or len(gaps) > MOST_FLIPPED or min(gaps) > 0 or max(gaps) < 0:
        return min(1.0, 2.0 ** (1 - len(gaps)))
    step = max(map(abs, gaps)) / SIZE_STEPS * (1 + _ROUNDING)
    sizes = [ceil(abs(gap) / step) for gap in gaps]
    positive = sum(size for size, gap in zip(sizes, gaps, strict=True) if gap > 0)
    # patterns[n] counts the patterns in which the sizes with the rarer sign add up to n.
    patterns = np.zeros(min(positive, sum(sizes) - positive) + 1)
    patterns[0] = 1
    for size in sizes:
        if size < len(patterns):
            patterns[size:] += patterns[:-size].copy()
    return min(1.0, float(patterns.sum()) * 2.0 ** (1 - len(gaps)))


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction of a family of p-values. None stands for a test that was not made.

    statsmodels' multipletests gives the same figures, but runs the garbage collector at each call.
    """
    tested = sorted((p, index) for index, p in enumerate(values) if p is not None)
    corrected: list[float | None] = [None] * len(values)
    highest = 0.0
    for rank, (p, index) in enumerate(tested):
        corrected[index] = highest = min(1.0, max(highest, (len(tested) - rank) * p))
    return corrected


def _variances(by_task: Grid, grids: Sequence[Grid]) -> list[_Variance]:
    """Split the variance of the mean of `by_task`, with seeds and tasks as crossed random effects. Empty if no pool."""
    pooled, tasks = [grid for grid in grids if len(grid) > 1], len(by_task)
    if not pooled or tasks < 2:
        return []
    # The noise of single games is in the spread of both the seeds' means and the tasks' means, and must count once.
    noise = ordered_sum(_residual_variance(grid) / len(grid) for grid in pooled)
    between_tasks = _Variance(max(0.0, float(by_task.var(ddof=1)) - noise) / tasks, tasks - 1)
    return [between_tasks, *map(_between_seeds, pooled)]


def _between_seeds(grid: Grid) -> _Variance:
    return _Variance(float(grid.mean(axis=1).var(ddof=1)) / len(grid), len(grid) - 1)


def _residual_variance(grid: Grid) -> float:
    residuals = grid - grid.mean(axis=0) - grid.mean(axis=1, keepdims=True) + grid.mean()
    return float((residuals**2).sum() / prod(size - 1 for size in grid.shape))


def _margin(parts: Sequence[_Variance], level: float) -> float:
    """Each part has its own t quantile, since a few seeds say little about their variance, however many the tasks."""
    from scipy.special import stdtrit

    return sqrt(ordered_sum(float(stdtrit(part.freedom, level / 2)) ** 2 * part.value for part in parts))


def _widened(estimate: Estimate, parts: Sequence[_Variance]) -> Estimate:
    if not parts:
        return estimate
    margin = max(estimate.margin, _margin(parts, LEVEL))
    return Estimate(estimate.mean, estimate.mean - margin, estimate.mean + margin)


def _level_at(distance: float, parts: Sequence[_Variance]) -> float:
    """The p-value that goes with `_margin`: the level at which the margin equals `distance`."""
    from scipy.optimize import brentq

    def excess(log_level: float) -> float:
        return _margin(parts, exp(log_level)) - distance

    if excess(0) >= 0:
        return 1.0
    if excess(log(_SMALLEST_POOLED_P)) <= 0:
        return _SMALLEST_POOLED_P
    return exp(brentq(excess, log(_SMALLEST_POOLED_P), 0))
