"""Shim."""

from calbench_eval.llm_calls.journal import Spending, spent_in  # noqa: F401
