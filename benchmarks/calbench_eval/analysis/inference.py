"""Going: import these from calbench_env.metrics.intervals."""

from calbench_env.metrics.intervals import LEVEL, Grid, difference_of, holm, mean_of, rate_of

__all__ = ["LEVEL", "Grid", "difference_of", "holm", "mean_of", "rate_of"]
