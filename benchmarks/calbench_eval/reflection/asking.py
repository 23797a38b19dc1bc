"""Shim."""

from calbench_eval.llm_calls.reflection import reflect  # noqa: F401
