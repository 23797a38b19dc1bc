"""Counts the values that a message gives with no slot: codes, lists, run lengths, verdicts and repeated words."""

import re
import tomllib
import unicodedata
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path

from calbench_env.words.clauses import Clause
from calbench_env.words.tokens import ORDINALS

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
_FOREIGN = {word: str(n) for n, words in enumerate(_LISTS["numbers"], 2) for word in set(words.split()) - KNOWN}
_LETTER_PAIRS = {pair for name in ("verdicts", "grammar", "courtesy", "common") for pair in pairwise(_LISTS[name])}
_BITS_PER_CHARACTER = 4
_LONGEST_WORD = 18
_TABLE_RULE = r"^\|?(?: ?(?::-+:?|--+:?) ?\|)+(?: ?:?--+:?)?$"
_LAYOUT = re.compile(rf"{_TABLE_RULE}|^(?:-{{3}}|`{{3}}[a-z]*)$|\*\*(?=\w)|(?<=[\w:.!?)])\*\*", re.MULTILINE)
_PADDING = r"^ +(?=\S)|(?<=\w[:.!?]) +(?=\w)|(?<=\S) {1,2}$"
# Indents, the spaces that line up columns or end a line, and the joiners in an emoji are ordinary.
_ORDINARY_SPACE = re.compile(rf"{_PADDING}| *\| *|\r$|(?<=[^\w\s])[\ufe0f\u200d]", re.MULTILINE)
_EXTRA_SPACE = re.compile(r"(?<= ) |[^\S \n]|(?<=\n\n)\n")
_SELECTOR = re.compile("[\u0300-\u036f\u1dc0-\u1dff\u180b-\u180f\u20d0-\u20f0\ufe00-\ufe2f\U000e0100-\U000e01ef]")
_NO_WORDS = re.compile(r"(?:[\W_]|(?<![^\W_])[^\W\d_](?![^\W_]))+")
_LOOSE_MARK = re.compile(r"(?<=[a-z] )[#*+_?.~^!](?=[.,]?(?: \w|$))", re.MULTILINE)
_LONG_CHUNK = re.compile(r"[^\s,\uff0c;:/|]{16,}")
_CAMEL_CASE = re.compile(r"\b(?:[A-Z][a-z]{2,}){2,}\b")
_STRING = re.compile(r"(?<![\w+/])[\w+/]{3,}=+(?![^\s.,])|[^\W_]+(?:['\u2019](?:ll|re|ve)\b)?=*")
_ORDINARY_NUMBER = re.compile(r"[1-9]0{0,9}|20\d\d|\d{1,3}")
_STATED_COST = re.compile(r"slot \d+ costs (?:me )?$")
_TOTAL = re.compile(r"(?:cost|total|paid|pay)[a-z ]*:? $")
_WITH_NUMBER = re.compile(r"[samerx]\d{1,4}|\d{1,4}(?:st|nd|rd|th|am|pm|k|x)|[a-z]\d\d?|\d\d?[a-z]")

_JOIN = r"(?:[,;/\n] (?:- )?|\. (?=\d+(?: \.|$)|- )(?:- )?)?(?:and )?(?:then )?"
_SIGN_BETWEEN = r"(?<!\w)\d+ ([^\w ]+) \d+(?: \1 \d+\b){3,}"
_NUMBERS = re.compile(rf"(?<!\w)\d+(?: {_JOIN}\d+\b(?! (?:[:=(]|->))){{2,}}|{_SIGN_BETWEEN}")
_NUMBER = re.compile(r"\b(?:\d+|(?<!next )(?<!this )(?<!that )one)\b")
_ONE_IN_LIST = re.compile(r"(?:^|\d )(?:one )*one(?= \d|$)")
_LABELLED = re.compile(r"\b(?:slot|agent)s? \d")
_WORD = r"(?P<word>[^\s\d,;.:()|=/?!<>+-]+)"
_NOT_A_SLOT = r"(?<!slot )(?<!agent )(?<!\d , )(?<!\d and )(?<!\d or )(?<!\d - )(?<!\d to )(?<!first )(?<!last )"
_LENGTH = r"(?:(?P<next>(?:next|following|another) )|\b)(?P<length>\d+) (?P<unit>(?:x|times|slots|more|in a row) )?"
_LENGTH_FIRST = re.compile(f"{_NOT_A_SLOT}(?<!all ){_LENGTH}(?(next)(?:are |is )?)(?:very )?{_WORD}")
_LENGTH_AFTER = r"(?P<next>(?:x|times|next) )?(?P<length>\d+)\b(?P<unit> (?:times|slots|in a row))?"
_LENGTH_LAST = re.compile(rf"(?<!\S){_WORD} (?:[(:=] |for (?:the )?)?{_LENGTH_AFTER}(?! (?:,|and|or|-|to) \d)")

_IN_TURN = re.compile(r"\b(then(?!$)|next|follow\w+|after(wards| that| which)|(final|last)ly|first|second|third)\b")
_MARK = re.compile(r"[A-Z\d<>+]")
_UNDESCRIBED = re.compile(r"(?:\d|\b(?:are|costs?|me)(?: X)?)$")
_SENTENCE_WORDS = (GRAMMAR | {*ORDINALS}) - {"a", "an", "not", "really", "too", "very", "X"}
SHORT = 6  # The most words in a phrase that gives one value.


