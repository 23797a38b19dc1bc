"""Shim."""

from calbench_env.traces.files import Exchanges, Result, result_of, usage_by_seat  # noqa: F401
