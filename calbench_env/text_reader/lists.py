"""Decides which runs of numbers are lists of slots, and expands them."""

import re

from calbench_env.text_reader.chat.cues import LEAD, TAIL
from calbench_env.text_reader.cues import AGENTS, CAN, CANNOT, HOLDS, JOIN, words

_ITEM = r"(?:(?:time )?slots? (?:number |numbers |no |: )?)?\d+(?: (?:-|to|through|until) (?:slot )?\d+)?"
NUMBERS = words(rf"{_ITEM}(?: (?:{JOIN} (?:at |in |on )?)?{_ITEM})*")
_ITEMS = re.compile(rf"({JOIN} )?(?:at |in |on )?({_ITEM})")

_SINGULAR = "is|works|does|costs|has|looks|seems|sounds|suits|would|will|can|could|should|might|was"
_PLURAL = "are|work|do|cost|have|look|seem|sound|suit|remain|were"
_STATE = "free|open|available|busy|blocked|booked|taken|clear|fine|good|ok|out|possible|unavailable|yes|no|confirmed"
# A number without "slot" before it counts as a slot only between words like these.
_BEFORE = words(
    "[-,;:(=|]|--|->|at|in|on|for|about|with|from|to|of|than|during|except|excluding|besides|bar|and|or|but|nor|not|"
    "neither|either|both|only|just|also|so|then|though|although|while|because|since|if|whether|that|maybe|perhaps|"
    "unfortunately|sadly|sorry|however|even|is|are|be|does|do|would|will|can|could|make|take|try|use|manage|attend|"
    "swing|clear|clearing|offer|accept|suggest|suggests|suggested|propose|proposes|proposed|prefer|prefers|recommend|"
    "confirm|confirming|book|booking|lock|locking|schedule|pick|choose|like|want|say|says|said|think|thinking|know|"
    "proposing|suggesting|offering|taking|trying|using|picking|including|never|yet|whereas|where|favou?r|meant?|vacate|"
    f"of|guess|believe|afraid|me|it|up|avoid|decline|reject|honestly|actually|yeah|nope|{_STATE}"
)
_AFTER = words(
    f"(?:{_STATE})(?! (?:slots?|times?|options?|spots?|ones|errands?|hours?))|[-,;:()=|]|--|->|{_SINGULAR}|{_PLURAL}|"
    "be|for|and|or|but|if|then|too|also|as|instead|either|both|all|each|please|though|because|since|so|only|right|now|"
    "anymore|at all|on|with|it|i|we|you|not|still|unless|except|inclusive|really|definitely|just|in(?! total)|"
    f"{AGENTS}|"
    r"C\d+|due|after all|anyway|already|sorry|thanks|myself|without|which|that|when|while|whatsoever|"
    "rather|remains|stays|sound|yet|whereas|where|given|happens|fits|conflicts|clashes|fully|completely|totally|blocked"
)
_VERB = words(f"(?:(?:also|still|really|definitely|just|both|all) )?(?:(?P<singular>{_SINGULAR})|{_PLURAL})")
_TAKES_SLOTS = re.compile(r"\b(?:at|in|on|for|do|make|take|except|about|with|are|is|suggest|propose|prefer) $")
_CLAUSE_START = re.compile(r"(?:[,;(]|\b(?:but|and|that|because|since))(?= )")


def slots_in(found: re.Match[str], num_slots: int) -> list[tuple[int, ...] | None]:
    """Split a match of `NUMBERS` into groups of slots, one per clause. None stands for numbers that are not slots."""
    before, after = found.string[max(0, found.start() - 200) : found.start()], found.string[found.end() :].lstrip()
    items: list[tuple[str, str]] = _ITEMS.findall(found[0])
    fits_after = not after or _AFTER.match(after) or TAIL.match(after)
    if not items[0][1][0].isalpha():
        previous = before.split()[-1] if before else ";"
        fits_before = _BEFORE.match(previous) or (len(items) > 1 and LEAD.match(previous))
        if not fits_before and not (previous in ("have", "got", "has") and len(items) > 1):
            return [None]
        if any(int(number) > num_slots for number in re.findall(r"\d+", found[0])):  # For example, a date.
            return [None]
        if len(items) == 1 and items[0][1].isdigit() and after.startswith("are "):
            return [None]
        if any(not connective for connective, _ in items[1:]) and len(items) < 3:
            return [None]
    connective, last = items[-1]
    if not fits_after and not last[0].isalpha() and (connective == ", " or "slots" not in items[0][1]):
        return [_expand(items[:-1], num_slots), None] if len(items) > 1 and "slot" in found[0] else [None]
    verb = _VERB.match(after)
    if not verb:
        return [_expand(items, num_slots)]
    clause = _CLAUSE_START.split(before)[-1]
    if len(items) == 2 and connective == ", and ":
        return [_expand([item], num_slots) for item in items]
    if len(items) > 1 and _TAKES_SLOTS.search(before) and any(c.search(clause) for c in (CAN, CANNOT, HOLDS)):
        cut = len(items) - 1 if verb["singular"] else _plural_cut(items)
        return [_expand(items[:cut], num_slots), _expand(items[cut:], num_slots)]
    return [_expand(items, num_slots)]


def _plural_cut(items: list[tuple[str, str]]) -> int:
    """Return the index at which the subject of "are" begins, as in "free at 3, and 4 and 5 are blocked"."""
    places = range(1, len(items))
    named = (place for place in places if "slots" in items[place][1] or items[place][0] == ", and ")
    return next(named, max(1, len(items) - 2))


def _expand(items: list[tuple[str, str]], num_slots: int) -> tuple[int, ...]:
    slots: list[int] = []
    for _, item in items:
        ends = [int(number) for number in item.split() if number.isdigit()]
        slots += range(ends[0], min(ends[-1] + 1, num_slots))
    return tuple(dict.fromkeys(slots))
