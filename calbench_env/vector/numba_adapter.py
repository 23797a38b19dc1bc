"""Compiles and caches functions with Numba. All use of Numba's private names (such as `numba.core`) is in this file."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils, event, types
from numba.core.caching import FunctionCache
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_jitable, register_model

from calbench_env.errors import InputError

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

# Compiled code never allocates, so reference counting (`_nrt`) is off. It would take most of the time of a step.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def require_jit() -> None:
    """Raise if Numba is turned off. The compiled functions use Numba's intrinsics, so they cannot run as Python."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise InputError("the vector environment needs Numba's compiler; unset NUMBA_DISABLE_JIT, or use env()")


def compiled(function: _F) -> _F:
    """Make a function callable from compiled code."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: _F) -> _F:
    """Like `compiled`, but the function's body replaces each call, so its arguments and result are not copied."""
    return register_jitable(inline="always", **_OPTIONS)(function)


def entry_point(function: _F) -> _F:
    """Compile a function for Python to call. It releases the GIL, and is cached on disk with everything it calls."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # There is no folder that Numba can write to.
        dispatcher._cache = _Cache(function)  # type: ignore[no-untyped-call]
    event.register("numba:compile", _Announcer(dispatcher))
    return cast(_F, dispatcher)


class _Announcer(event.Listener):
    """Says that an entry point is being compiled. Numba sends no such event when it loads one from the cache."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def on_start(self, event: Any) -> None:
        if event.data["dispatcher"] is self._dispatcher:
            # A warning is the lowest level that Python prints when logging has not been set up.
            logging.getLogger("calbench_env").warning(
                "Compiling the vector environment's %s. This can take a minute, and later runs reuse the result.",
                self._dispatcher.__name__,
            )

    def on_end(self, event: Any) -> None:
        """Do nothing. A listener must have this method."""


class _Cache(FunctionCache):
    """What `cache=True` installs, except that a damaged file or a full disk costs only a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # Unpickling a damaged file can raise any exception.
            try:  # Saving reads the index, which may be the damaged file, so empty it.
                self.flush()  # type: ignore[no-untyped-call]
            except OSError:
                self.disable()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


@cache
def source_digest() -> str:
    """Hash all the source files that compiled code could depend on.

    Numba keys its cache on an entry point's own file and closure only, so each entry point's closure holds this.
    """
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


@register_model(_Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)  # type: ignore[no-untyped-call]


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.target.fields, reference.target, strict=True)).get(name)


def _field(context: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, reference.target.fields.index(name)))


lower_getattr_generic(_Reference)(_field)


@intrinsic
def _by_reference(context: Any, target: Any) -> Any:
    return _Reference(target)(target), lambda _, builder, __, values: cgutils.alloca_once_value(builder, values[0])


by_reference = cast("Callable[[_T], _T]", _by_reference)
"""Wrap a named tuple of arrays so that calls pass its address. The result is valid until the calling function returns.

Numba passes tuples by value, and copying a `GameState` for each call took a third of the step and compile times.
"""


@intrinsic
def _copy_row(context: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, into = (context.make_array(source)(context, builder, value) for value in values)
        cgutils.raw_memcpy(builder, into.data, given.data, into.nitems, into.itemsize)
        return context.get_dummy_value()

    return (types.void(source, target), generate) if source == target and source.layout == "C" else None


copy_row = cast("Callable[[Any, Any], None]", _copy_row)
"""Copy a contiguous array into another of the same type and length, with `memcpy`."""
