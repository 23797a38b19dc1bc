"""How functions are compiled, and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

_F = TypeVar("_F", bound=Callable[..., Any])

# Nothing compiled allocates. So reference counts can go (`_nrt`), which would take most of the time of a step.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: _F) -> _F:
    """For a function that only compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def entry_point(function: _F) -> _F:
    """For a function that Python calls. It releases the GIL, and is cached with all that it calls."""
    try:
        return cast(_F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # There is no folder that Numba can write to.
        return cast(_F, numba.njit(nogil=True, **_OPTIONS)(function))


def source_digest() -> str:
    """Of all the code that a kernel could be built from."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
