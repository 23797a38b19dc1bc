"""Turns keywords and JSON into checked settings, actions and statements, with a one-line message for each error."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Annotated, Any, TypeVar, cast, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from calbench_env.errors import MAX_COST, FieldError, InputError, brief, require_known, suggest
from calbench_env.rules.player import Action, Reschedule, Schedule, Send
from calbench_env.rules.statements import Statement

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
NUMBER_AS_NAME = BeforeValidator(lambda value: str(value) if type(value) is int else value)


def validated(validate: Callable[[Any], _T], data: object) -> _T:
    """Call a Pydantic validator, and raise its first error as a `FieldError` such as `calendars[0][3].cost: ...`."""
    try:
        return validate(data)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
    context = first.get("ctx", {})
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    got = brief(first["input"])
    match first["type"]:
        case "value_error" if isinstance(context["error"], FieldError):
            field, problem = f"{field}.{context['error'].field}".strip("."), context["error"].problem
        case "missing" | "too_short":
            problem = "is missing" if first["type"] == "missing" else "is empty"
        case "too_long":
            problem = f"has {context['actual_length']:,} entries; the limit is {context['max_length']:,}"
        case "less_than_equal":
            problem = f"{got} is over the limit of {context['le']:,}"
        case "dict_type" | "model_type":
            problem = f"should be an object, got {got}"
        case _:
            problem = f"{first['msg'].removeprefix('Input ')}, got {got}"
    raise FieldError(field, problem)


class Settings(BaseModel):
    """Immutable keyword settings. A bad or misspelt one raises a `FieldError`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        require_known(values, type(self).model_fields)
        validated(lambda given: BaseModel.__init__(self, **given), values)


def parse_pairs(parts: Sequence[str], example: str) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. The values stay strings, for `Settings` to convert."""
    settings: dict[str, Any] = {}
    for part in parts:
        name, equals, value = part.partition("=")
        if not equals or name in settings:
            raise InputError(f"expected distinct settings such as {example}, got {brief(part)}")
        settings[name] = value
    return settings


_ACTIONS = {"send": Send, "reschedule": Reschedule, "schedule": Schedule}
_STATEMENTS = {kind.kind: kind for kind in get_args(Statement)}


def action_to_json(action: Action) -> dict[str, Any]:
    if not isinstance(action, Send):
        return {"type": "schedule" if isinstance(action, Schedule) else "reschedule", **asdict(action)}
    data = {"type": "send", "to": action.to, "statements": [statement_to_json(s) for s in action.statements]}
    return data | {"text": action.text} if action.text else data


def action_from_json(data: Any, path: str) -> Action:
    """Build an action from JSON. Only its shape is checked here; the rules check its values."""
    if isinstance(data, dict) and isinstance(data.get("statements"), list):
        given = enumerate(data["statements"])
        data = data | {"statements": [statement_from_json(each, f"{path}.statements[{i}]") for i, each in given]}
    return cast(Action, _build(_ACTIONS, "type", data, path))


def statement_from_json(data: Any, path: str) -> Statement:
    return cast(Statement, _build(_STATEMENTS, "kind", data, path))


def statement_to_json(statement: Statement) -> dict[str, Any]:
    names = [name for name in statement.__match_args__ if name != "about" or statement.about is not None]
    return {"kind": statement.kind} | {name: getattr(statement, name) for name in names}


def _build(classes: dict[str, Any], tag: str, data: Any, path: str) -> Any:
    if not isinstance(data, dict):
        raise FieldError(path, f"should be an object, got {brief(data)}")
    fields = dict(data)
    name = str(fields.pop(tag, None))
    if name not in classes:
        raise FieldError(f"{path}.{tag}", f"unknown {tag} {brief(name)}; {suggest(name, classes)}")
    try:
        return classes[name](**fields)
    except TypeError:
        expected = ", ".join(classes[name].__match_args__)
        raise FieldError(path, f"{name} takes {expected}, got {brief(list(fields))}") from None
