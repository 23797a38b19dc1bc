"""Shim."""

from calbench_env.metrics.score import as_vps, individual_strict_scores, strict_score  # noqa: F401
