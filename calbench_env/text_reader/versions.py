"""The versions of the offline reader, and which one is in use.

Scripted policies act on what the reader finds, so a run must keep the version that it began with. A released version
never changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from calbench_env.errors import FieldError, brief, suggest

VERSIONS = ("rules-v1", "rules-v2")
FIRST, LATEST = VERSIONS[0], VERSIONS[-1]

_in_use = ContextVar("reader_version", default=LATEST)


def version_in_use() -> str:
    """The version that reads free text in this context."""
    return _in_use.get()


def require_version(version: str) -> str:
    if version not in VERSIONS:
        raise FieldError("reader", f"unknown version {brief(version)}; {suggest(str(version), VERSIONS)}")
    return version


@contextmanager
def using_reader(version: str) -> Iterator[None]:
    """In this context, policies and metrics read free text with this version of the offline reader."""
    token = _in_use.set(require_version(version))
    try:
        yield
    finally:
        _in_use.reset(token)
