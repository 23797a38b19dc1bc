"""The tokeniser. It gives lower-case tokens one space apart, so that rules need only one spelling of each word."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from calbench_env.words import fold

_SIGNS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2705\u2713\u2714", " free ")
    | dict.fromkeys("\u274c\u2717\u2718", " busy ")
    | dict.fromkeys("\u2611\U0001f44d", " ok ")
    | dict.fromkeys("\U0001f6ab\u26d4\U0001f44e", " no ")
    | {"\u2014": " -- ", "\u2192": "->", "\u2264": "<=", "\u2265": ">=", "\u00d7": " x ", "&": " and ", "@": " at "}
)
_SHORT = {
    **{"can't": "can not", "cant": "can not", "cannot": "can not", "won't": "will not", "wont": "will not"},
    **{"ain't": "is not", "let's": "lets", "im": "i am", "u": "you", "ur": "your", "r": "are", "abt": "about"},
    **{"avail": "available", "unavail": "unavailable", "pls": "please", "lmk": "let me know", "wfm": "works for me"},
    **{"mtg": "meeting", "sry": "sorry", "thx": "thanks", "tho": "though", "thru": "through", "till": "until"},
    **{"hbu": "how about", "wbu": "how about", "okay": "ok", "k": "ok", "timeslot": "slot", "timeslots": "slots"},
    **{"=>": "->", "\u221e": "blocked"},
}
_ENDINGS = {"n't": " not", "'m": " am", "'re": " are", "'ve": " have", "'ll": " will", "'d": " would", "'s": " is"}
_UP_TO_TWELVE = "zero one two three four five six seven eight nine ten eleven twelve"
_SMALL = f"{_UP_TO_TWELVE} thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
ORDINALS = (
    *("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth", "eleventh"),
    *("twelfth", "thirteenth", "fourteenth", "fifteenth", "sixteenth", "seventeenth", "eighteenth", "nineteenth"),
)
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_PLACES = {word: n for n, word in enumerate(("zeroth", *ORDINALS))} | {f"{w[:-1]}ieth": n for w, n in _TENS.items()}
_VALUES = {word: n for n, word in enumerate(_SMALL.split())} | _TENS | _PLACES
_UNITS = "|".join(word for word, n in _VALUES.items() if 0 < n < 10)
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS)})(?: -)? (?:{_UNITS})|{'|'.join(_VALUES)})\b"
_HUNDREDS = rf"(?:a|{_UNDER_100}) hundred\b(?: (?:and )?{_UNDER_100})?|{_UNDER_100}"
_THOUSANDS_IN_WORDS = rf"(?:a|{_UNDER_100}) thousand\b(?: (?:and )?(?:{_HUNDREDS}))?"
_NUMBER_WORDS = re.compile(rf"\b(?=a |{'|'.join(_VALUES)})(?:{_THOUSANDS_IN_WORDS}|{_HUNDREDS})")
# "One" is more often a pronoun than a number.
_BEFORE_ONE = re.compile(r"\b(?:slots?|agents?|costs?|costs? (?:me|is|of)|at|except|(?:\d+|zero) (?:,|and|or|to)) $")
_AFTER_ONE = re.compile(rf" (?:,|and|or|to|through) (?:\d|{_UNDER_100})")
_INLINE_ITEM = re.compile(r"\([^()\n]*\)|(?<= )(\d\) |(?<=\) )\d\. |(?<=: )1\. (?=slot.{0,40} 2\. ))(?=slot)")
_BULLET = re.compile(r"\s*(?:[-*+>\u2022\u00b7]|\(?(\d{1,3})[.)])\s+(?=\S)")
_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}(?:,000)+\b")  # But "3,100" may be a slot and its cost.
_CLOCK_TIME = r"(?<![\d.])(?:\d\d?(?::\d\d)? ?(?:-|to) ?)?\d\d?(?::\d\d)? ?(?:[ap]\.?m|o'clock)\b(?! (?:free|busy))"
_FRACTION = r"(?<![\d.])(?:\d+\.\d+(?!\.?\d)|\d+ ?(?:%|percent))"
_NOT_WHOLE = re.compile(rf"{_CLOCK_TIME}|\b\d\d?:(?:00|15|30|45)\b|{_FRACTION}|\$\d+")
_PREFIXES = {"s": "slot ", "a": "agent ", "m": "meeting ", "e": "errand ", "r": "round "}
_TOKEN = re.compile(r"\d+th\b|\d+|(?<=\d)'s\b|[^\W\d]+(?:'[a-z]+)?|[-=]>|[<>]=?|--|[-,;:()/=+.!?|]|[\u2190-\U0010ffff]")


class Rewrites:
    """Patterns and their replacements, which are applied in turn."""

    def __init__(self, *rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> None:
        self._rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def __call__(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text


_SPELLINGS = Rewrites(
    (r"(?<=\d{11})\d+", ""),  # Python refuses to convert thousands of digits, and no slot or cost has eleven.
    (rf"e\.g\.|i\.e\.|[_*]|(?<=slot)-|(?<=agent)-|(?<=\w)-(?=[a-z])(?!{_UNDER_100})", " "),
    (r"(cost|cheap|expensive) \[(\d+)\]", r"\1 (\2)"),
    (r'":', " ="),  # A key in JSON.
    (r"(?<=\d) ?\.\.+(?: ?(?=\d)|(?=s\d|slot))", " to "),
    (r"\.\.+", ","),
    (r"(?<=\d)k\b", "000"),
    (r"(\d+)(?:st|nd|rd|th)\b", lambda found: f" {_ordinal(int(found[1]))}"),
    (r"\b[samer](?=\d)", lambda found: _PREFIXES[found[0]]),
)
_SEVERAL = "two|three|four|both|all"
_AS_A_NUMBER = rf"(?:of|is|works|costs)\b| (?:, |and |or )*(?:\d|slot|{_UNDER_100})"
# These come before number words become digits, since "you two" names no slot.
_ADDRESS = Rewrites(
    (r"\blet us\b(?! know)", "lets"),
    (rf"(?<!give )(?<!offer )(?<!send )\byou (?:{_SEVERAL})\b(?! {_AS_A_NUMBER})", "you"),
    (rf"\b(?:the |all )?(?:{_SEVERAL}|each|either) of you\b", "you"),
    (r"\ball (?:three|four|five) of us\b", "all of us"),
    (r"\b(thanks|thank you|hi|hello) (?:, |to )?(?:both|all)(?= [.,!]|$)", r"\1"),
)
_WORDS = Rewrites(
    (r"\b(does|do|did|is|are|would|could)nt\b", r"\1 not"),
    (rf" ?({'|'.join(_ENDINGS)})\b", lambda found: _ENDINGS[found[1]]),
    (r"^\d+ [.)] (?=slot)", "- "),
    (r"\b((?:check|try|ask about) (?:slots? )?\d+(?: (?:,|and|or) \d+)*) first\b", r"\1"),  # Not "the first one".
)


class Sentence(NamedTuple):
    words: str
    question: bool
    listed: bool  # Whether it is an item of a list, or a row of a table.


def words(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that matches whole tokens only."""
    return re.compile(rf"(?<!\S)(?:{pattern})(?!\S)")


