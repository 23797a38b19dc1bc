"""Rewrites the ways of naming many slots: open ranges become closed ones, and "every slot" becomes a mark."""

import re
from functools import partial

from calbench_env.text_reader.cues import words

_PARITY = words("(?:(?:all|every|any) )?(?:(?:of )?(?:the|my) )?(even|odd)(?:s|(?: numbered)? (?:slots?|ones))")
_BOUNDED = re.compile(r" (?:from|between|after|before|up to|until|through|to) (?:slots? )?\d")
_REST = words(
    "(?:every|any|all|each) (?:of )?(?:my |the )?(?:other|remaining) (?:slots?|times?)|all (?:the )?others|the rest|"
    "(?:everything|anything|all) (?:else|(?:before|after) that)|(?:the |my )?(?:other|remaining) slots(?= are)"
)
_ALL = words(
    r"(?:every|any|all|each) (?:single |of my |of the |my |the |\d+ )?(?:slots?|times?)(?! \d)|"
    r"everything|any ?time|everywhere|whenever|always|all day|(?:my )?(?:whole|entire) (?:calendar|schedule)|"
    r"(?<!have )(?<!got )anything|(?:all|any)(?= (?:but|except))"
)
_NONE = words(
    r"no (?:slots?|times?)(?! \d)|(?<!have )(?<!got )(?<!is )nothing(?! else| is (?:blocking|booked|in))|"
    r"none of (?:my|the) slots(?! \d)"
)

_N = r"(?:slot )?(\d+)"
_OPEN_RANGES = (
    (words(rf"between (?:slots? )?(\d+) and {_N}"), "slots {0} - {1}"),
    (
        words(
            rf"(?:from |starting (?:at |from )?)?(?:slots? )?(\d+) (?:onwards?|forward|\+(?! \d)|"
            r"(?:and|or) (?:later|up|above|after|beyond|higher|onwards?)|(?:to|until|through) the end)|"
            rf"from {_N} on(?! \w*(?:my|the))|starting (?:at |from ){_N}(?! (?:to|-))"
        ),
        "slots {0} - {last}",
    ),
    (
        words(
            r"(?:slots? )?(\d+) (?:and|or) (?:earlier|before|below|lower)|up to (?:slot|and including(?: slot)?) (\d+)"
        ),
        "slots 0 - {0}",
    ),
    (
        words(rf"(?:after|later than|past|beyond) {_N}(?! (?:minutes|hours|days|rounds|sweeps|tries))"),
        "slots {after} - {last}",
    ),
    (words(rf"(?:before|earlier than|prior to|(?<!\d )until) {_N}"), "slots 0 - {before}"),
    (words(r"(?:the |my )?first (\d+)(?: slots|(?= are))"), "slots 0 - {before}"),
    (words(r"(?:the |my )?last (\d+)(?: slots|(?= are))"), "slots {from_end} - {last}"),
)
# "Change from 3 to 10" names slot 10, not a range.
_CHANGE = re.compile(r"\b((?:switch|chang|revis|updat|amend|swap)\w*(?: [a-z]+){0,3}) from (?:slot )?\d+ to ")
_HALF = words("(first|second|last) half(?: of (?:the|my) (?:day|week|calendar|slots))?")
_SCOPED = re.compile(r"\b(?:ALL|ANY|slots?|(?<!not )all of|NONE) (?:from |in )?(?=slots? \d|\d+ (?:-|to|through) \d)")


def mark_quantifiers(text: str, num_slots: int) -> str:
    if _BOUNDED.search(text):  # Even or odd slots within a range are too ambiguous to read.
        closed = re.sub(r"(?<=\d) onwards? (?=(?:until|to|through) (?:slot )?\d)", " ", text)
        text = "X" if _PARITY.search(text) else closed
    text = _PARITY.sub(lambda found: "slots " + " , ".join(map(str, range(found[1] == "odd", num_slots, 2))), text)
    text = _ALL.sub(lambda found: "ANY" if re.match("any|whenever", found[0]) else "ALL", _REST.sub("REST", text))
    return _NONE.sub("NONE", text)


def close_ranges(text: str, num_slots: int) -> str:
    text = _CHANGE.sub(r"\1 to ", text)
    text = _HALF.sub(lambda found: f"{'first' if found[1] == 'first' else 'last'} {num_slots // 2} slots", text)
    for pattern, closed in _OPEN_RANGES:
        text = pattern.sub(partial(_close_range, closed=closed, num_slots=num_slots), text)
    text = _SCOPED.sub(lambda found: "not slots " if "NONE" in found[0] else "slots ", text)
    return text.replace("slots slot", "slot")


def _close_range(found: re.Match[str], closed: str, num_slots: int) -> str:
    numbers = [int(number) for number in found.groups() if number is not None]
    first = numbers[0]
    if first > num_slots or (not first and "{before}" in closed):
        return "X"
    return closed.format(*numbers, last=num_slots - 1, after=first + 1, before=first - 1, from_end=num_slots - first)
