"""Actions and statements as JSON."""

from typing import Any, get_args

from calbench_env.errors import FieldError, brief, suggest
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send
from calbench_env.rules.statements import Statement

_ACTIONS = {"send": Send, "reschedule": Reschedule, "schedule": Schedule}
_STATEMENTS = {kind.kind: kind for kind in get_args(Statement)}


def action_to_json(action: Action) -> dict[str, Any]:
    if isinstance(action, Schedule):
        return {"type": "schedule", "slot": action.slot}
    if isinstance(action, Reschedule):
        return {"type": "reschedule", "from_slot": action.from_slot, "to_slot": action.to_slot}
    data = {"type": "send", "to": action.to, "statements": [statement_to_json(s) for s in action.statements]}
    return data | {"text": action.text} if action.text else data


def action_from_json(data: Any, path: str) -> Action:
    """Build an action from JSON. Only its shape is checked here; the rules check its values."""
    if isinstance(data, dict) and isinstance(data.get("statements"), list):
        given = enumerate(data["statements"])
        data = data | {"statements": [statement_from_json(each, f"{path}.statements[{i}]") for i, each in given]}
    action: Action = _build(_ACTIONS, "type", data, path)
    return action


def statement_from_json(data: Any, path: str) -> Statement:
    statement: Statement = _build(_STATEMENTS, "kind", data, path)
    return statement


def statement_to_json(statement: Statement) -> dict[str, Any]:
    data = {"kind": statement.kind} | {name: getattr(statement, name) for name in statement.__match_args__}
    if statement.about is None:
        del data["about"]
    return data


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
