"""Extracts the JSON object from a reply. Surrounding text is removed, but the JSON itself is never repaired."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from calbench_env.io.files import no_repeated_keys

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
    text = _without_think_tags(reply, key)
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


def _without_think_tags(reply: str, key: str = "actions") -> str:
    """Return the text after the last closing tag, up to any unclosed tag. Tags inside a bare JSON answer are kept."""
    if not (_OPENS.search(reply) or _CLOSES.search(reply)) or _parse_bare(reply, key):
        return reply
    first, last = _CLOSES.split(reply, maxsplit=1)[-1], _CLOSES.split(reply)[-1]
    return first if _parse_bare(first, key) else _OPENS.split(last, maxsplit=1)[0]


def unwrap(answer: str, cut_off: bool = False, key: str = "actions") -> Unwrapped:
    """Find the JSON object with `key` in a reply without its reasoning. `cut_off` means a token limit ended it."""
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
