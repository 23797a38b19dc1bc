"""Shim."""

from calbench_env.text.replies import MAX_REPLY, REPAIRS, BadReplyError, Flaw, Unwrapped, unwrap, without_reasoning  # noqa: F401
