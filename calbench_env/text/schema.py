"""The JSON Schema of a reply, for servers that support structured output."""

from typing import Any

from calbench_env.text.settings import TextSettings

_INTEGER, _STRING, _OPTIONAL = {"type": "integer"}, {"type": "string"}, {"type": ["integer", "null"]}
_SLOT = {"slot": _INTEGER}
_MOVE = {"from_slot": _INTEGER, "to_slot": _INTEGER}
_ABOUT = {"about": _OPTIONAL}
_STATEMENTS: dict[str, dict[str, Any]] = {
    "ask": {},  # It says nothing of any calendar, so it needs no `about`.
    "propose": _SLOT | _ABOUT,
    "available": _SLOT | {"value": {"type": "boolean"}} | _ABOUT,
    "cost": _SLOT | {"value": _OPTIONAL} | _ABOUT,
    "score": _SLOT | {"value": _INTEGER} | _ABOUT,
    "confirm": _SLOT | _ABOUT,
    "move": _MOVE | _ABOUT,
}


def reply_schema(settings: TextSettings) -> dict[str, Any]:
    """Return the schema. It is the same in every phase, because changing it invalidates the prompt cache."""
    message: dict[str, Any] = {"content": _STRING}
    if settings.statements:
        message["statements"] = _list_of("kind", {kind: _STATEMENTS[kind] for kind in settings.statement_kinds})
    actions: dict[str, dict[str, Any]] = {
        channel: ({"to": _INTEGER} if channel == "dm" else {}) | message for channel in settings.channels
    }
    actions |= {"schedule": _SLOT, "reschedule": _MOVE}
    return _object({"thinking": _STRING, "actions": _list_of("type", actions)})


def _list_of(tag: str, shapes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Names with the same fields share one option, since Anthropic's strict mode allows only 16 unions in all."""
    alike = {tuple(name for name in shapes if shapes[name] == fields): fields for fields in shapes.values()}
    options = [_object({tag: {"type": "string", "enum": list(names)}} | fields) for names, fields in alike.items()]
    return {"type": "array", "items": {"anyOf": options}}


def _object(fields: dict[str, Any]) -> dict[str, Any]:
    # OpenAI's strict mode wants every field required, and no other allowed.
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
