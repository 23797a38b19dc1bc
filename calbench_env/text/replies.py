"""The format of a reply: its parser, its JSON Schema, and its writer. The rules check a parsed turn's values."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, get_args

from calbench_env.errors import MAX_TEXT, MESSAGES_PER_AGENT, FieldError, InputError, brief
from calbench_env.io.files import no_repeated_keys
from calbench_env.io.validation import action_to_json, statement_from_json, statement_to_json
from calbench_env.rules.player import Action, Reschedule, Schedule, Send, Turn, Unreadable, View
from calbench_env.rules.scenario import Meeting
from calbench_env.rules.statements import Statement
from calbench_env.settings import CHANNELS, TextSettings
from calbench_env.text.wording import sentence

MAX_REPLY = 1_000_000

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
# The opening and closing tags of reasoning, for servers that leave it in the text.
_MARKERS = (
    (f"<{_TAG}>", f"</{_TAG}>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|channel\|>analysis", r"<\|channel\|>final[^{}]{0,40}?<\|message\|>"),
)
_OPENS, _CLOSES = (re.compile("|".join(markers), re.IGNORECASE) for markers in zip(*_MARKERS, strict=True))
_WORD = r"(?:think(?:ing)?|thoughts?|reasoning|analysis|reflection|scratch_?pad|inner_monologue)"
# Rarer markers of reasoning. The first branch skips any that stand inside an answer's own strings.
_OTHER_MARKERS = re.compile(
    r'"(?:thinking|content)"\s*:\s*"(?:[^"\\]|\\.)*+"(?=\s*[,}])'
    rf"|(?P<open><\|channel>{_WORD}|<\|?{_WORD}(?: [^<>]{{0,80}})?\|?>|<\|(?:start|begin)_(?:of_)?{_WORD}\|>"
    r"|<\|inner_prefix\|>|\A(?-i:analysis(?=[A-Z])))"
    rf"|(?P<close><channel\|>|<\|?/{_WORD} ?\|?>|<\|end_(?:of_)?{_WORD}\|>|<\|inner_suffix\|>|\[/{_WORD}\]"
    r"|\[BEGIN FINAL RESPONSE\]|assistantfinal)",
    re.IGNORECASE | re.DOTALL,
)
_FENCE = re.compile(r"```[a-zA-Z]*(.*)```", re.DOTALL)
_OBJECT = re.compile(r"""\{\s*(?:["']|(?:thinking|actions)\s*:)""")
# Braces in prose that are not an answer: an unrelated flat object, or a copy of the prompt's example format.
_ASIDE = re.compile(r'\{(?:(?![^{}]*(?:thinking|action|type))[^{}]*|"thinking": *"[^"]*", *"actions": *\[\.\.\.\])\}')
_DECODER = json.JSONDecoder(object_pairs_hook=no_repeated_keys, strict=False)  # Allows line breaks in strings.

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
_INTEGER, _STRING = {"type": "integer"}, {"type": "string"}
_TYPES: dict[object, Any] = {int: _INTEGER, bool: {"type": "boolean"}, int | None: {"type": ["integer", "null"]}}
_STATEMENTS = {kind.kind: {field.name: _TYPES[field.type] for field in fields(kind)} for kind in get_args(Statement)}
_STATEMENTS["ask"] = {}  # It says nothing of any calendar, so it needs no `about`.
_NOTHING = "(nothing)"  # The rules allow an empty message, and a reply does not.


class Flaw(StrEnum):
    """A defect in a reply. The first three are repaired; each of the others uses up an attempt."""

    REASONING = "reasoning"
    FENCED = "fenced"
    PROSE = "prose"
    EMPTY = "empty"
    CUT_OFF = "cut_off"
    MALFORMED = "malformed"
    BAD_ACTION = "bad_action"


REPAIRS = frozenset({Flaw.REASONING, Flaw.FENCED, Flaw.PROSE})


class BadReplyError(Exception):
    """A reply that cannot be parsed. The error's message is sent back to the seat."""

    def __init__(self, flaw: Flaw, reason: str) -> None:
        super().__init__(reason)
        self.flaw = flaw


@dataclass(frozen=True)
class Unwrapped:
    data: dict[str, Any]
    repairs: tuple[Flaw, ...]


def without_reasoning(reply: str, key: str = "actions") -> str:
    """Return the reply without any part that is marked as reasoning."""
    text = reply
    if (_OPENS.search(reply) or _CLOSES.search(reply)) and not _parse_bare(reply, key):  # A bare answer may quote tags.
        first, last = _CLOSES.split(reply, maxsplit=1)[-1], _CLOSES.split(reply)[-1]
        text = first if _parse_bare(first, key) else _OPENS.split(last, maxsplit=1)[0]
    markers = [marker for marker in _OTHER_MARKERS.finditer(text) if marker.lastgroup]
    if not markers or _parse_bare(text, key):
        return text
    kept: list[str] = []
    start: int | None = 0  # None inside reasoning.
    for marker in markers:
        if marker.lastgroup == "close":
            # With no opening marker, the chat template supplied it, so all before this was reasoning.
            kept, start = kept if start is None else [], marker.end()
        elif start is not None:
            kept.append(text[start : marker.start()])
            start = None
    return "".join(kept) + ("" if start is None else text[start:])


def unwrap(answer: str, cut_off: bool = False, key: str = "actions") -> Unwrapped:
    """Find, but never repair, the JSON object with `key` in an answer. `cut_off` means a token limit ended it."""
    if bare := _parse_bare(answer, key):
        return bare
    if cut_off:  # The text may be unfinished reasoning, so any JSON in it may be only a draft.
        raise BadReplyError(Flaw.CUT_OFF, "the reply was cut off by the token limit; think less, and be brief")
    if not answer.strip():
        raise BadReplyError(Flaw.EMPTY, "the reply holds no answer")
    found = _objects(answer, key)
    if not found:
        raise BadReplyError(Flaw.MALFORMED, f'the reply holds no JSON object with "{key}" outside any reasoning')
    if any(other[key] != found[0][key] for other in found[1:]):
        raise BadReplyError(Flaw.MALFORMED, f"the reply holds {len(found)} different answers; give one")
    return Unwrapped(found[0], (Flaw.PROSE,))


def _parse_bare(text: str, key: str) -> Unwrapped | None:
    """Parse text that is only the JSON object, with or without a code fence. Return None for any other text."""
    fenced = _FENCE.fullmatch(text := text.strip().removeprefix("\ufeff"))
    try:
        data = _DECODER.decode(fenced[1] if fenced else text)
    except (ValueError, RecursionError):
        return None
    return Unwrapped(data, (Flaw.FENCED,) if fenced else ()) if isinstance(data, dict) and key in data else None


def _objects(text: str, key: str) -> list[dict[str, Any]]:
    """Return the outermost objects that have `key`. Broken JSON raises: searching inside it could find a draft."""
    found, end = [], 0
    while start := _OBJECT.search(text, end):
        if (aside := _ASIDE.match(text, start.start())) and (key not in aside[0] or "[...]" in aside[0]):
            end = aside.end()
            continue
        try:
            data, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated") or error.pos >= len(text.rstrip()):
                raise BadReplyError(Flaw.CUT_OFF, "the reply ends in the middle of its JSON object") from None
            place = f"line {error.lineno}, column {error.colno}"
            raise BadReplyError(Flaw.MALFORMED, f"the reply is not valid JSON ({error.msg}: {place})") from None
        except RecursionError:
            raise BadReplyError(Flaw.MALFORMED, "the reply is nested too deeply") from None
        except ValueError as error:
            raise BadReplyError(Flaw.MALFORMED, str(error).partition(";")[0]) from None
        if key in data:
            found.append(data)
        elif data.keys() & {"type", "thinking", "action"}:  # This may be the real answer, and the other a draft.
            raise BadReplyError(Flaw.MALFORMED, f'give one JSON object, with every {key[:-1]} in its list "{key}"')
    return found


@dataclass(frozen=True)
class ParsedReply:
    turn: Turn  # For a bad reply, one `Unreadable`, which the game rejects with its reason.
    answer: str  # The reply as the seat's later prompts show it.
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
        for name, value in unwrapped.data.items():
            if name in _ACTION_KEYS and value not in (None, "", []):  # Ignoring it could turn an action into a pass.
                raise FieldError(name, 'cannot stand beside "actions"; it belongs inside an action in that list')
        actions = _require_list(unwrapped.data["actions"], "actions")
        turn = [_action(data, f"actions[{index}]", view, settings) for index, data in enumerate(actions)]
    except (BadReplyError, FieldError) as error:
        flaws.append(error.flaw if isinstance(error, BadReplyError) else Flaw.BAD_ACTION)
        turn = [Unreadable(str(error))]
    return ParsedReply(turn, answer, tuple(flaws))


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
    statements = [read_statement(each, f"{path}.statements[{index}]", settings) for index, each in enumerate(listed)]
    if not text.strip() and not statements:
        raise FieldError(path, f"a message needs {'content or statements' if settings.statements else 'content'}")
    if channel == "dm":
        return Send([given["to"]], statements, text)
    everyone = [agent for agent in range(view.num_agents) if agent != view.agent]
    return Send(everyone if channel == "all_groupchat" else view.others, statements, text)


def read_statement(data: Any, path: str, settings: TextSettings) -> Statement:
    if not settings.statements:
        raise FieldError(path, "statements are not offered in this game; say it in content")
    if isinstance(data, dict) and (kind := data.get("kind")) not in settings.statement_kinds:
        raise FieldError(f"{path}.kind", f"should be one of {', '.join(settings.statement_kinds)}, got {brief(kind)}")
    return statement_from_json(data, path)


def reply_schema(settings: TextSettings) -> dict[str, Any]:
    """Return the schema. It is the same in every phase, because changing it invalidates the prompt cache."""
    message: dict[str, Any] = {"content": _STRING}
    if settings.statements:
        message["statements"] = _list_of("kind", {kind: _STATEMENTS[kind] for kind in settings.statement_kinds})
    channels = {str(name): {"to": _INTEGER} | message if name == "dm" else message for name in settings.channels}
    actions = channels | {"schedule": {"slot": _INTEGER}, "reschedule": {"from_slot": _INTEGER, "to_slot": _INTEGER}}
    return object_schema({"thinking": _STRING, "actions": _list_of("type", actions)})


def _list_of(tag: str, shapes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Names with the same fields share one option, since Anthropic's strict mode allows only 16 unions in all."""
    alike = {tuple(name for name in shapes if shapes[name] == fields): fields for fields in shapes.values()}
    options = [
        object_schema({tag: {"type": "string", "enum": list(names)}} | fields) for names, fields in alike.items()
    ]
    return {"type": "array", "items": {"anyOf": options}}


def object_schema(fields: dict[str, Any]) -> dict[str, Any]:
    # OpenAI's strict mode wants every field required, and no other allowed.
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def write_reply(turn: Sequence[Action], view: View, settings: TextSettings) -> str:
    """With `statements` off, each statement becomes a sentence in its message's content."""
    sends = [action for action in turn if isinstance(action, Send)]
    actions = _messages(sends, view, settings) if sends else list(map(action_to_json, turn))
    if sends and len(actions) > MESSAGES_PER_AGENT * view.num_agents:
        actions = _messages(_one_for_each_recipient(sends), view, settings)
    if settings.prompt_version == "compact":
        return json.dumps({"actions": actions}, ensure_ascii=False, separators=(",", ":"))
    return json.dumps({"thinking": "", "actions": actions}, ensure_ascii=False)


def _messages(sends: Sequence[Send], view: View, settings: TextSettings) -> list[dict[str, Any]]:
    return [to | body for send in sends for body in _bodies(send, settings) for to in _routes(send.to, view, settings)]


def _one_for_each_recipient(sends: Sequence[Send]) -> list[Send]:
    """Messages to many different groups can become more direct messages than a turn allows."""
    received = {agent: [send for send in sends if agent in send.to] for each in sends for agent in each.to}
    return [
        Send([agent], [said for send in own for said in send.statements], " ".join(send.text for send in own).strip())
        for agent, own in received.items()
    ]


def _routes(to: Sequence[int], view: View, settings: TextSettings) -> list[dict[str, Any]]:
    """A group that has no channel of its own gets a direct message each."""
    everyone = {*range(view.num_agents)} - {view.agent}
    groups = {"participant_groupchat": set(view.others), "all_groupchat": everyone}
    channel = next((name for name in settings.channels if groups.get(name) == set(to)), None)
    if "dm" in settings.channels and (channel is None or len(to) == 1):
        return [{"type": "dm", "to": agent} for agent in to]
    if channel is None:
        raise InputError(f"no channel reaches just agent(s) {', '.join(map(str, to))}")
    return [{"type": channel}]


def _bodies(send: Send, settings: TextSettings) -> Iterator[dict[str, Any]]:
    text = [send.text] if send.text.strip() else []
    if settings.statements and send.statements:
        yield ({"content": send.text} if text else {}) | {"statements": [*map(statement_to_json, send.statements)]}
        return
    content, *rest = [*map(sentence, send.statements), *text] or [_NOTHING]
    for part in rest:
        if len(content) + 1 + len(part) > MAX_TEXT:
            yield {"content": content}
            content = part
        else:
            content += f" {part}"
    yield {"content": content}
