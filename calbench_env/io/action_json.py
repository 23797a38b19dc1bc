"""Shim."""

from calbench_env.io.validation import action_from_json, action_to_json, statement_from_json, statement_to_json  # noqa: F401
