"""The slots that a clause names, as a bit mask, so that a range costs no more time than one slot."""

import re

STATE = re.compile(
    r"\b(?:free|open|(?:un)?avail\w*|busy|blocked|booked|taken|occupied|packed|full|clear|empty|work(?:s|able)?|fine|"
    r"good|ok(?:ay)?|great|ideal|best|suits?|easy|easier|doable|(?:im)?possible|(?:in)?feasible|viable|flexible|bad|"
    r"out|hard|tough|difficult|painful|cheap\w*|expensive|pric\w+|cost\w*|errands?|conflicts?|commitments?|avoid|"
    r"prefer\w*|accept|no moves?|nothing|can'?t|cannot|can (?:do|make|attend|meet)|no go|off limits)\b"
)
"""Words that say how a slot stands."""
_SLOT = r"(?:(?:time )?slots?|times?)"
_FREE_OR_NOT = r"(?:free|open|empty|busy|booked|blocked|taken|full)"
_REST = re.compile(
    r"\b(?:(?:every|any|no)(?:thing|where) else|all else|(?:the|all) rest|all (?:the )?others|the others(?= don)|"
    rf"(?:all|any|every|no|the)(?: of)?(?: the| my)? (?:other|remaining) (?:X )?{_SLOT})\b(?! of (?:you|us|the [gt]))"
)
# "All slots" and the like, unless what follows narrows them, as in "any slot after 9".
_ALL = re.compile(
    rf"\b(?:(?:all|any|every|no)(?: of)?(?: the| my)?(?: X)? {_SLOT}|other slots are|(?:free|busy|booked) elsewhere|"
    rf"otherwise {_FREE_OR_NOT}|{_FREE_OR_NOT} otherwise|(?:whole|entire) (?:calendar|day|schedule)|all day|anytime|"
    rf"everywhere|(?:every|any|no)thing (?:works|is {_FREE_OR_NOT})|the others are|"
    rf"(?:i'm|i am|calendar is|schedule is) (?:(?:completely|totally|fully|entirely|wide) {_FREE_OR_NOT}|booked solid))"
    r"\b(?! (?:you|that|we|then|there)\b|"
    r"(?: \w+)? (?:in|at|for|from|after|before|above|below|than|to|between) (?:slots? |and including )?\d)"
)
_EXCEPT = re.compile(
    rf"\b(?:(?:(?:any|every|no)(?:thing|where| {_SLOT}|time)|all(?: slots)?|any) (?:but|bar|save)|except|exception of|"
    r"excluding|save for|other than|(?:apart|aside) from|(?:any|every|no)\w* (?:\w+ ){0,6}besides)"
    r"(?: \w+){0,3} (?:[:(] )?\d|"
    rf"\b(?:rest|else) [:=] {_FREE_OR_NOT}"
)
_ONLY = re.compile(
    r"(?<!not )(?<!if )\b(?:only|solely|exclusively|sole)"
    r"(?: (?:be|really|have|do|make|attend|meet|offer|manage|at|in|for|on|the|is|are|:|X|ONE)){0,4} "
    rf"(?:\d|(?:{_SLOT}|{_FREE_OR_NOT}|avail\w*|works?|options?|openings?|gaps?|conflicts?|\w+[ai]ble)\b)|"
    r"\d only\b(?= [.,!;)]|$| for me)|\d (?:is|are) (?:the|my) only\b"
)
_RANGE = re.compile(r"\d (?:-|to|through) (?:slot )?\d|\b(?:after|before|above|below|between) (?:slots? )?\d")
_SPAN = re.compile(
    r"\bbetween (?:slots? )?(?P<low>\d+) and (?:slot )?(?P<high>\d+)\b|"
    r"\b(?P<start>\d+) (?P<link>-|\.\.+|(?:up )?(?:to|through|thru|until|till)) (?:slot )?(?P<end>\d+)\b|"
    r"(?:\b(?:after|past|beyond|above|(?:later|higher|greater) than)|(?<=[a-z] )>) (?:slot )?(?P<after>\d+)\b(?! >)"
    r"(?: (?:and|but) before (?:slot )?(?P<stop>\d+))?|"
    r"(?:\b(?:before|below|under|prior to|(?:earlier|lower) than)|(?<!\d )<) (?:slot )?(?P<before>\d+)\b|"
    r"(?:\b(?:up to|until|till|through)|<=) (?:and including )?(?:slot )?(?P<until>\d+)\b|"
    r"\b(?P<earlier>\d+) (?:and|or) (?:earlier|before|below|under|lower)\b(?! (?:slot )?\d)|"
    r"(?:\bstarting(?: at| from| with)?|>=) (?:slot )?(?P<since>\d+)\b(?! (?:-|to|through))|"
    r"\b(?P<later>\d+) (?:\+(?! \d)|onwards?\b|on(?= [.,!;]|$| is| i)|to the end|"
    r"(?:and|or) (?:later|after|above|up|beyond|higher|onwards?)\b(?! (?:slot )?\d))|"
    r"\b(?P<side>1 th|last|final) (?P<count>\d+)\b(?! th)|"
    r"\b(?P<last>(?:last|final) (?:time )?slot)\b(?! \d| (?:i|you|we)\b)|"
    r"\b(?P<half>1 th|2 th|early|earlier|front|last|latter|later|back) half\b|"
    r"\b(?P<ordinal>\d+) th\b(?=(?P<named>(?: (?:,|and|or|the|last|\d+ th)){0,9} (?:time )?slots?\b(?! \d))?)"
    r"(?P<noun> (?!and|or|is|are|works)[a-zO])?|"
    r"\b(?P<slot>\d+)\b"
)
_PARITY = re.compile(r"\b(odd|even)(?:s| (?:numbered )?(?:slots|ones|numbers|slot(?! \d)))\b")
_PART_OF_DAY = re.compile(r"(?<!good )\b(?:(morning|early slot)|afternoon|late slot)s?\b")


