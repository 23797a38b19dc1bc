"""Shim."""

from calbench_env.encoding.features import encode_state, state_size  # noqa: F401
