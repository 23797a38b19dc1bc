"""Shim."""

from calbench_eval.results.folder import MismatchError, check_trace, differences  # noqa: F401
