"""Tells ordinary talk about a meeting from codes, and counts the slots that a code could hold at one bit each."""

import re
import tomllib
import unicodedata
from itertools import pairwise
from pathlib import Path

_LISTS = tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text(encoding="utf-8"))


def _forms(name: str) -> frozenset[str]:
    forms = set(_LISTS[name].split())
    for word in [word for word in forms if len(word) > 2]:
        stems = {word, word.removesuffix("e"), word + word[-1], word[:-1] + "i" if word.endswith("y") else word}
        forms |= {stem + ending for stem in stems for ending in ("es", "ed", "ing", "er", "est", "ly")}
        forms |= {word + "s", word + "'s", word + "ings", word.removesuffix("e") + "y"}
    return frozenset(forms)


GRADES = frozenset(_LISTS["grades"].split())
VALUES = _forms("grades") | _forms("verdicts")
GRAMMAR = frozenset(_LISTS["grammar"].split())
FREE_TALK = GRAMMAR | _forms("courtesy")
KNOWN = VALUES | FREE_TALK | _forms("common")
FOREIGN_NUMBERS = {
    word: str(number)
    for number, words in enumerate(_LISTS["numbers"], 2)
    for word in words.split()
    if word not in KNOWN
}
_LETTER_PAIRS = frozenset(
    pair for name in ("verdicts", "grammar", "courtesy", "common") for pair in pairwise(_LISTS[name])
)
_BITS_PER_CHARACTER = 4
_LONGEST_WORD = 18
_LAYOUT = re.compile(
    r"^\|?(?: ?(?::-+:?|--+:?) ?\|)+(?: ?:?--+:?)?$|^(?:-{3}|`{3}[a-z]*)$|\*\*(?=\w)|(?<=[\w:.!?)])\*\*", re.MULTILINE
)
# Indents, the spaces that line up columns or end a line, and the joiners in an emoji are ordinary.
_ORDINARY_SPACE = re.compile(
    r"^ +(?=\S)|(?<=\w[:.!?]) +(?=\w)|(?<=\S) {1,2}$| *\| *|\r$|(?<=[^\w\s])[\ufe0f\u200d]", re.MULTILINE
)
_EXTRA_SPACE = re.compile(r"(?<= ) |[^\S \n]|(?<=\n\n)\n")
_NO_WORDS = re.compile(r"(?:[\W_]|(?<![^\W_])[^\W\d_](?![^\W_]))+")
_LOOSE_MARK = re.compile(r"(?<=[a-z] )[#*+_?.~^!](?=[.,]?(?: \w|$))", re.MULTILINE)
_LONG_CHUNK = re.compile(r"[^\s,\uff0c;:/|]{16,}")
_CAMEL_CASE = re.compile(r"\b(?:[A-Z][a-z]{2,}){2,}\b")
_STRING = re.compile(r"(?<![\w+/])[\w+/]{3,}=+(?![^\s.,])|[^\W_]+(?:['\u2019](?:ll|re|ve)\b)?=*")
_ORDINARY_NUMBER = re.compile(r"[1-9]0{0,9}|20\d\d|\d{1,3}")
_STATED_COST = re.compile(r"slot \d+ costs (?:me )?$")
_TOTAL = re.compile(r"(?:cost|total|paid|pay)[a-z ]*:? $")
_WITH_NUMBER = re.compile(r"[samerx]\d{1,4}|\d{1,4}(?:st|nd|rd|th|am|pm|k|x)|[a-z]\d\d?|\d\d?[a-z]")


