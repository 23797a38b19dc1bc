"""Shim."""

from calbench_env.io.files import FolderFormat  # noqa: F401