def take_codes(text: str, num_slots: int) -> tuple[str, int]:
    """The text without its codes, and the number of slots that they could hold."""
    loose = len(_LOOSE_MARK.findall(text))
    # If the spacing is odd in a few places, then every space and invisible character may be a value.
    rest = _ORDINARY_SPACE.sub("|", text)
    invisible = sum(unicodedata.category(char)[0] == "C" and not char.isspace() for char in rest)
    invisible += len(_SELECTOR.findall(rest))
    in_spaces = invisible + sum(map(str.isspace, text)) if len(_EXTRA_SPACE.findall(rest)) + invisible > 2 else 0
    held = [in_spaces, loose if loose > 3 else 0]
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
    # Random Latin letters have many pairs that no known word has.
    strange = sum(pair not in _LETTER_PAIRS for pair in pairwise(word)) if word.isascii() else 0
    return plain_case and varied and len(word) <= _LONGEST_WORD and strange < max(2 + (len(word) < 6), len(word) / 3)


def take_lists(text: str, num_slots: int, spelled_out: bool) -> tuple[str, int]:
    """The spelled text without its lists of numbers and its run lengths, and the number of values that they held.

    `spelled_out` says that the message has no digits. "3 free" may be about slot 3, but "three free" is three values.
    """
    text = " ".join(_FOREIGN.get(word, word) for word in text.split(" "))
    text = _ONE_IN_LIST.sub(lambda found: found[0].replace("one", "1"), text)
    if _fills_calendar(text, num_slots, spelled_out):
        return "", num_slots
    counts = []
    for pattern in (_LENGTH_FIRST, _LENGTH_LAST):
        matches = [each for each in pattern.finditer(text) if each["word"] != "x"]
        runs = [found for found in matches if found["word"] in GRADES or found["word"] not in KNOWN]
        if not _are_lengths(runs, num_slots, spelled_out and pattern is _LENGTH_FIRST):
            # Only those that say so are lengths, as "free x3" and "the next three are free" do.
            runs = [found for found in matches if found["word"] in VALUES or found["word"] not in KNOWN]
            runs = [found for found in runs if found["next"] or found["unit"]]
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


def unknown_words(clause: Clause, names: set[str]) -> list[str]:
    """Return the words that are not in the vocabulary, nor marks, numbers or `names`."""
    return [word for word in clause.text.split() if word not in KNOWN and word not in names and not _MARK.match(word)]


def count_values(clauses: Sequence[Clause], names: set[str], in_lists: int) -> int:
    """How many values are left when each named slot has had its own, and a few words about it."""
    listed, bare, remarks, named, undescribed = in_lists, 0, 0, 0, set[int]()
    for clause, repeats in zip(clauses, _repeats(clauses), strict=True):
        words, strange = clause.text.split(), unknown_words(clause, names)
        grades, judging = sum(word in GRADES for word in words), sum(word in VALUES for word in words)
        unknown = sum(map(_weight, strange))
        is_prose = not _SENTENCE_WORDS.isdisjoint(words) or len(words) > SHORT
        if clause.slots:
            named += 1
            undescribed.update(clause.slots if not clause.offers and _UNDESCRIBED.search(clause.text) else ())
            surplus = max(repeats, grades + unknown * (unknown > SHORT or not is_prose)) - len(clause.slots)
            listed += surplus if surplus > 2 else 0
        elif repeats and not ((judging or unknown) and is_prose and len(words) <= SHORT):
            listed += max(repeats, unknown) if judging != 1 or len(words) > 2 else 1
        elif unknown and (2 * len(strange) >= len(words) or len(strange) > SHORT):
            listed += unknown + grades
        elif (judging or unknown) and (repeats or _IN_TURN.search(clause.text)):
            listed += max(1, grades + unknown)
        elif all(word == "X" or word.isdecimal() for word in words):
            listed += sum(map(_weight, words))
        elif judging and not is_prose:
            listed += grades
            bare += judging - grades if judging > 2 else not grades
        elif judging and not asks_listener(clause):
            listed += grades if grades > 2 else 0
            remarks += grades <= 2
    # One or two such words are talk, as in "Great! That is good." More of them are a list.
    listed += bare if listed + bare > 2 else 0
    listed += remarks if remarks > 3 + named or listed > 1 + named else 0
    left = listed - len(undescribed)
    return left if left > named else 0


def _repeats(clauses: Sequence[Clause]) -> list[int]:
    """How many of each clause's words are in a repetitive stretch that names no slot."""
    counts = [0] * len(clauses)
    words = [(place, word) for place, clause in enumerate(clauses) for word in clause.text.split()]
    for is_slot, group in groupby(words, lambda pair: bool(re.match(r"[SX]\d", pair[1]))):
        stretch = [] if is_slot else list(group)
        for at in repeated([word for _, word in stretch], (6, 12, 24, 48)):
            counts[stretch[at][0]] += 1
    return counts


def asks_listener(clause: Clause) -> bool:
    of_self = re.search(r"\b(?:i|me|my)\b(?<!let me)(?<!tell me)(?<!send me)", clause.text)
    return not of_self and (clause.offers or bool(re.search(r"\b(?:you|your|everyone)\b", clause.text)))


def repeated(words: Sequence[str], sizes: Sequence[int]) -> set[int]:
    """The places of the words in any stretch, of one of these sizes, where half are repeats. Prose has none."""
    places: set[int] = set()
    for size in sizes:
        for start in range(len(words) - size + 1):
            if len(set(words[start : start + size])) <= size // 2:
                places.update(range(start, start + size))
    return places
