"""Passes a named tuple of arrays by its address.

Numba passes a tuple by value, and a table is over a hundred words. Copying those for each call took a third of the
time of a step, and of the time to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

_T = TypeVar("_T")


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
def _refer(context: Any, target: Any) -> Any:
    return _Reference(target)(target), lambda _, builder, __, values: cgutils.alloca_once_value(builder, values[0])


refer = cast("Callable[[_T], _T]", _refer)
"""Its result has the tuple's fields, and lasts until the function that called it returns."""
