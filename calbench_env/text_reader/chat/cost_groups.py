"""Rewrites slots under a heading that gives their cost, as in "low cost (1): 3, 6", as "slots 3 and 6 cost 1"."""

import re
from collections.abc import Iterator
from functools import partial

from calbench_env.text_reader.cues import HEDGE, JOIN, words
from calbench_env.text_reader.tokens import Sentence

_ITEM = r"(?:slots? )?\d+(?: (?:-|to|through) \d+)?"
_LIST = rf"(?P<slots>{_ITEM}(?: {JOIN} {_ITEM})*)"
_LABEL = r"(?:(?:(?:tier|group|level|priority|agent) \d+|(?!slot \d)[a-z]+) ){0,7}?"
_UNIT = r"(?: (?:points?|pts?|units?))?(?: (?:each|apiece|per slot))?"
_COST = rf"(?:(?:costs?|costing|price|penalty) (?:(?:of|me|is|=|only|just) )*\d+|\d+ (?:cost|points?)){_UNIT}"
_AFTER_COST = r"(?: (?:slots?|errands?|options?|ones|to (?:move|clear)|for me|each))*"
_HEADING = (
    rf"(?P<label>{_LABEL})(?:(?P<named>{_COST}{_AFTER_COST})(?: \( [a-z ]+\))?|"
    rf"\( (?:[a-z]+ , )?(?P<bracketed>{_COST}|cost : \d+|\d+{_UNIT}){_AFTER_COST} \){_AFTER_COST})"
)
_START = r"(?:^|(?<=[,;|/:] )|(?<=-- ))"
_END = r"(?=$| [;|/)]| \( [a-z]| (?:--|-|and|but) (?!slots? \d)[a-z]| , (?:(?!slots? \d)[a-z]|\d+ (?:cost|:)))"
_GROUP = re.compile(rf"{_START}{_HEADING}(?: (?::|-|--|->|=|are|(?P<open>\())|(?<=\))) {_LIST}(?(open) \)){_END}")
_BARE_GROUP = re.compile(rf"{_START}(\d+) (?::|->) (?=(?:slots? )?\d)")
_SEVERAL_IN_GROUP = re.compile(r"\d (?::|->) (?:slots? )?\d+ , \d+(?: [,;]|$)")
_ONLY_HEADING, _ONLY_LIST = re.compile(rf"{_HEADING}(?: :)?"), re.compile(_LIST)
_PRICED = words(r"costs?|costly|cheap\w*|expensive|pric\w+|low|medium|mid|moderate|high|penalty|movable")
_NO_CLAIM = words("not|never|if|total|combined|sum|you|your|over|under|above|below|than|least|most|up|max|was|were")


def rewrite_cost_groups(sentences: list[Sentence], num_slots: int) -> Iterator[Sentence]:
    # "1: 4, 11" gives a cost first only in a message that says so, and has more than pairs.
    bare = any("by cost" in each.words for each in sentences) and any(
        _SEVERAL_IN_GROUP.search(each.words) for each in sentences
    )
    for sentence in _with_headings(sentences):
        if not sentence.question:
            text = _BARE_GROUP.sub(r"cost \1 : ", sentence.words) if bare else sentence.words
            yield sentence._replace(words=_GROUP.sub(partial(_claim, num_slots=num_slots), text))
        else:
            yield sentence


def _with_headings(sentences: list[Sentence]) -> Iterator[Sentence]:
    """Put a heading that has a line of its own before each list of slots under it."""
    lists = [bool(_ONLY_LIST.fullmatch(sentence.words)) for sentence in sentences]
    heading = ""
    for place, sentence in enumerate(sentences):
        if heading and lists[place]:
            yield sentence._replace(words=f"{heading} : {sentence.words}")
            continue
        describes_previous = place > 0 and lists[place - 1] and not heading  # As in "Slot 4. Cost 1. Slot 5."
        found = _ONLY_HEADING.fullmatch(sentence.words)
        if found and _cost(found, 0) and any(lists[place + 1 : place + 2]) and not describes_previous:
            heading = sentence.words.removesuffix(" :")
        else:
            heading = ""
            yield sentence


def _cost(found: re.Match[str], num_listed: int) -> str | None:
    """Return the heading's cost, or None if its number may be something else."""
    label, amount = found["label"], found["named"] or found["bracketed"]
    number: str = re.findall(r"\d+", amount)[0]
    if _NO_CLAIM.search(label) or HEDGE.search(label):
        return None
    if amount != number:
        return number
    counts = int(number) == num_listed and re.search(r"\b(?:slots|options|errands|ones)\b", label)
    return number if (_PRICED.search(label) and not counts) or (number == "0" and "free" in label) else None


def _claim(found: re.Match[str], num_slots: int) -> str:
    slots: list[int] = []
    for item in re.findall(_ITEM, found["slots"]):
        ends = [int(number) for number in re.findall(r"\d+", item)]
        slots += range(ends[0], min(ends[-1] + 1, num_slots))
    if not slots or (cost := _cost(found, len(slots))) is None:
        return found[0]
    whose = "".join(re.findall(r"agent \d+ ", found["label"])[:1])
    return f"; slots {' and '.join(map(str, slots))} cost {whose}{cost} ;"
