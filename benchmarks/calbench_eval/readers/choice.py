"""Shim."""

from calbench_eval.llm_calls.judge import DEFAULT_READER, SHARED_SETTINGS, Reader, choose_reader  # noqa: F401
