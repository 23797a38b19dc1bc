"""The JSON Schema of a reply, for servers that support structured output."""

from typing import Any

from calbench_env.text.settings import TextSettings

_INTEGER, _STRING, _OPTIONAL = {"type": "integer"}, {"type": "string"}, {"type": ["integer", "null"]}
_SLOT = {"slot": _INTEGER}
_MOVE = {"from_slot": _INTEGER, "to_slot": _INTEGER}
_STATEMENTS: dict[str, dict[str, Any]] = {
    "ask": {},
    "propose": _SLOT,
    "available": _SLOT | {"value": {"type": "boolean"}},
    "cost": _SLOT | {"value": _OPTIONAL},
    "score": _SLOT | {"value": _INTEGER},
    "confirm": _SLOT,
    "move": _MOVE,
}


def reply_schema(settings: TextSettings) -> dict[str, Any]:
    """Return the schema. It is the same in every phase, because changing it invalidates the prompt cache."""
    message: dict[str, Any] = {"content": _STRING}
    if settings.statements:
        kinds = {kind: _STATEMENTS[kind] | {"about": _OPTIONAL} for kind in settings.statement_kinds}
        message["statements"] = _list_of("kind", kinds)
    actions: dict[str, dict[str, Any]] = {
        channel: ({"to": _INTEGER} if channel == "dm" else {}) | message for channel in settings.channels
    }
    actions |= {"schedule": _SLOT, "reschedule": _MOVE}
    return _object({"thinking": _STRING, "actions": _list_of("type", actions)})


def _list_of(tag: str, shapes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    options = [_object({tag: {"type": "string", "enum": [name]}} | fields) for name, fields in shapes.items()]
    return {"type": "array", "items": {"anyOf": options}}


def _object(fields: dict[str, Any]) -> dict[str, Any]:
    # OpenAI's strict mode wants every field required, and no other allowed.
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
