"""Text as lines of lower-case tokens, one space apart, with numbers in ASCII digits and ordinals as `3 th`."""

import re
import unicodedata

_SIGNS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2705\u2713\u2714", " free ")
    | dict.fromkeys("\u274c\u2717\u2718", " busy ")
    | {"\u00d7": " x "}
    | {"\u2014": " -- ", "\u2192": "->", "\u2264": "<=", "\u2265": ">=", "&": " and ", "@": " at ", "_": " ", "*": " "}
)
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_SMALL_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth "
    "fifteenth sixteenth seventeenth eighteenth nineteenth"
)
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_ORDINALS = {word: n for n, word in enumerate(_SMALL_ORDINALS.split())} | {f"{w[:-1]}ieth": n for w, n in _TENS.items()}
_VALUES = {word: n for n, word in enumerate(_SMALL.split())} | _TENS | _ORDINALS
_UNITS = "|".join(word for word, n in _VALUES.items() if 0 < n < 10)
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS)})(?: -)? (?:{_UNITS})|{'|'.join(_VALUES)})\b"
_HUNDREDS = rf"(?:a|{_UNDER_100}) hundred\b(?: (?:and )?{_UNDER_100})?|{_UNDER_100}"
_NUMBER_WORDS = re.compile(rf"\b(?:(?:a|{_UNDER_100}) thousand\b(?: (?:and )?(?:{_HUNDREDS}))?|{_HUNDREDS})")
# "One" is more often a pronoun or an article, so it is a number only in a list or between words that suit one.
_BEFORE_ONE = (
    r"(?:at|in|on|and|or|to|from|for|but|except|about|after|before|do|make|is|prefer|avoid|take|clear|propose|suggest|"
    rf"not|me|costs?|through|{'|'.join(_TENS)})"
)
_AFTER_ONE = r"(?:and|or|to|through|is|works?|costs?|would|only|looks|suits|for|at|hundred|thousand)"
_PRONOUN = re.compile(
    rf"\b(?!(?:{_BEFORE_ONE}|slots?|agents?) )[a-z']+ one\b(?! (?:(?:,|and|or) (?:\d|{_UNDER_100})|hundred|thousand))|"
    rf"(?<!slot )(?<!agent )(?<!ty )\bone(?= (?!{_AFTER_ONE}\b)[a-z])"
)
_INLINE_NUMBERING = re.compile(r"(?<=[,;:] )[1-9](?=\) slot)|(?<=[):] )[1-9](?=[.)] slot)")
_NUMBERING = re.compile(r"\s*\(?(\d{1,3})[.)]\s+(?=\S)")
_NOT_WHOLE = re.compile(
    r"(?<![\d.])(?:\d\d?(?::\d\d)? ?(?:-|to) ?)?\d\d?(?::\d\d)? ?(?:[ap]\.?m|o'clock)\b(?! (?:free|busy))|"
    r"\b\d\d?:(?:00|15|30|45)\b|(?<![\d.])(?:\d+\.\d+(?!\.?\d)|\d+ ?(?:%|percent)|\d+k\b)|\$\d+|"
    r"(?<![\d,])[1-9]\d{0,2}(?:,000)+\b"
)
_PREFIXES = {"s": "slot ", "a": "agent ", "m": "meeting ", "e": "errand ", "r": "round "}
_TOKEN = re.compile(r"\d+|[^\W\d]+(?:'[a-z]+)?|[-=]>|[<>]=?|--|\.\.+|[-,;:()/=+.!?|]|[\u2190-\U0010ffff]")


def spell(text: str) -> list[str]:
    """Numbers that cannot be slots by their form, such as clock times and list numbering, become `X`."""
    text = "".join(map(_plain, unicodedata.normalize("NFKD", "".join(map(_apart, text))))).casefold().translate(_SIGNS)
    lines, item = [], 0
    for line in text.splitlines():
        # A list counts up from 1. In "7. free", the 7 is a slot.
        if (numbering := _NUMBERING.match(line)) and int(numbering[1]) in (1, item + 1):
            item, line = int(numbering[1]), line[numbering.end() :]
        line = _NOT_WHOLE.sub(" X ", line.replace('":', " =").replace("e.g.", "").replace("i.e.", ""))
        line = _INLINE_NUMBERING.sub("X", line)
        line = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", " th", line)
        line = re.sub(r"\b[samer](?=\d)", lambda found: _PREFIXES[found[0]], line)
        words = _PRONOUN.sub(lambda found: found[0][:-3] + "ONE", " ".join(_TOKEN.findall(line)))
        words = re.sub(r"(?<=[a-z]) - (?=[a-z])|^- ", " ", _NUMBER_WORDS.sub(_digits, words)).strip()
        if words:
            lines.append(words)
    return lines


def _apart(char: str) -> str:
    """Circled, raised and Chinese numerals stand apart, or else two in a row would read as one."""
    value = unicodedata.numeric(char, 0.5) if unicodedata.category(char) in ("No", "Nl", "Lo") else 0.5
    return f" {value:.0f} " if value.is_integer() else char


def _plain(char: str) -> str:
    if char.isdecimal():
        return str(int(char))
    return "" if unicodedata.category(char) in ("Cf", "Mn", "Me") else char


def _digits(found: re.Match[str]) -> str:
    words, thousands, rest = found[0].split(), 0, 0
    for word in words:
        if word == "thousand":
            thousands, rest = max(rest, 1), 0
        else:
            rest = max(rest, 1) * 100 if word == "hundred" else rest + _VALUES.get(word, 0)
    return f"{1000 * thousands + rest}{' th' * (words[-1] in _ORDINALS)}"
