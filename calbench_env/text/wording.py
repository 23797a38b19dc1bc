"""Writes statements as sentences, and quotes free text so that it cannot be mistaken for part of the prompt."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from calbench_env.rules.statements import TOP_SCORE, Ask, Available, Confirm, Cost, Move, Propose, Score, Statement

# A server would read `<|im_start|>` or `[INST]` as the start of a new turn, even between quotation marks.
_MARKUP = re.compile(r"<(?=[^\s\d=])|\[(?=/?[A-Z_]{3,}\])")


def quote(text: str) -> str:
    """Return `text` as a one-line JSON string, with invisible characters and chat markup escaped."""
    quoted = json.dumps(text, ensure_ascii=False)
    if not quoted.isprintable():
        quoted = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in quoted)
    return _MARKUP.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def summary(statements: Sequence[Statement]) -> Iterator[str]:
    """Like `sentence` for each statement, but a run of like statements about the sender is one sentence."""
    for opening, run in groupby(statements, _opening):
        own = list(run)
        if opening is None or len(own) == 1:
            yield from map(sentence, own)
        else:
            yield f"{opening} {', '.join(map(_entry, own))}{'?' if type(own[0]) is Propose else '.'}"


def _opening(statement: Statement) -> str | None:
    match statement:
        case Propose(about=None):
            return "How about slots"
        case Available(value=value, about=None):
            return f"I {'can' if value else 'cannot'} clear slots"
        case Cost(about=None):
            return "My cost to clear"
        case Score(about=None):
            return f"My score, from 1 (costly) to {TOP_SCORE} (free), for"
    return None


def _entry(statement: Any) -> str:
    match statement:
        case Cost(slot, None) | Score(slot, 0):
            return f"slot {slot}: cannot"
        case Cost(slot, value) | Score(slot, value):
            return f"slot {slot}: {value}"
    return str(statement.slot)


def sentence(statement: Statement) -> str:
    """Write a statement as an English sentence, from the sender's point of view."""
    other = None if statement.about is None else f"agent {statement.about}"
    subject, on_behalf = (other.capitalize(), f" for {other}") if other else ("I", "")
    match statement:
        case Ask():
            return f"Tell me about all the slots of {other}." if other else "Tell me about all your slots."
        case Propose(slot):
            return f"How about slot {slot}{on_behalf}?"
        case Available(slot, False) | Cost(slot, None) | Score(slot, 0):
            return f"{subject} cannot clear slot {slot}."
        case Available(slot, _):
            return f"{subject} can clear slot {slot}."
        case Cost(slot, cost):
            return f"Clearing slot {slot} costs {cost if other else f'me {cost}'}{on_behalf}."
        case Score(slot, score):
            return f"{subject} score{'s' if other else ''} slot {slot} at {score} out of {TOP_SCORE}."
        case Confirm(slot):
            return f"The meeting goes in slot {slot}{on_behalf}."
        case Move(source, target):
            return f"Let us move the earlier meeting from slot {source} to slot {target}{on_behalf}."
