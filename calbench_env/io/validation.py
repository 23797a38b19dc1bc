"""Pydantic types shared by files and settings, and one-line messages for Pydantic's errors."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from calbench_env.errors import FieldError, InputError, brief, require_known
from calbench_env.limits import MAX_COST

_T = TypeVar("_T")


def _whole(value: object) -> object:
    if type(value) is int:
        return value
    return int(value) if isinstance(value, np.integer) or (isinstance(value, float) and value.is_integer()) else value


def whole_number(low: int | None = None, high: int | None = None) -> tuple[Any, Any]:
    """Annotations for an integer field. It accepts 100.0, but not "100" or True, which Pydantic would convert."""
    return Field(strict=True, ge=low, le=high), BeforeValidator(_whole)


Natural = Annotated[int, *whole_number(0)]
Count = Annotated[int, *whole_number(1)]
Price = Annotated[int, *whole_number(0, MAX_COST)]


def field_error(error: ValidationError) -> FieldError:
    """Convert Pydantic's first error to a `FieldError` such as `calendars[0][3].cost: ...`."""
    first = error.errors(include_url=False)[0]
    context = first.get("ctx", {})
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    got = brief(first["input"])
    match first["type"]:
        case "value_error" if isinstance(context["error"], FieldError):
            field, problem = f"{field}.{context['error'].field}".strip("."), context["error"].problem
        case "missing":
            problem = "is missing"
        case "too_long":
            problem = f"has {context['actual_length']:,} entries; the limit is {context['max_length']:,}"
        case "too_short":
            problem = "is empty"
        case "less_than_equal":
            problem = f"{got} is over the limit of {context['le']:,}"
        case "dict_type" | "model_type":
            problem = f"should be an object, got {got}"
        case _:
            problem = f"{first['msg'].removeprefix('Input ')}, got {got}"
    return FieldError(field, problem)


def validated(validate: Callable[[Any], _T], data: object) -> _T:
    """Call a Pydantic validator, and raise its first error as a `FieldError`."""
    try:
        return validate(data)
    except ValidationError as error:
        raise field_error(error) from None


class Settings(BaseModel):
    """Immutable keyword settings. A bad or misspelt one raises a `FieldError`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        require_known(values, type(self).model_fields)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise field_error(error) from None


def parse_pairs(parts: Sequence[str], example: str) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. The values stay strings, for `Settings` to convert."""
    settings: dict[str, Any] = {}
    for part in parts:
        name, equals, value = part.partition("=")
        if not equals or name in settings:
            raise InputError(f"expected distinct settings such as {example}, got {brief(part)}")
        settings[name] = value
    return settings
