"""Makes the records that views hold read-only, even for `object.__setattr__`, which a frozen dataclass allows.

The engine, the seats and later games share these records. Copies for each view, or properties, would slow every game.
So each field gets CPython's own read-only descriptor, which is as fast as a slot. Python has no syntax for one, and it
is made through the stable C API.
"""

import ctypes
from dataclasses import fields
from functools import update_wrapper
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type[Any])

_PY_TP_MEMBERS, _PY_READONLY = 72, 1


class _MemberDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
    )


_Members = ctypes.POINTER(_MemberDef)
_get_slot = ctypes.PYFUNCTYPE(_Members, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
_new_member = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, _Members)(("PyDescr_NewMember", ctypes.pythonapi))

_definitions: list[_MemberDef] = []  # A descriptor points to its definition, but does not keep it alive.
_writable: dict[type, dict[str, Any]] = {}


class Record:
    """The base of a class that `read_only` decorates."""

    __slots__ = ()
    __class__ = property(type)  # Or a `Cost` could be turned into a `Score`.

    def __init_subclass__(cls) -> None:
        """A user's subclass gets writable fields, which its own `__init__` may need."""
        for base in cls.__bases__:
            for name, slot in _writable.get(base, {}).items():
                if name not in vars(cls):
                    setattr(cls, name, slot)


def read_only(cls: _Class) -> _Class:
    """Decorate a frozen dataclass with slots, so that only construction and unpickling can set its fields."""
    slots = _writable[cls] = {field.name: vars(cls)[field.name] for field in fields(cls)}
    for member in _get_slot(cls, _PY_TP_MEMBERS)[: len(slots)]:
        _definitions.append(locked := _MemberDef(member.name, member.type, member.offset, _PY_READONLY, None))
        setattr(cls, ctypes.string_at(member.name).decode(), _new_member(cls, ctypes.pointer(locked)))

    setters = {f"set_{name}": slot.__set__ for name, slot in slots.items()}
    init = _replace_init(cls, [f"set_{name}(self, {name})" for name in slots], setters)
    set_subclass_state = cls.__setstate__

    def set_state(self: Any, state: list[Any]) -> None:
        if type(self) is cls:
            init(self, *state)
        else:
            set_subclass_state(self, state)

    cls.__setstate__ = set_state
    return cls


def quick_init(cls: _Class) -> _Class:
    """Decorate a frozen dataclass without slots, so that it is made in a third of the time."""
    _replace_init(cls, ["_own = self.__dict__", *(f"_own[{each.name!r}] = {each.name}" for each in fields(cls))], {})
    return cls


def _replace_init(cls: type[Any], body: list[str], scope: dict[str, Any]) -> Any:
    """It is generated, as a dataclass's own is, since a loop over the fields would take twice as long."""
    exec(f"def __init__(self, {', '.join(field.name for field in fields(cls))}): {'; '.join(body)}", scope)
    init = scope["__init__"]
    init.__defaults__ = cls.__init__.__defaults__
    cls.__init__ = update_wrapper(init, cls.__init__)
    return init
