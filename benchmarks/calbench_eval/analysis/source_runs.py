"""Shim."""

from calbench_eval.analysis.records import SourceRun, open_sources  # noqa: F401