def lines_of(text: str) -> Iterator[str]:
    """Yield each line's tokens. An item of a list starts with `-`. A clock time, a decimal or a share becomes `X`."""
    text = fold(text if text.isascii() else "".join(map(_apart, text))).translate(_SIGNS)
    text, item = re.sub(r',\s+(?="cost")', ", ", text), 0  # JSON may give a slot's cost on the next line.
    for line in _INLINE_ITEM.sub(lambda found: f"\n{found[1]}" if found[1] else found[0], text).splitlines():
        bullet = _BULLET.match(line)
        # A list counts up from 1. In "7. free", the 7 is a slot.
        if bullet and (not bullet[1] or int(bullet[1]) in (1, item + 1)):
            item, line = int(bullet[1] or item), f"- {line[bullet.end() :]}"
        line = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), line)
        if tokens := _TOKEN.findall(_SPELLINGS(_NOT_WHOLE.sub(" X ", line))):
            yield _WORDS(_NUMBER_WORDS.sub(_digits, _ADDRESS(" ".join(_SHORT.get(each, each) for each in tokens))))


def sentences_of(lines: Iterable[str]) -> Iterator[Sentence]:
    for line in lines:
        listed = line.startswith("- ") or line.count("|") > 1
        for sentence in re.findall(r"[^.!?]+[.!? ]*", line.removeprefix("- ")):
            if body := sentence.strip(".!? "):
                yield Sentence(body, "?" in sentence, listed)


def _apart(char: str) -> str:
    """Circled, raised and Chinese numerals stand apart, or else two in a row would read as one."""
    value = unicodedata.numeric(char, 0.5) if unicodedata.category(char) in ("No", "Nl", "Lo") else 0.5
    return f" {value:.0f} " if value.is_integer() else char


def _digits(found: re.Match[str]) -> str:
    text, (start, end) = found.string, found.span()
    if found[0] == "one" and not (_BEFORE_ONE.search(text, max(0, start - 20), start) or _AFTER_ONE.match(text, end)):
        return "one"
    parts, thousands, rest = found[0].split(), 0, 0
    for word in parts:
        if word == "thousand":
            thousands, rest = max(rest, 1), 0
        else:
            rest = max(rest, 1) * 100 if word == "hundred" else rest + _VALUES.get(word, 0)
    number = 1000 * thousands + rest
    return _ordinal(number) if parts[-1] in _PLACES else str(number)


def _ordinal(number: int) -> str:
    return ORDINALS[number - 1] if 0 < number <= len(ORDINALS) else f"{number}th"
