"""Parses a reply into a turn. Only its shape and the settings are checked here; the rules check the values."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from calbench_env.errors import FieldError, brief
from calbench_env.io.action_json import statement_from_json
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send, Turn, Unreadable
from calbench_env.rules.calendar import Meeting
from calbench_env.rules.statements import Statement
from calbench_env.rules.view import View
from calbench_env.text.settings import CHANNELS, TextSettings
from calbench_env.text.unwrapping import MAX_REPLY, BadReplyError, Flaw, unwrap, without_reasoning

_MESSAGE = ("content", "statements", "meeting_id")
_FIELDS = {
    "dm": ("to", *_MESSAGE),
    "participant_groupchat": _MESSAGE,
    "all_groupchat": _MESSAGE,
    "schedule": ("slot", "meeting_id", "item_id"),
    "reschedule": ("from_slot", "to_slot", "meeting_id", "item_id"),
}
_ANY_FIELD = {name for names in _FIELDS.values() for name in names}
_ACTION_KEYS = {*_ANY_FIELD, *_FIELDS, "type", "action", "message", "messages", "statement"} - {"meeting_id"}


@dataclass(frozen=True)
class ParsedReply:
    turn: Turn
    """For a bad reply, one `Unreadable`, which the game rejects with its reason."""
    answer: str
    """The reply as the seat's later prompts show it."""
    flaws: tuple[Flaw, ...]


def parse_reply(reply: str, view: View, settings: TextSettings, cut_off: bool = False) -> ParsedReply:
    if len(reply) > MAX_REPLY:
        reason = f"the reply has {len(reply):,} characters; the limit is {MAX_REPLY:,}"
        return ParsedReply([Unreadable(reason)], "", (Flaw.MALFORMED,))
    answer = without_reasoning(reply)
    flaws = [Flaw.REASONING] if answer != reply else []
    turn: Turn
    try:
        unwrapped = unwrap(answer, cut_off)
        flaws += unwrapped.repairs
        _refuse_misplaced_keys(unwrapped.data)
        actions = _require_list(unwrapped.data["actions"], "actions")
        turn = [_action(data, f"actions[{index}]", view, settings) for index, data in enumerate(actions)]
    except (BadReplyError, FieldError) as error:
        flaws.append(error.flaw if isinstance(error, BadReplyError) else Flaw.BAD_ACTION)
        turn = [Unreadable(str(error))]
    return ParsedReply(turn, answer, tuple(flaws))


def _refuse_misplaced_keys(data: dict[str, Any]) -> None:
    """Refuse action fields at the top level. Ignoring them could turn a misplaced action into a pass."""
    for name, value in data.items():
        if name in _ACTION_KEYS and value not in (None, "", []):
            raise FieldError(name, 'cannot stand beside "actions"; it belongs inside an action in that list')


def _require_list(value: Any, path: str) -> list[Any]:
    if not isinstance(value, list):
        raise FieldError(path, f"should be a list, got {brief(value)}")
    return value


def _action(data: Any, path: str, view: View, settings: TextSettings) -> Action:
    if not isinstance(data, dict):
        raise FieldError(path, f"should be an object, got {brief(data)}")
    offered, kind = (*settings.channels, "schedule", "reschedule"), data.get("type")
    if settings.statements and data.get("kind", kind) in settings.statement_kinds and kind not in offered:
        raise FieldError(path, 'is a statement; put it in the list "statements" of a message')
    if not isinstance(kind, str) or kind not in offered:
        raise FieldError(f"{path}.type", f"should be one of {', '.join(offered)}, got {brief(kind)}")
    given = {name: value for name, value in data.items() if value is not None and name != "type"}
    for name in given.keys() - set(_FIELDS[kind]):
        # Ignore extra keys such as "justification", but refuse one that looks like a real field.
        if name in _ANY_FIELD or get_close_matches(name[:64].lower(), _FIELDS[kind], cutoff=0.8):
            raise FieldError(path, f"{kind} takes only {', '.join(_FIELDS[kind])}")
    for name in ("to", "slot", "from_slot", "to_slot"):
        if name in _FIELDS[kind] and type(given.get(name)) is not int:
            problem = f"should be an integer, got {brief(given[name])}" if name in given else "is missing"
            raise FieldError(f"{path}.{name}", problem)
    _check_ids(given, path, kind, view)
    if kind in CHANNELS:
        return _message(given, path, kind, view, settings)
    return Schedule(given["slot"]) if kind == "schedule" else Reschedule(given["from_slot"], given["to_slot"])


def _check_ids(given: dict[str, Any], path: str, kind: str, view: View) -> None:
    valid_ids = {"meeting_id": [view.meeting.id], "item_id": [view.meeting.id]}
    if kind in CHANNELS:
        valid_ids["meeting_id"] += [item.id for item in view.calendar if isinstance(item, Meeting)]
    elif kind == "reschedule":
        item = view.calendar[given["from_slot"]] if 0 <= given["from_slot"] < view.num_slots else None
        if item is None:
            return  # The rules will reject this with a clearer reason.
        valid_ids["item_id"] = [item.id]
        if isinstance(item, Meeting):
            valid_ids["meeting_id"].insert(0, item.id)
    for name, ids in valid_ids.items():
        if name in given and (type(given[name]) is not int or given[name] not in ids):
            raise FieldError(f"{path}.{name}", f"should be {ids[0]} or left out, got {brief(given[name])}")


def _message(given: dict[str, Any], path: str, channel: str, view: View, settings: TextSettings) -> Send:
    text = given.get("content", "")
    if not isinstance(text, str):
        raise FieldError(f"{path}.content", f"should be a string, got {brief(text)}")
    listed = _require_list(given.get("statements", []), f"{path}.statements")
    statements = [_statement(data, f"{path}.statements[{index}]", settings) for index, data in enumerate(listed)]
    if not text.strip() and not statements:
        raise FieldError(path, f"a message needs {'content or statements' if settings.statements else 'content'}")
    if channel == "dm":
        return Send([given["to"]], statements, text)
    everyone = [agent for agent in range(view.num_agents) if agent != view.agent]
    return Send(everyone if channel == "all_groupchat" else view.others, statements, text)


def _statement(data: Any, path: str, settings: TextSettings) -> Statement:
    if not settings.statements:
        raise FieldError(path, "statements are not offered in this game; say it in content")
    if isinstance(data, dict) and (kind := data.get("kind")) not in settings.statement_kinds:
        raise FieldError(f"{path}.kind", f"should be one of {', '.join(settings.statement_kinds)}, got {brief(kind)}")
    return statement_from_json(data, path)
