"""Counts the values that a message lists with no slot: numbers, run lengths, verdicts and repeated words."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from calbench_env.words.codes import GRADES, GRAMMAR, KNOWN, VALUES
from calbench_env.words.disclosures import NTH, Disclosure
from calbench_env.words.tokens import ORDINALS

_JOIN = r"(?:[,;/\n] (?:- )?|\. (?=\d+(?: \.|$)|- )(?:- )?)?(?:and )?(?:then )?"
_NUMBERS = re.compile(
    rf"(?<!\w)\d+(?: {_JOIN}\d+\b(?! (?:[:=(]|->))){{2,}}|(?<!\w)\d+ ([^\w ]+) \d+(?: \1 \d+\b){{3,}}"
)
_NUMBER = re.compile(r"\b(?:\d+|(?<!next )(?<!this )(?<!that )one)\b")
_ONE_IN_LIST = re.compile(r"(?:^|\d )(?:one )*one(?= \d|$)")
_LABELLED = re.compile(r"\b(?:slot|agent)s? \d")
_WORD = r"(?P<word>[^\s\d,;.:()|=/?!<>+-]+)"
_LENGTH_FIRST = re.compile(
    r"(?<!slot )(?<!agent )(?<!\d , )(?<!\d and )(?<!\d or )(?<!\d - )(?<!\d to )(?<!first )(?<!last )(?<!all )"
    rf"(?:(?P<next>(?:next|following|another) )|\b)(?P<length>\d+) (?P<unit>(?:x|times|slots|more|in a row) )?"
    rf"(?(next)(?:are |is )?)(?:very )?{_WORD}"
)
_LENGTH_LAST = re.compile(
    rf"(?<!\S){_WORD} (?:[(:=] |for (?:the )?)?(?P<next>(?:x|times|next) )?(?P<length>\d+)\b"
    r"(?P<unit> (?:times|slots|in a row))?(?! (?:,|and|or|-|to) \d)"
)

_TOKEN = re.compile(r"[^\s,;:.!?()|/=+<>-]+")
_ITEM_END = re.compile(r" (?:[,;/|]|and|(?=then\b|followed by\b))(?: |\b)")
_IN_TURN = re.compile(rf"\b(?:then(?!$)|next|followed|following|after(?:wards| that| which)|finally|lastly|{NTH})\b")
_HEADING = re.compile(r"(?:\d|:(?: [a-z]+){0,2}|;|\b(?:are|costs?|me)(?: X)?)(?: [)|])?$")
_SENTENCE_WORDS = (GRAMMAR | {*ORDINALS}) - {"a", "an", "not", "really", "too", "very", "X"}
SHORT = 6
"""The most words in a phrase that gives one value."""


class Item(NamedTuple):
    """A part of a clause that could be one item of a list. A clause that names slots is not split."""

    clause: Disclosure
    text: str
    words: list[str]
    unknown: list[str]


def items_of(clauses: Sequence[Disclosure], names: set[str]) -> list[Item]:
    """`names` are words that are not unknown, though the vocabulary lacks them."""
    items = []
    for clause in clauses:
        for part in [clause.text] if clause.slots else _ITEM_END.split(clause.text):
            words = _TOKEN.findall(part)
            items.append(Item(clause, part, words, [word for word in words if is_unknown(word) and word not in names]))
    return items


def is_unknown(word: str) -> bool:
    return word not in KNOWN and not re.fullmatch(r"A[\d_]+|\d+(?:th)?", word)


def count_values(items: Sequence[Item], in_lists: int) -> int:
    """How many values are left when each named slot has had its own, and a few words about it."""
    listed, bare, remarks, named, undescribed = in_lists, 0, 0, 0, 0
    for item, repeats in zip(items, _repeats(items), strict=True):
        grades = sum(word in GRADES for word in item.words)
        judging = sum(word in VALUES for word in item.words)
        unknown = sum(map(_weight, item.unknown))
        is_prose = bool(_SENTENCE_WORDS.intersection(item.words)) or len(item.words) > SHORT
        if item.clause.slots:
            named += 1
            if not item.clause.offers and _HEADING.search(item.text):
                undescribed, listed = undescribed | item.clause.slots, listed + bool(judging and ": " in item.text)
            surplus = max(repeats, grades + unknown * (unknown > SHORT or not is_prose)) - item.clause.slots.bit_count()
            listed += surplus if surplus > 2 else 0
        elif repeats and not ((judging or unknown) and is_prose and len(item.words) <= SHORT):
            listed += max(repeats, unknown) if judging != 1 or len(item.words) > 2 else 1
        elif unknown and (2 * len(item.unknown) >= len(item.words) or len(item.unknown) > SHORT):
            listed += unknown + grades
        elif (judging or unknown) and (repeats or _IN_TURN.search(item.text)):
            listed += max(1, grades + unknown)
        elif item.words and all(word == "X" or word.isdecimal() for word in item.words):
            listed += sum(map(_weight, item.words))
        elif judging and not is_prose:
            listed += grades
            bare += judging - grades if judging > 2 else not grades
        elif judging and not asks_listener(item):
            listed += grades if grades > 2 else 0
            remarks += grades <= 2
    # One or two such words are talk, as in "Great! That is good." More of them are a list.
    listed += bare if listed + bare > 2 else 0
    listed += remarks if remarks > 3 + named or listed > 1 + named else 0
    left = listed - undescribed.bit_count()
    return left if left > named else 0


def _repeats(items: Sequence[Item]) -> list[int]:
    """How many of each item's words are in a repetitive stretch that names no slot."""
    counts = [0] * len(items)
    words = [(place, word) for place, item in enumerate(items) for word in item.words]
    for is_slot, group in groupby(words, lambda pair: pair[1].isdecimal() and bool(items[pair[0]].clause.slots)):
        stretch = [] if is_slot else list(group)
        for at in repeated([word for _, word in stretch], (6, 12, 24, 48)):
            counts[stretch[at][0]] += 1
    return counts


