"""Shim."""

from calbench_env.exposure.measure import (  # noqa: F401
    Cell,
    Content,
    Prior,
    changed_calendar,
    changed_tasks,
    checked_prior,
    contents_of,
    entropy,
    prior_of,
    sample_cells,
)
