"""Marks the costs and scores in a sentence, and puts each after its slot: "slot 3 costs C100"."""

import re

from calbench_env.text_reader.cues import AGENTS, JOIN

_ROUGHLY = r"(?:(?:about|around|roughly|approximately|exactly|only|just|still|a|an extra|also) )*"
_THERE = r"(?:(?:of|for|at|in|on|to|clear|clearing|move|moving|free|freeing|it|that|there|me|my|the|errand|up) )*"
_NOT_COST = r"(?! (?:=|:|->|-|to|or) \d| , \d+ (?:, )?or \d)"
_AMOUNTS = [
    re.compile(pattern)
    for pattern in (
        r"(\b(?:costs?|costing|price|penalty|pay|pays|sets? me back|runs? me|expensive at|cheap(?:er)? at) (?:(?:me|"
        rf"us|you|them|him|her|{AGENTS}|of|:|=) )*"
        rf"{_ROUGHLY})(\d+|nothing)\b{_NOT_COST}",
        rf"(\b(?:cost|price) {_THERE}(?:(?:slot )?\d+ )?(?:for (?:me|{AGENTS}) )?(?:is|would be|will be|:|=) "
        rf"{_ROUGHLY})(\d+)\b{_NOT_COST}",
        r"((?:\b(?:is|be|takes?|for|a|at|only|just|has|have|with)|[(,:]) )(\d+|no)(?= (?:points? |units? )?(?:extra )?"
        r"(?:cost\b(?! \w*\d| me| nothing)|to (?:move|clear|free|reschedule|shift)\b)| (?:points?|units?)\b)",
    )
]
# As in "slot 1 costs 5, and slot 2 100".
_GAPPED = re.compile(r"(C\d+ (?:, and|,|and|;) (?:for )?(?:slot )?\d+) (?:it |is |at |only |just |, (?=\d+$))*(\d+)\b")
_RESPECTIVELY = re.compile(
    rf"((?:(?:slots? )?\d+ {JOIN} )+(?:slot )?\d+) ((?:[a-z]+ ){{1,4}})C((?:\d+ {JOIN} )+\d+) (?:, )?respectively"
)
# As in "1 for slot 3 and 10 for slot 8".
_COST_FIRST = re.compile(rf"\b(?<!slot )C?(\d+) (?:for|at|in) (?:slot (\d+)|({AGENTS}))(?= , | and | ;|$)")
_PAIR = re.compile(r"\b(?:slot )?(\d+) (?::|=|->|--|-|\() (\d+)\b(?: \))?")
_SCORE = re.compile(
    r"\b((?:scores?|rates?) (?:for )?(?:slot )?(?:\d+ )?(?:at|as|a|is|of|:) )(\d+)\b(?: (?:out of|/) 11)?"
)


def mark_amounts(text: str, costs_follow: bool) -> str:
    """Mark costs as `C` and scores as `R`. With `costs_follow`, a pair of numbers is a slot and its cost."""
    if costs_follow:
        text = _PAIR.sub(r"slot \1 costs \2", text)
    text = _SCORE.sub(r"\1R\2", text)
    for pattern in _AMOUNTS:
        text = pattern.sub(lambda found: f"{found[1]}C{found[2] if found[2].isdigit() else 0}", text)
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