def whole(digits: str) -> int:
    """Python refuses to convert thousands of digits, and no slot or agent has ten."""
    return int(digits.lstrip("0")[:10] or 0)


def named_slots(clause: str, num_slots: int, moving: bool) -> int:
    slots = 0
    # "Move it from 4 to 9" and "I prefer 4 to 9" name two slots, not a range.
    pair = (moving or bool(re.search(r"\bprefer (?:slot )?\d", clause))) and "slots" not in clause
    for found in _SPAN.finditer(clause):
        for start, stop in _spans(found, num_slots, pair):
            slots |= _mask(start, min(stop, num_slots))
    if parity := _PARITY.search(clause):
        alternate = int("01" * num_slots, 2) << (parity[1] == "odd") & _mask(0, num_slots)
        return slots & alternate if _RANGE.search(clause) else slots | alternate
    if not slots and (part := _PART_OF_DAY.search(clause)) and STATE.search(clause):
        return _mask(0, num_slots // 2) if part[1] else _mask(num_slots // 2, num_slots)
    return slots


def names_all(clause: str, within_range: bool, asked: bool) -> bool:
    """A question such as "does any other slot work?" does not."""
    if _EXCEPT.search(clause) and not within_range:
        return True
    if asked:
        return False
    if rest := _REST.search(clause):
        return bool(
            STATE.search(clause)
            or re.match(r"no|.{0,40} (?:is|are|has|have|holds?|would|don)\b", clause[rest.start() :])
        )
    return bool(_ONLY.search(clause) or (_ALL.search(clause) and STATE.search(clause)))


def excepts_from_range(sentence: str) -> bool:
    """Whether a range comes before the exception, as in "4 to 9, except 7"."""
    exception = _EXCEPT.search(sentence)
    return bool(exception and _RANGE.search(sentence, 0, exception.start()))


def _mask(start: int, stop: int) -> int:
    return (1 << stop) - (1 << max(start, 0)) if stop > max(start, 0) else 0


def _spans(found: re.Match[str], num_slots: int, pair: bool) -> list[tuple[int, int]]:
    n = {name: whole(text) for name, text in found.groupdict().items() if text and text.isdigit()}
    if "low" in n or "start" in n:
        first, last = n.values()
        if first > last or (pair and found["link"] == "to") or (last >= 2 * num_slots and found["link"] == "-"):
            return [(first, first + 1), (last, last + 1)]
        return [(first, last + 1)]
    if "count" in n:
        return [(0, n["count"]) if found["side"] == "1 th" else (num_slots - n["count"], num_slots)]
    if found["half"]:
        early = found["half"].startswith(("1", "earl", "front"))
        return [(0, num_slots // 2) if early else (num_slots // 2, num_slots)]
    if "ordinal" in n:
        # Slots count from 0. Without the word "slot", "first", "second" and "third" mostly put things in order.
        return [(n["ordinal"] - 1, n["ordinal"])] if found["named"] or (n["ordinal"] > 3 and not found["noun"]) else []
    if found["last"]:
        return [(num_slots - 1, num_slots)]
    if not n or (value := next(iter(n.values()))) > num_slots:
        return []
    ends = {"after": (value + 1, n.get("stop", num_slots)), "before": (0, value), "slot": (value, value + 1)}
    ends |= dict.fromkeys(("until", "earlier"), (0, value + 1)) | dict.fromkeys(("since", "later"), (value, num_slots))
    return [ends[next(iter(n))]]
