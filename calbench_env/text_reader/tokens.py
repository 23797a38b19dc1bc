"""Splits text into sentences of normalised tokens, so that the rules need only one spelling of each word."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

_SIGNS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2705\u2713\u2714\u2611\U0001f44d", " yes ")
    | dict.fromkeys("\u274c\u2717\u2718\U0001f6ab\u26d4\U0001f44e", " no ")
    | dict.fromkeys('"\u201c\u201d*`_[]{}#~', " ")
    | {"\u2014": " -- ", "\u2192": " -> ", "&": " and ", "@": " at ", "\r": "\n"}
)
_SHORT = {
    "can't": "can not",
    "cant": "can not",
    "cannot": "can not",
    "won't": "will not",
    "wont": "will not",
    "ain't": "is not",
    "let's": "lets",
    "im": "i am",
    "u": "you",
    "ur": "your",
    "r": "are",
    "abt": "about",
    "avail": "available",
    "unavail": "unavailable",
    "okay": "ok",
    "pls": "please",
    "lmk": "let me know",
    "wfm": "works for me",
    "hbu": "how about",
    "wbu": "how about",
    "mtg": "meeting",
    "k": "ok",
    "sry": "sorry",
    "thx": "thanks",
    "tho": "though",
    "thru": "through",
    "till": "until",
    "timeslot": "slot",
    "timeslots": "slots",
}
_ENDINGS = {"n't": " not", "'m": " am", "'re": " are", "'ve": " have", "'ll": " will", "'d": " would", "'s": " is"}
_CONTRACTION = re.compile(rf"\b(?:{'|'.join(_SHORT)})\b(?!')|(?<=\w)(?:{'|'.join(_ENDINGS)})\b")
_NO_APOSTROPHE = re.compile(r"\b(does|do|did|is|are|would|could)nt\b")
_COMPOUND = re.compile(r"(?<=[a-z])-(?=[a-z])|(?<=slot)-?(?=\d)|(?<=agent)-?(?=\d)")
_SHORT_SLOT = re.compile(r"\bs(?=\d+\b)")
_BULLET = re.compile(r"\s*(?:[-*+>\u2022\u00b7]|\d{1,2}[.)])\s+(?=\S)")
_TOKEN = re.compile(
    r"(?P<thousands>(?<!,)[1-9]\d{0,2}(?:,\d{3})+(?!\d))|"
    r"(?P<other>\d+(?:[.:]\d\d|\.\d+)(?: ?[ap]\.?m\b)?|\d+ ?(?:[ap]\.?m\b|%|o'clock)|\$\d+|(?<=slot )-\d+|\d+-?[a-z]+|"
    r"\d{11,})"
    r"|\d+|[^\W\d]\w*|->|--|\.\.+|[-,;:()/=+.!?|]",
    re.ASCII,
)
_SENTENCE = re.compile(r"[^.!?]+[.!? ]*")

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
ORDINALS = (
    *("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth", "eleventh"),
    *("twelfth", "thirteenth", "fourteenth", "fifteenth", "sixteenth"),
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 1000}
_UNDER_100 = f"(?:(?:{_TENS.replace(' ', '|')})(?: (?:{'|'.join(_SMALL.split()[1:10])}))?|{_SMALL.replace(' ', '|')})"
_NUMBER_WORDS = re.compile(rf"\b(?:(?:a|{_UNDER_100}) (?:thousand|hundred(?: (?:and )?{_UNDER_100})?)|{_UNDER_100})\b")
# "One" is more often a pronoun than a number.
_BEFORE_ONE = re.compile(r"\b(?:slots?|agents?|costs?|costs? (?:me|is|of)|at|except|(?:\d+|zero) (?:,|and|or|to)) $")
_AFTER_ONE = re.compile(rf" (?:,|and|or|to|through) (?:\d|{_UNDER_100}\b)")


class Sentence(NamedTuple):
    words: str
    question: bool
    listed: bool
    """Whether it is an item of a list, or a row of a table."""


def sentences(text: str) -> Iterator[Sentence]:
    """Yield sentences with numbers in digits. One that cannot be a slot or a cost, such as a time, becomes `X`."""
    for line in unicodedata.normalize("NFKC", text).casefold().splitlines():
        bullet = _BULLET.match(line)
        line = line[bullet.end() if bullet else 0 :].translate(_SIGNS)
        row = line.count("|") > 1
        line = _SHORT_SLOT.sub("slot ", line.replace("e.g.", "").replace("i.e.", ""))
        line = _NO_APOSTROPHE.sub(r"\1 not", _COMPOUND.sub(" ", line))
        line = _CONTRACTION.sub(lambda found: _SHORT.get(found[0]) or _ENDINGS[found[0]], line)
        words = _NUMBER_WORDS.sub(_digits, " ".join(map(_token, _TOKEN.finditer(line))))
        if row and line.lstrip().startswith("|"):
            words = words.strip("| ").replace("|", ":")
        for sentence in _SENTENCE.findall(re.sub(r"(?<=\d) \.{2,3} (?=\d)", " to ", words).replace("..", ",")):
            if body := sentence.strip(".!? "):
                yield Sentence(body, "?" in sentence, bool(bullet) or row)


def _token(found: re.Match[str]) -> str:
    if re.fullmatch(r"(?:[1-9]|1[0-6])(?:st|nd|rd|th)", found[0]):
        return ORDINALS[int(found[0][:-2]) - 1]
    if found["other"]:
        return f"{found[0][:-1]}000" if re.fullmatch(r"\d{1,6}k", found[0]) else "X"
    return found[0].replace(",", "") if found["thousands"] else found[0]


def _digits(found: re.Match[str]) -> str:
    text, start, end = found.string, found.start(), found.end()
    if found[0] == "one" and not (_BEFORE_ONE.search(text[max(0, start - 20) : start]) or _AFTER_ONE.match(text, end)):
        return "one"
    total = 0
    for word in found[0].split():
        total = max(total, 1) * _SCALES[word] if word in _SCALES else total + _VALUES.get(word, 0)
    return str(total)
