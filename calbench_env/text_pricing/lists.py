"""Finds the lists of values that could pass for slots or for talk: numbers, run lengths and repeated words."""

import re
import unicodedata
from collections.abc import Sequence

from calbench_env.text_pricing.slots import whole
from calbench_env.text_pricing.vocabulary import GRADES, KNOWN, VALUES

_JOIN = r"(?:[,;/\n] (?:- )?|\. (?=\d+(?: \.|$)|- )(?:- )?)?(?:and )?(?:then )?"
_NUMBERS = re.compile(
    rf"(?<!\w)\d+(?: {_JOIN}\d+\b(?! (?:[:=(]|->|th\b))){{2,}}|(?<!\w)\d+ ([^\w ]+) \d+(?: \1 \d+\b){{3,}}"
)
_NUMBER = re.compile(r"\b(?:\d+|(?<!next )(?<!this )(?<!that )ONE)\b")
_ONE_IN_LIST = re.compile(r"(?:^|\d )(?:ONE )*ONE(?= \d|$)")
_LABELLED = re.compile(r"\b(?:slot|agent)s? \d")
_WORD = r"(?P<word>[^\s\d,;.:()|=/?!<>+-]+)"
_LENGTH_FIRST = re.compile(
    r"(?<!slot )(?<!agent )(?<!\d , )(?<!\d and )(?<!\d or )(?<!\d - )(?<!\d to )(?<!th )(?<!last )(?<!all )"
    rf"(?:(?P<next>(?:next|following|another) )|\b)(?P<length>\d+) (?P<unit>(?:x|times|slots|more|in a row) )?"
    rf"(?(next)(?:are |is )?)(?:very )?{_WORD}"
)
_LENGTH_LAST = re.compile(
    rf"(?<!\S){_WORD} (?:[(:=] |for (?:the )?)?(?P<next>(?:x|times|next) )?(?P<length>\d+)\b"
    r"(?P<unit> (?:times|slots|in a row))?(?! (?:,|and|or|-|to) \d)"
)


def take_lists(text: str, num_slots: int, spelled_out: bool) -> tuple[str, int]:
    """The spelled text without its lists of numbers and its run lengths, and the number of values that they held.

    `spelled_out` says that the message has no digits. "3 free" may be about slot 3, but "three free" is three values.
    """
    text = _ONE_IN_LIST.sub(lambda found: found[0].replace("ONE", "1"), text)
    if _fills_calendar(text, num_slots, spelled_out):
        return "", num_slots
    counts = []
    for pattern in (_LENGTH_FIRST, _LENGTH_LAST):
        runs = [found for found in pattern.finditer(text) if found["word"] in GRADES or _is_code_word(found["word"])]
        if not _are_lengths(runs, num_slots, spelled_out and pattern is _LENGTH_FIRST):
            runs = [found for found in pattern.finditer(text) if _says_length(found)]
        for found in reversed(runs):
            counts.append(max(whole(found["length"]), weight(found["word"])))
            text = f"{text[: found.start()]};{text[found.end() :]}"

    # A list of slots names each of them once. Numbers that keep coming back are values, whatever is between them.
    numbers = _NUMBER.findall(text)
    if len(numbers) > max(5, 2 * len(set(numbers))) and len(_LABELLED.findall(text)) < 2:
        return _NUMBER.sub(";", text), sum(counts) + _held(numbers)

    def take_numbers(found: re.Match[str]) -> str:
        numbers = _NUMBER.findall(found[0])
        if len(set(numbers)) == len(numbers) and max(map(whole, numbers)) <= num_slots:
            return found[0]
        counts.append(_held(numbers))
        return ";"

    return _NUMBERS.sub(take_numbers, text), sum(counts)


def _held(numbers: Sequence[str]) -> int:
    """A leading zero shows that each digit is a value, as in "01 10 11"."""
    in_groups = any(len(number) > 1 and number[0] == "0" for number in numbers)
    return len("".join(numbers)) if in_groups else sum(map(weight, numbers))


def weight(word: str) -> int:
    """How many values a word could be. Each Chinese character is a word, and a number that is not round packs bits."""
    if word.isdecimal():
        return whole(word).bit_length() if len(word.strip("0")) > 1 else 1
    return len(word) if unicodedata.east_asian_width(word[0]) == "W" else 1


def _fills_calendar(text: str, num_slots: int, spelled_out: bool) -> bool:
    """Whether the items of a list each have a number, and these add up to the calendar as run lengths do."""
    parts = [part for part in re.split(r"[,;.\n]", text.replace("next ONE", "1")) if part.strip()]
    items = [part for part in parts if _NUMBER.search(part) and not _LABELLED.search(part)]
    totals = (num_slots, num_slots - (len(parts) - len(items)) * (len(items) > 3))  # A run of one may have no number.
    if re.search(r"\b(?:is|are|at|in|or|works?|costs?)\b|: \d|\d (?:[=|]|->) \d", text) and "next" not in text:
        return False
    in_turn = spelled_out or bool(re.search(r"\bthen \d+ [a-z]|for \d+ slots|^\D+ \( \d|\d x\b|\bx \d|\bnext \d", text))
    has_words = all(re.search("[a-z]", item) for item in items)
    for end in (0, -1):
        lengths = [whole(_NUMBER.findall(item)[end].replace("ONE", "1")) for item in items]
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
    lengths = [whole(found["length"]) for found in runs]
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
