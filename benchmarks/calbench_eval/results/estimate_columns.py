"""An estimate as three columns of a table: its mean, and the ends of its interval."""

from collections.abc import Mapping, Sequence
from typing import Any

from calbench_env.metrics.intervals import Estimate

_ENDS = ("", "_low", "_high")


def with_ends(figures: Sequence[str]) -> list[str]:
    return [name + end for name in figures for end in _ENDS]


def estimate_columns(figures: Mapping[str, Estimate | None]) -> dict[str, Any]:
    return {
        name + end: value
        for name, estimate in figures.items()
        if estimate is not None
        for end, value in zip(_ENDS, (estimate.mean, estimate.low, estimate.high), strict=True)
    }
