"""Compiles and caches functions with Numba. All use of Numba's private names (such as `numba.core`) is in this file."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import cgutils, types
from numba.core.caching import FunctionCache, NullCache
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_jitable, register_model

from calbench_env.errors import InputError
from calbench_env.io.files import digest

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

# Compiled code never allocates, so reference counting (`_nrt`) is off. It would take most of the time of a step.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def source_digest(module: str) -> str:
    """A hash of the whole package that a module is in."""
    folder = Path(*sys.modules[module.partition(".")[0]].__path__)
    return digest(path.read_bytes() for path in sorted(folder.rglob("*.py")))


source_digest(__name__)  # Taken now, so that it is of the code that was imported.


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
    dispatcher._cache = _Cache(function)
    return cast(_F, dispatcher)


def team_act(team: Any, s: Any, sweeps_left: int) -> None:
    """In compiled code, call the function `act` of the team's class, with the same arguments."""


@extending.overload(team_act, jit_options=_OPTIONS, strict=False)  # type: ignore[arg-type]
def _team_act(team: Any, s: Any, sweeps_left: Any) -> Any:
    return team.instance_class.act


class _Cache(NullCache):
    """Like `cache=True`, but a damaged file or a full disk costs only a compilation, and compiling is announced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        names = [each.__name__ for each in function.__globals__.values() if isinstance(each, ModuleType)]
        self._imported = [name for name in names if name.startswith("calbench_")]
        try:
            self._disk: Any = FunctionCache(function)
        except RuntimeError:  # There is no folder that Numba can write to.
            self._disk = NullCache()

    def _key(self, signature: Any) -> object:
        """Numba notices changes only to the function's own file, so add the packages of its imports and arguments."""
        modules = [each.instance_class.__module__ for each in signature if hasattr(each, "instance_class")]
        return signature, *map(source_digest, [__name__, *self._imported, *modules])

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            if loaded := self._disk.load_overload(self._key(sig), target_context):
                return loaded
        except Exception:  # Unpickling a damaged file can raise any exception.
            try:  # Saving reads the index, which may be the damaged file, so empty it.
                self._disk.flush()
            except OSError:
                self._disk.disable()
        # A warning is the lowest level that Python prints when logging has not been set up.
        logging.getLogger("calbench_env").warning(
            "Compiling the vector environment's %s. This can take a minute, and later runs reuse the result.",
            self._name,
        )
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):
            self._disk.save_overload(self._key(sig), cres)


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


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _field(context: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, reference.target.fields.index(name)))


@intrinsic
def _by_reference(context: Any, target: Any) -> Any:
    return _Reference(target)(target), lambda _, builder, __, values: cgutils.alloca_once_value(builder, values[0])


by_reference = cast("Callable[[_T], _T]", _by_reference)
"""Wrap a named tuple of arrays so that calls pass its address. The result is valid until the calling function returns.

Numba passes tuples by value, and copying a `GameState` for each call took a third of the step and compile times.
"""


@intrinsic
def _copy_into(context: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, into = (context.make_array(source)(context, builder, value) for value in values)
        cgutils.raw_memcpy(builder, into.data, given.data, given.nitems, given.itemsize)
        return context.get_dummy_value()

    return (types.void(source, target), generate) if source == target and source.layout == "C" else None


copy_into = cast("Callable[[Any, Any], None]", _copy_into)
"""Copy a contiguous array to the start of another of the same type, which is at least as long, with `memcpy`."""
