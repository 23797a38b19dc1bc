"""Classifies each number in a sentence, and replaces it with a mark.

`A2_3_I` is agents 2 and 3 and the speaker, `C100` a cost, `R7` a score, `S0` the first group of slots, `M` a meeting,
and `X` any other number. `ALL`, `ANY`, `NONE` and `REST` stand for every slot, any slot, no slot and those not named.
`MOVE` is the moving of a meeting between the two slots that follow.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from calbench_env.text_reader.amounts import mark_amounts
from calbench_env.text_reader.cues import AGENTS, JOIN, words
from calbench_env.text_reader.lists import NUMBERS, slots_in
from calbench_env.text_reader.ranges import close_ranges, mark_quantifiers

_MARKABLE = re.compile(
    r"\d|cost|slot|time|thing|ever|all|any|always|rest|calendar|schedule|ones|half|evens|odds"
)  # A quick prefilter.
_COST_HEADING = re.compile(r"\b(?:costs?|prices?)\b[a-z ()]*(?::|$)")
_AGENT_LIST = words(rf"agents \d+(?: {JOIN} \d+)*|agent \d+")
_PERSON = rf"(?:{AGENTS}|i|me|myself)"
# Several people form one subject if they start a clause, or follow one "for".
_PEOPLE = re.compile(
    rf"(?:^|(?<=[,;:] )|(?<=\bboth )|(?<=\bneither )|(?<=\bthat )|(?<=\bbut ))(?:{_PERSON} (?:, )?)+(?:and|"
    rf"nor) {_PERSON}\b|(?:(?<=\bfor )|(?<=\bsuits ))(?:{_PERSON} (?:, )?)+(?:and|or|nor) (?:for )?(?:{AGENTS}|"
    r"me)\b(?! (?:is|can|has|said|says|does|it|slots?|\d+)\b)"
)
_NAMED = words(r"(?:(?P<meeting>meeting)|round|sweep|errand|turn|option)(?: (?:id|number|no))? \d+(?! (?:=|:) \d)")

_MOVE = re.compile(
    r"\b(?:mov|shift|reschedul|push|relocat|bump)\w* (?P<thing>(?:(?:[a-z]+|[MX,():]) ){0,10}?)(?:(?:from|in|at|"
    r"out of|:) (?:slot )?(?P<source>\d+) (?:over |back |up |down |and )?(?:to|into|->) (?:slot )?(?P<target>\d+)|"
    r"to (?:slot )?(?P<target_first>\d+) from (?:slot )?(?P<source_last>\d+))\b"
)

_MEETING_IN = re.compile(r"(?:meeting|M) (?:[a-z,]+ ){0,4}?(?:in|at) slot (\d+)")
_MOVE_THERE = re.compile(
    r"\b((?:mov|shift|reschedul|push|relocat|bump)\w*) (?:it |(?:that|the|this) meeting )?(?:to|into) (?=(?:slot )?\d)"
)
_GOES = re.compile(r"((?:meeting|M) (?:[a-zX]+ ){0,4}?)(?:go|goes|be moved|be shifted|moves?) (?=from (?:slot )?\d)")


class Context(NamedTuple):
    """State from earlier sentences that affects how numbers are classified."""

    num_slots: int
    costs_follow: bool = False
    """Whether a heading such as "Costs:" means that a pair of numbers is a slot and its cost."""
    of_meeting: bool = False
    """Whether "move it" would mean a meeting."""
    meeting_slot: str = ""
    """The slot that the message gave for that meeting."""


class Marked(NamedTuple):
    text: str
    groups: list[tuple[int, ...]]
    """The slots that each `S` mark stands for, without any that are outside the calendar."""
    context: Context
    """The context for the next sentence."""


@lru_cache(maxsize=8192)
def mark(sentence: str, context: Context) -> Marked:
    context = context._replace(
        costs_follow=context.costs_follow or bool(_COST_HEADING.search(sentence)),
        of_meeting="meeting" in sentence or (context.of_meeting and "errand" not in sentence),
    )
    num_slots = context.num_slots
    groups: list[tuple[int, ...]] = []
    if not _MARKABLE.search(sentence):
        return Marked(sentence, groups, context)
    text = _AGENT_LIST.sub(lambda found: "A" + "_".join(re.findall(r"\d+", found[0])), sentence)
    text = _PEOPLE.sub(_join_people, text) if "A" in text else text
    text = _NAMED.sub(lambda found: "M" if found["meeting"] else "X", text)
    text = mark_quantifiers(mark_amounts(text, context.costs_follow), num_slots)

    def group(slots: tuple[int, ...]) -> str:
        groups.append(tuple(slot for slot in slots if slot < num_slots))
        return f"S{len(groups) - 1}"

    def move(found: re.Match[str]) -> str:
        source, target = int(found["source"] or found["source_last"]), int(found["target"] or found["target_first"])
        if re.search(r"meeting|M", found[0]) or (context.of_meeting and found["thing"] in ("it ", "that ")):
            return f"MOVE {group((source, target))}"
        return f"clear {group((source,))}"

    def listed(found: re.Match[str]) -> str:
        return " ; ".join("X" if part is None else group(part) for part in slots_in(found, num_slots))

    text, context = _spell_out_moves(text, context)
    text = _MOVE.sub(move, text)
    return Marked(NUMBERS.sub(listed, close_ranges(text, num_slots)), groups, context)


def _spell_out_moves(text: str, context: Context) -> tuple[str, Context]:
    """After "our meeting is in slot 4", "move it to 9" is a move from 4."""
    text = _GOES.sub(r"\1move M ", text)
    if context.of_meeting and not _MOVE.search(text):
        if placed := _MEETING_IN.search(text):
            context = context._replace(meeting_slot=placed[1])
        if context.meeting_slot and _MOVE_THERE.search(text):
            text = _MOVE_THERE.sub(rf"\1 M from {context.meeting_slot} to ", _MEETING_IN.sub("M", text))
    return text, context


def _join_people(found: re.Match[str]) -> str:
    agents = re.findall(r"\d+", found[0])
    return "A" + "_".join(agents + ["I"] * bool(re.search(r"\b(?:i|me|myself)\b", found[0]))) if agents else found[0]
