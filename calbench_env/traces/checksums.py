"""Shim."""

from calbench_env.traces.files import checksum_holds, with_checksum  # noqa: F401
