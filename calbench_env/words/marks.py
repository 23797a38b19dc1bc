"""For the reader: replaces each number in a sentence with a mark that says what it is.

`A2_3_I` is agents 2 and 3 and the speaker, `C100` a cost, `R7` a score, `S0` the first group of slots, `M` a meeting,
and `X` any other number. `ALL`, `ANY`, `NONE` and `REST` stand for every slot, any slot, no slot and those not named.
`MOVE` is the moving of a meeting between the two slots that follow.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from calbench_env.words.cues import CAN, CANNOT, HOLDS, JOIN
from calbench_env.words.slots import AGENTS, PARITY, close_ranges, hide_other_numbers, mark_agents, spans
from calbench_env.words.tokens import Rewrites, words

_MARKABLE = re.compile(r"\d|cost|slot|time|thing|ever|all|any|always|rest|calendar|schedule|ones|half|even|odd")
_PERSON = rf"(?:{AGENTS}|i|me|myself)"
# Several people form one subject if they start a clause, or follow one "for".
_PEOPLE = re.compile(
    rf"(?:^|(?<=[,;:] )|(?<=\bboth )|(?<=\bneither )|(?<=\bthat )|(?<=\bbut ))(?:{_PERSON} (?:, )?)+(?:and|"
    rf"nor) {_PERSON}\b|(?:(?<=\bfor )|(?<=\bsuits ))(?:{_PERSON} (?:, )?)+(?:and|or|nor) (?:for )?(?:{AGENTS}|"
    r"me)\b(?! (?:is|can|has|said|says|does|it|slots?|\d+)\b)"
)
_IDS = words(r"(?:(?P<meeting>meeting)|round|sweep|errand|turn|option)(?: (?:id|number|no))? \d+(?! (?:=|:) \d)")

_COST_HEADING = re.compile(r"\b(?:costs?|prices?)\b(?:[a-z ()]*(?::|$)| to clear slot \d+ :| = \d+ =)")
_ROUGHLY = r"(?:(?:about|around|roughly|approximately|exactly|only|just|still|a|an extra|also) )*"
_THERE = r"(?:(?:of|for|at|in|on|to|clear|clearing|move|moving|free|freeing|it|that|there|me|my|the|errand|up) )*"
_NOT_COST = r"(?! (?:=|:|->|-|to|or) \d| , \d+ (?:, )?or \d)"
_AMOUNTS = Rewrites(
    (r"\b((?:scores?|rates?) (?:for )?(?:slot )?(?:\d+ )?(?:at|as|a|is|of|:) )(\d+)\b(?: (?:out of|/) 11)?", r"\1R\2"),
    (
        r"(\b(?:costs?|costing|price|penalty|pay|pays|sets? me back|runs? me|expensive at|cheap(?:er)? at) "
        rf"(?:(?:me|us|you|them|him|her|{AGENTS}|of|:|=) )*{_ROUGHLY})(\d+|nothing)\b{_NOT_COST}",
        r"\1C\2",
    ),
    (
        rf"(\b(?:cost|price) {_THERE}(?:(?:slot )?\d+ )?(?:for (?:me|{AGENTS}) )?(?:is|would be|will be|:|=) "
        rf"{_ROUGHLY})(\d+)\b{_NOT_COST}",
        r"\1C\2",
    ),
    (
        r"((?:\b(?:is|be|takes?|for|a|at|only|just|has|have|with)|[(,:]) )(\d+|no)(?= (?:points? |units? )?(?:extra )?"
        r"(?:cost\b(?! \w*\d| me| nothing)|to (?:move|clear|free|reschedule|shift)\b)| (?:points?|units?)\b)",
        r"\1C\2",
    ),
    (r"Cno(?:thing)?", "C0"),
)
# As in "slot 1 costs 5, and slot 2 100".
_GAPPED = re.compile(r"(C\d+ (?:, and|,|and|;) (?:for )?(?:slot )?\d+) (?:it |is |at |only |just |, (?=\d+$))*(\d+)\b")
_RESPECTIVELY = re.compile(
    rf"((?:(?:slots? )?\d+ {JOIN} )+(?:slot )?\d+) ((?:[a-z]+ ){{1,4}})C((?:\d+ {JOIN} )+\d+) (?:, )?respectively"
)
# As in "1 for slot 3 and 10 for slot 8".
_COST_FIRST = re.compile(rf"\b(?<!slot )C?(\d+) (?:for|at|in) (?:slot (\d+)|({AGENTS}))(?= , | and | ;|$)")
_PAIR = re.compile(r"\b(?:slot )?(\d+) (?::|=|->|--|-|\() (\d+)\b(?: \))?")

_BOUNDED = re.compile(r" (?:from|between|after|before|up to|until|through|to) (?:slots? )?\d")
_QUANTIFIERS = Rewrites(
    (
        r"\b(?:(?:every|any|all|each) (?:of )?(?:my |the )?(?:other|remaining) (?:slots?|times?)|all (?:the )?others|"
        r"the rest|(?:everything|anything|all) (?:else|(?:before|after) that)|"
        r"(?:the |my )?(?:other|remaining) slots(?= are))\b",
        "REST",
    ),
    (
        r"\b(?:(?:every|any|all|each) (?:single |of my |of the |my |the |\d+ )?(?:slots?|times?)(?! \d)|"
        r"everything|any ?time|everywhere|whenever|always|all day|(?:my )?(?:whole|entire) (?:calendar|schedule)|"
        r"(?<!have )(?<!got )anything|(?:all|any)(?= (?:but|except)))\b",
        lambda found: "ANY" if found[0].startswith(("any", "whenever")) else "ALL",
    ),
    (
        r"\b(?:no (?:slots?|times?)(?! \d)|(?<!have )(?<!got )(?<!is )nothing(?! else| is (?:blocking|booked|in))|"
        r"none of (?:my|the) slots(?! \d))\b",
        "NONE",
    ),
    (r"(?<=\d) onwards? (?=(?:until|to|through) (?:slot )?\d)", " "),
)

_MOVES = r"\b(?:mov|shift|reschedul|push|relocat|bump)\w*"
_MOVE = re.compile(
    rf"{_MOVES} (?P<thing>(?:(?:[a-z]+|[MX,():]) ){{0,10}}?)(?:(?:from|in|at|out of|:) (?:slot )?(?P<source>\d+) "
    r"(?:over |back |up |down |and )?(?:to|into|->) (?:slot )?(?P<target>\d+)|"
    r"to (?:slot )?(?P<target_first>\d+) from (?:slot )?(?P<source_last>\d+))\b"
)
_MEETING_IN = re.compile(r"(?:meeting|M) (?:[a-z,]+ ){0,4}?(?:in|at) slot (\d+)")
_MOVE_THERE = re.compile(rf"({_MOVES}) (?:it |(?:that|the|this) meeting )?(?:to|into) (?=(?:slot )?\d)")
_GOES = re.compile(r"((?:meeting|M) (?:[a-zX]+ ){0,4}?)(?:go|goes|be moved|be shifted|moves?) (?=from (?:slot )?\d)")

_PLURAL_NOUN = (
    "(?!work|do|cost|look|seem|sound|suit|remain|stay|happen|fit|conflict|clash|win|beat|hold|need|get|require|"
    r"thank|slots|some|[a-z]+wards)[a-z]{2,}[^siau ]s\b"
)
# The pricer charges for these numbers, but they are too doubtful for a statement.
_DOUBTFUL = Rewrites(
    (r"\b((?:switch|chang|revis|updat|amend|swap)\w*(?: [a-z]+){0,3}) from (?:slot )?\d+ to ", r"\1 to "),
    (r"(?<!\S)(?:(?<=slot )-|x|next|version|question|floor|(?<=move )\d+ to|(?<=at )\d+ :(?= [0-5]\d)) \d+\b", "X"),
    (r"\b(?:january|february|march|april|june|july|august|(?:septem|octo|novem|decem)ber|[a-z]{3,}day) \d+\b", "X"),
    # Counts: "2 of slots 3 to 6", "2 or 3 swaps", "2 fairly cheap errands", "1 problem", "I have 3 open".
    (rf"(?<!slot )\b(?:\d+ or )?(?:\d+(?= of slots)|(?!1 )\d+(?= {_PLURAL_NOUN}))", "X"),
    (r"(?<!slot )\b\d+(?: or \d+)?(?= [a-z]+ly (?:[a-z]+ ){0,2}(?<!my )(?:slot|errand|meeting|thing)s\b)", "X"),
    (r"(?<!slot )\b1(?= issue| problem| overlap)|(?<=the )\d+(?= [a-z]+est\b)", "X"),
    (r"(?:(?<=have )|(?<=got ))\d+(?= (?!or|and|to|through)[a-z])", "X"),
)
_SCOPED = re.compile(
    r"\b(?:ALL|ANY|slots?|(?<!not )all of) (?:from |in )?(?=slots? \d|\d+ (?:-|to|through) \d)(?:slots? )?"
)
_ITEM = r"(?:(?:time )?slots? (?:number |numbers |no |: )?)?\d+(?: (?:-|to|through|until) (?:slot )?\d+)?"
_LIST = words(rf"{_ITEM}(?: (?:{JOIN} (?:at |in |on )?)?{_ITEM})*")
_ITEMS = re.compile(rf"(?:{JOIN} )?(?:at |in |on )?{_ITEM}")
_ARE = re.compile(r" are\b(?! my)")
_VERB = words(
    "(?:(?:also|still|really|definitely|just|both|all) )?(?:are|work|do|cost|have|look|seem|sound|suit|remain|were|"
    "(?P<singular>is|works|does|costs|has|looks|seems|sounds|suits|would|will|can|could|should|might|was))"
)
_TAKES_SLOTS = re.compile(r"\b(?:at|in|on|for|do|make|take|except|about|with|are|is|suggest|propose|prefer) $")
_CLAUSE_START = re.compile(r"(?:[,;(]|\b(?:but|and|that|because|since))(?= )")


class Context(NamedTuple):
    """State from earlier sentences that affects how numbers are classified."""

    num_slots: int
    costs_follow: bool = False
    """Whether a heading such as "Costs:" means that a pair of numbers is a slot and its cost."""
    of_meeting: bool = False
    """Whether "move it" would mean a meeting."""
    meeting_slot: str = ""
    """The slot that the message gave for that meeting."""


@lru_cache(maxsize=8192)
def mark(sentence: str, context: Context) -> tuple[str, list[tuple[int, ...]], Context]:
    """Return the marked sentence, the slots that each `S` mark stands for, and the context for the next sentence."""
    context = context._replace(
        costs_follow=context.costs_follow or bool(_COST_HEADING.search(sentence)),
        of_meeting="meeting" in sentence or (context.of_meeting and "errand" not in sentence),
    )
    num_slots = context.num_slots
    groups: list[tuple[int, ...]] = []
    if not _MARKABLE.search(sentence):
        return sentence, groups, context

    def group(slots: Iterable[int]) -> str:
        groups.append(tuple(slot for slot in slots if slot < num_slots))
        return f"S{len(groups) - 1}"

    def move(found: re.Match[str]) -> str:
        source, target = int(found["source"] or found["source_last"]), int(found["target"] or found["target_first"])
        if re.search(r"meeting|M", found[0]) or (context.of_meeting and found["thing"] in ("it ", "that ")):
            return f"MOVE {group((source, target))}"
        return f"clear {group((source,))}"

    def listed(found: re.Match[str]) -> str:
        # "3 are free" is a count, and "12/25" is a date.
        is_count = found[0].isdigit() and _ARE.match(found.string, found.end())
        if is_count or (found[0][0].isdigit() and max(map(int, re.findall(r"\d+", found[0]))) > num_slots):
            return "X"
        parts = (spans(part, num_slots) for part in _split_list(found))
        return " ; ".join(group(dict.fromkeys(chain(*part))) for part in parts)

    text = mark_agents(sentence)
    text = _PEOPLE.sub(_join_people, text) if "A" in text else text
    text = _IDS.sub(lambda found: "M" if found["meeting"] else "X", text)
    text = _mark_amounts(_PAIR.sub(r"slot \1 costs \2", text) if context.costs_follow else text)
    if _BOUNDED.search(text) and PARITY.search(text):  # Even or odd slots within a range are too ambiguous to read.
        text = "X"
    text = PARITY.sub(lambda found: group(range(found[1] == "odd", num_slots, 2)), text)
    text = _GOES.sub(r"\1move M ", _QUANTIFIERS(text))
    # After "our meeting is in slot 4", "move it to 9" is a move from 4.
    if context.of_meeting and not _MOVE.search(text):
        if placed := _MEETING_IN.search(text):
            context = context._replace(meeting_slot=placed[1])
        if context.meeting_slot and _MOVE_THERE.search(text):
            text = _MOVE_THERE.sub(rf"\1 M from {context.meeting_slot} to ", _MEETING_IN.sub("M", text))
    text = hide_other_numbers(_DOUBTFUL(_MOVE.sub(move, text)))
    return _LIST.sub(listed, _SCOPED.sub("slots ", close_ranges(text, num_slots))), groups, context


def _join_people(found: re.Match[str]) -> str:
    agents, speaker = re.findall(r"\d+", found[0]), "_I" if re.search(r"\b(?:i|me|myself)\b", found[0]) else ""
    return f"A{'_'.join(agents)}{speaker}" if agents else found[0]


def _mark_amounts(text: str) -> str:
    """Mark the costs and scores, and put each after its slot, as in "slot 3 costs C100"."""
    text = _AMOUNTS(text)
    if re.search(r"\bcosts?\b", text) and len(re.findall(r"\d (?:for|at|in) (?:slot|A|me)", text)) > 1:
        text = _COST_FIRST.sub(_put_slot_first, text)
    if "respectively" in text:
        text = _RESPECTIVELY.sub(_pair_slots_with_costs, text)
    while (filled := _GAPPED.sub(r"\1 costs C\2", text)) != text:
        text = filled
    return text


def _put_slot_first(found: re.Match[str]) -> str:
    cost, slot, agent = found.groups()
    return f"; slot {slot} costs C{cost}" if slot else f"; it costs {agent} C{cost}"


def _pair_slots_with_costs(found: re.Match[str]) -> str:
    slots, costs = re.findall(r"\d+", found[1]), re.findall(r"\d+", found[3])
    if len(slots) != len(costs):
        return "X"
    return " ; ".join(f"slot {slot} {found[2]}C{cost}" for slot, cost in zip(slots, costs, strict=True))


def _split_list(found: re.Match[str]) -> list[str]:
    """Split a list whose end is the subject of the next clause, as in "free at 3, and 4 and 5 are blocked"."""
    before = found.string[max(0, found.start() - 200) : found.start()]
    items = [item[0] for item in _ITEMS.finditer(found[0])]
    verb = _VERB.match(found.string, found.end() + 1)
    if not verb or len(items) == 1:
        return [found[0]]
    if len(items) == 2 and items[1].startswith(", and"):
        return items
    clause = _CLAUSE_START.split(before)[-1]
    if not (_TAKES_SLOTS.search(before) and any(cue.search(clause) for cue in (CAN, CANNOT, HOLDS))):
        return [found[0]]
    starts = (place for place, item in enumerate(items) if place and ("slots" in item or item.startswith(", and")))
    cut = len(items) - 1 if verb["singular"] else next(starts, max(1, len(items) - 2))
    return [" ".join(items[:cut]), " ".join(items[cut:])]
