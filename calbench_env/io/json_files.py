"""Shim."""

from calbench_env.io.files import no_repeated_keys, read_records, to_line  # noqa: F401