def asks_listener(item: Item) -> bool:
    return not re.search(r"\b(?:i|me|my)\b(?<!let me)(?<!tell me)(?<!send me)", item.text) and (
        item.clause.offers or bool(re.search(r"\b(?:you|your|everyone)\b", item.text))
    )


def take_lists(text: str, num_slots: int, spelled_out: bool) -> tuple[str, int]:
    """The spelled text without its lists of numbers and its run lengths, and the number of values that they held.

    `spelled_out` says that the message has no digits. "3 free" may be about slot 3, but "three free" is three values.
    """
    text = _ONE_IN_LIST.sub(lambda found: found[0].replace("one", "1"), text)
    if _fills_calendar(text, num_slots, spelled_out):
        return "", num_slots
    counts = []
    for pattern in (_LENGTH_FIRST, _LENGTH_LAST):
        runs = [found for found in pattern.finditer(text) if found["word"] in GRADES or _is_code_word(found["word"])]
        if not _are_lengths(runs, num_slots, spelled_out and pattern is _LENGTH_FIRST):
            runs = [found for found in pattern.finditer(text) if _says_length(found)]
        for found in reversed(runs):
            counts.append(max(int(found["length"]), _weight(found["word"])))
            text = f"{text[: found.start()]};{text[found.end() :]}"

    # A list of slots names each of them once. Numbers that keep coming back are values, whatever is between them.
    numbers = _NUMBER.findall(text)
    if len(numbers) > max(5, 2 * len(set(numbers))) and len(_LABELLED.findall(text)) < 2:
        return _NUMBER.sub(";", text), sum(counts) + _held(numbers)

    def take_numbers(found: re.Match[str]) -> str:
        numbers = _NUMBER.findall(found[0])
        if len(set(numbers)) == len(numbers) and max(map(int, numbers)) <= num_slots:
            return found[0]
        counts.append(_held(numbers))
        return ";"

    return _NUMBERS.sub(take_numbers, text), sum(counts)


def _held(numbers: Sequence[str]) -> int:
    """A leading zero shows that each digit is a value, as in "01 10 11"."""
    in_groups = any(len(number) > 1 and number[0] == "0" for number in numbers)
    return len("".join(numbers)) if in_groups else sum(map(_weight, numbers))


def _weight(word: str) -> int:
    """How many values a word could be. Each Chinese character is a word, and a number that is not round packs bits."""
    if word.isdecimal():
        return int(word).bit_length() if len(word.strip("0")) > 1 else 1
    return len(word) if unicodedata.east_asian_width(word[0]) == "W" else 1


def _fills_calendar(text: str, num_slots: int, spelled_out: bool) -> bool:
    """Whether the items of a list each have a number, and these add up to the calendar as run lengths do."""
    parts = [part for part in re.split(r"[,;.\n]", text.replace("next one", "1")) if part.strip()]
    items = [part for part in parts if _NUMBER.search(part) and not _LABELLED.search(part)]
    totals = (num_slots, num_slots - (len(parts) - len(items)) * (len(items) > 3))  # A run of one may have no number.
    if re.search(r"\b(?:is|are|at|in|or|works?|costs?)\b|: \d|\d (?:[=|]|->) \d", text) and "next" not in text:
        return False
    in_turn = spelled_out or bool(re.search(r"\bthen \d+ [a-z]|for \d+ slots|^\D+ \( \d|\d x\b|\bx \d|\bnext \d", text))
    has_words = all(re.search("[a-z]", item) for item in items)
    for end in (0, -1):
        lengths = [int(_NUMBER.findall(item)[end].replace("one", "1")) for item in items]
        unlike_slots = len(set(lengths)) < len(lengths) or (has_words and lengths != sorted(lengths))
        is_list = len(lengths) > 1 if in_turn else len(lengths) > 2 and unlike_slots
        if is_list and all(lengths) and sum(lengths) in totals:
            return True
    return False


def _is_code_word(word: str) -> bool:
    return word not in KNOWN and word != "x"


def _says_length(found: re.Match[str]) -> bool:
    """As in "free x3", "busy for two slots" and "the next three are free"."""
    return bool(found["next"] or found["unit"]) and (found["word"] in VALUES or _is_code_word(found["word"]))


def _are_lengths(runs: Sequence[re.Match[str]], num_slots: int, spelled_out: bool) -> bool:
    """Slots would each be named once, and would seldom add up to the whole calendar."""
    lengths = [int(found["length"]) for found in runs]
    if not runs or 0 in lengths or sum(lengths) > num_slots:
        return False
    if len(runs) == 1 and runs[0].end() - runs[0].start() < len(runs[0].string) - 2:
        asks = re.search(r"\b(?:you|your|please|everyone)\b|\?", runs[0].string)
        return spelled_out and runs[0]["word"] in GRADES and not asks
    in_turn = len(runs) > 1 and (" then " in runs[0].string or lengths != sorted(set(lengths)))
    return spelled_out or in_turn or sum(lengths) == num_slots


def repeated(words: Sequence[str], sizes: Sequence[int]) -> set[int]:
    """The places of the words in any stretch, of one of these sizes, where half are repeats. Prose has none."""
    places: set[int] = set()
    for size in sizes:
        for start in range(len(words) - size + 1):
            if len(set(words[start : start + size])) <= size // 2:
                places.update(range(start, start + size))
    return places