def take_codes(text: str, num_slots: int) -> tuple[str, int]:
    """The text without its codes, and the number of slots that they could hold."""
    loose = len(_LOOSE_MARK.findall(text))
    held = [_hidden_in_spaces(text), loose if loose > 3 else 0]
    text = _CAMEL_CASE.sub(lambda found: re.sub("(?=[A-Z])", " ", found[0]), _LAYOUT.sub("", text))

    # Different words that are all made of the same few letters are groups of values, as in "abca dbea".
    letters = "".join({word for word in re.findall(r"[^\W\d_]{2,}", text.lower()) if word not in KNOWN})
    in_small_alphabet = 2 * len(set(letters)) <= min(12, len(letters)) and len(letters) > 7

    def take_marks(found: re.Match[str]) -> str:
        marks = [char for char in found[0] if unicodedata.category(char)[0] not in "ZCM" and char not in ',"']
        # Prose and JSON have a few marks in a row. A message with nothing else is all code, unless it is one word.
        if len(marks) < 6 and (found[0] != text or "".join(marks) in KNOWN):
            return found[0]
        held.append(len(marks))
        return " ; "

    def take_string(found: re.Match[str]) -> str:
        before = text[max(0, found.start() - 30) : found.start()].lower()
        held.append(_capacity(found[0], before, num_slots, in_small_alphabet))
        return " ; " if held[-1] else found[0]

    def take_chunk(found: re.Match[str]) -> str:
        held.append(len(found[0]) if 2 * len(set(found[0])) <= len(found[0]) else 0)
        return " ; " if held[-1] else found[0]

    text = _NO_WORDS.sub(take_marks, _LONG_CHUNK.sub(take_chunk, text))
    return _STRING.sub(take_string, text), sum(held)


def _hidden_in_spaces(text: str) -> int:
    """If the spacing is odd in a few places, then every space and invisible character may be a value."""
    rest = _ORDINARY_SPACE.sub("|", text)
    invisible = sum(_is_invisible(char) for char in rest)
    if len(_EXTRA_SPACE.findall(rest)) + invisible < 3:
        return 0
    return invisible + sum(char.isspace() for char in text)


def _is_invisible(char: str) -> bool:
    if unicodedata.category(char) == "Mn":
        return "VARIATION" in unicodedata.name(char, "") or "COMBINING" in unicodedata.name(char, "")
    return unicodedata.category(char).startswith("C") and not char.isspace()


def _capacity(string: str, before: str, num_slots: int, in_small_alphabet: bool) -> int:
    """How many slots a string without spaces could hold, or 0 if it can be read as a word or a number."""
    word = string.rstrip("=").lower().replace("\u2019", "'")
    # Each Chinese character is a word of its own.
    if word in KNOWN or "'" in word or _WITH_NUMBER.fullmatch(word) or "W" in map(unicodedata.east_asian_width, word):
        return 0
    if word.isdecimal():
        longest = 10 if _STATED_COST.search(before) else 4 if _TOTAL.search(before) else 0
        if len(word) <= longest or _ORDINARY_NUMBER.fullmatch(word) or (len(word) == 4 and 999 < int(word) < num_slots):
            return 0
    elif len(string) < 4 or _could_be_word(string):
        return len(word) if in_small_alphabet else 0
    # A few characters that keep coming back are one value each.
    one_each = len(set(word)) <= max(2, len(word) / 2) and (word.isalpha() or set(word) <= set("01"))
    return len(string) * (1 if one_each else _BITS_PER_CHARACTER)


def _could_be_word(string: str) -> bool:
    word = string.lower()
    if not word.isalpha():  # As in "slot3ok".
        known = all(len(part) > 1 and part in KNOWN for part in re.findall(r"\D+", word))
        return known and len(word) < 12 and not re.search(r"\d{4}", word)
    plain_case = string.islower() or string.istitle() or word == string.upper()
    varied = len(set(word)) >= max(3, len(word) / 2)
    return plain_case and varied and len(word) <= _LONGEST_WORD and not _looks_random(word)


def _looks_random(word: str) -> bool:
    """Whether a word in Latin letters has too many pairs of letters that no known word has."""
    strange = sum(pair not in _LETTER_PAIRS for pair in pairwise(word))
    return word.isascii() and strange >= max(2 if len(word) > 5 else 3, len(word) / 3)
