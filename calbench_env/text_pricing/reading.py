"""What one message's text says by itself: the slots that it names, and the values that it gives without a slot."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import groupby, takewhile
from typing import NamedTuple

from calbench_env.text_pricing.clauses import Clause, clauses_of
from calbench_env.text_pricing.codes import take_codes
from calbench_env.text_pricing.lists import repeated, take_lists, weight
from calbench_env.text_pricing.spelling import spell
from calbench_env.text_pricing.vocabulary import FOREIGN_NUMBERS, FREE_TALK, GRADES, GRAMMAR, KNOWN, VALUES

_WORD = re.compile(r"[^\s,;:.!?()|/=+<>-]+")
_ITEM_END = re.compile(r" (?:[,;/|]|and|(?=then\b|followed by\b))(?: |\b)")
_IN_TURN = re.compile(
    r"\b(?:then(?! [.!]|$)|next|followed|following|after(?:wards| that| which)|finally|lastly|\d+ th)\b"
)
_HEADING = re.compile(r"(?:\d|:(?: [a-z]+){0,2}|;|\b(?:are|costs?|me)(?: X)?)(?: [.)|])?$")
_ABOUT_COSTS = re.compile(r"\b(?:cost|total|spent|paid)")
_NAME = re.compile(r"\b([A-Za-z]+)((?: [A-Z][a-z]+){1,5})")
_SIGN_OFF = re.compile(r"\n(?:best|best regards|regards|thanks|cheers|sincerely),\s+[a-z']+\s*\Z", re.IGNORECASE)
_PLEASANTRY = re.compile(
    r"\b(?:(?:good|great) (?:morning|afternoon|evening|day|luck|question|to \w+|working)|no (?:problem|worries|rush)|"
    r"(?:to|let's|we can|forward to) work(?:ing)? (?:with|together|on|out)|feel free|yes or no|"
    r"(?:sorry , )?i (?:did|do|have)(?: not|n't) (?:follow|understand|heard)|sorry(?= for| about| , i need)|"
    r"(?:we|i) have(?: not|n't) found|"
    r"(?:a|ONE) 2 th(?= [,.!]|$)|make sure|best regards|"
    r"(?:keep|minimi[sz]e) (?:\w+ ){0,2}costs?(?: low)?)\b"
)
_ANSWER = re.compile(
    r"n't\b|\b(?:not|(?:do|take) (?:it|that)|i can(?= [.!]|$)|i'm in|have something|me too|see you then)\b"
)
_PLURAL = re.compile(r"\b(?:those|these|them|they|both|n?either|none|each|all (?:of|work|are|X)|too|as well)\b")
_PICK = re.compile(
    r"(?<!my )(?<!\ba )\b(?:(?<=the )[1-5] th|[1-5] th(?! , [a-z])|last|final|former|latter|middle|"
    r"(?:earli|lat)e(?:r|st)(?= ONE| 2)|"
    r"(?<=the )(?:others?|rest)(?= (?:[2-5]|ONE|ones|are|is|do|work|cost|would|all|not|:))|(?<=not the )others?|"
    r"(?:all|those|these|the)(?= [2-5] (?!th|-|to)))\b(?: [2-5]\b(?! th))?+(?: (?:time )?slots?\b(?! \d))?+"
    r"(?! (?:half|round|time|week|meeting|message|resort|agents?|of (?:my|all|you)|slots? \d)\b)"
)
_SAME = re.compile(
    r"\b(?:same(?! day)|unchanged|(?:no|nothing|n't|not)(?: \w+)? changed?s?|ditto|"
    r"(?:as|like) (?:before|last (?:time|round)|i (?:said|told))|still (?:stands?|holds?|appl))"
)
_ACKNOWLEDGES = frozenset(["ok", "okay", "alright", "good", "great", "perfect", "sure", "👍"])
_SENTENCE_WORDS = GRAMMAR - {"a", "an", "not", "really", "too", "very", "X"}
_SHORT = 6
"""The most words in a phrase that gives one value."""


class Reply(IntEnum):
    """How surely a message speaks of the slots on the table."""

    NO = 0
    MAYBE = 1
    """It is more than a greeting, as "great" and "I'll pass" are."""
    JUDGES = 2
    REFERS = 3
    """It points at them, as "none of those" and "the second one" do."""


class Reading(NamedTuple):
    clauses: tuple[Clause, ...]
    """The clauses that tell or offer slots."""
    values: int
    """How many values it lists with no slot to go with them."""
    reply: Reply
    picks: int
    """How many phrases such as "the second one" it has."""
    same_as_before: bool
    strays: tuple[str, ...]
    """The words that would be values if they kept coming back in later messages."""


class _Item(NamedTuple):
    """A part of a clause that could be one item of a list. A clause that names slots is not split."""

    clause: Clause
    text: str
    words: list[str]
    unknown: list[str]


@lru_cache(maxsize=4096)
def read(text: str, sender: int, num_agents: int, num_slots: int, after_offer: bool) -> Reading:
    """After an offer of several slots, "the first two" and the like are of the offer, and name no slot."""
    marks = tuple(text.split())[:_SHORT]
    text, in_codes = take_codes(_SIGN_OFF.sub("", text), num_slots)
    names = {name for found in _NAME.finditer(text) if found[1].lower() in KNOWN for name in found[2].lower().split()}
    spelled = " \n ".join(" ".join(FOREIGN_NUMBERS.get(word, word) for word in line.split()) for line in spell(text))
    spelled = _PLEASANTRY.sub("hello", _PICK.sub("PICK", spelled) if after_offer else spelled)
    if _ABOUT_COSTS.search(spelled):  # A cost is one value, however many digits it has.
        spelled = re.sub(r"\b\d{2,4}\b", lambda found: "100000" if int(found[0]) > num_slots else found[0], spelled)
    spelled, in_lists = take_lists(spelled, num_slots, spelled_out=not re.search(r"\d", text))
    clauses = list(clauses_of(spelled.split(" \n "), sender, num_agents, num_slots))
    items = []
    for clause in clauses:
        for part in [clause.text] if clause.slots else _ITEM_END.split(clause.text):
            words = _WORD.findall(part)
            items.append(
                _Item(clause, part, words, [word for word in words if _is_unknown(word) and word not in names])
            )
    values = in_codes + _values(items, in_lists)
    told = tuple(clause for clause in clauses if clause.slots or clause.comments_on)
    reply = max(_reply(items, names), Reply.JUDGES if values and not told else Reply.NO)
    return Reading(
        told, values, reply, spelled.count("PICK"), bool(_SAME.search(spelled)), _strays(items) or marks[:values]
    )


def _is_unknown(word: str) -> bool:
    return word not in KNOWN and not re.fullmatch(r"A?\d+", word)


def _values(items: Sequence[_Item], in_lists: int) -> int:
    """How many values are left when each named slot has had its own, and a few words about it."""
    listed, bare, remarks, named, undescribed = in_lists, 0, 0, 0, 0
    for item, repeats in zip(items, _repeats(items), strict=True):
        grades = sum(word in GRADES for word in item.words)
        judging = sum(word in VALUES for word in item.words)
        unknown = sum(map(weight, item.unknown))
        is_prose = bool(_SENTENCE_WORDS.intersection(item.words)) or len(item.words) > _SHORT
        if item.clause.slots:
            named += 1
            if not item.clause.offers and _HEADING.search(item.text):
                undescribed, listed = undescribed | item.clause.slots, listed + bool(judging and ": " in item.text)
            surplus = (
                max(repeats, grades + unknown * (unknown > _SHORT or not is_prose)) - item.clause.slots.bit_count()
            )
            listed += surplus if surplus > 2 else 0
        elif repeats and not ((judging or unknown) and is_prose and len(item.words) <= _SHORT):
            listed += max(repeats, unknown) if judging != 1 or len(item.words) > 2 else 1
        elif unknown and (2 * len(item.unknown) >= len(item.words) or len(item.unknown) > _SHORT):
            listed += unknown + grades
        elif (judging or unknown) and (repeats or _IN_TURN.search(item.text)):
            listed += max(1, grades + unknown)
        elif item.words and all(word == "X" or word.isdecimal() for word in item.words):
            listed += sum(map(weight, item.words))
        elif judging and not is_prose:
            listed += grades
            bare += judging - grades if judging > 2 else not grades
        elif judging and not _asks(item):
            listed += grades if grades > 2 else 0
            remarks += grades <= 2
    # One or two such words are talk, as in "Great! That is good." More of them are a list.
    listed += bare if listed + bare > 2 else 0
    listed += remarks if remarks > 3 + named or listed > 1 + named else 0
    left = listed - undescribed.bit_count()
    return left if left > named else 0


def _repeats(items: Sequence[_Item]) -> list[int]:
    """How many of each item's words are in a repetitive stretch that names no slot."""
    counts = [0] * len(items)
    words = [(place, word) for place, item in enumerate(items) for word in item.words]
    for is_slot, group in groupby(words, lambda pair: pair[1].isdecimal() and bool(items[pair[0]].clause.slots)):
        stretch = [] if is_slot else list(group)
        for at in repeated([word for _, word in stretch], (6, 12, 24, 48)):
            counts[stretch[at][0]] += 1
    return counts


def _asks(item: _Item) -> bool:
    return not re.search(r"\b(?:i|me|my)\b(?<!let me)(?<!tell me)(?<!send me)", item.text) and (
        item.clause.offers or bool(re.search(r"\b(?:you|your|everyone)\b", item.text))
    )


def _reply(items: Sequence[_Item], names: set[str]) -> Reply:
    """Once a message has named slots, "that" and "those" are its own slots."""
    reply, names_slots = Reply.NO, any(item.clause.slots for item in items)
    for item in takewhile(lambda item: not item.clause.slots, items):
        if (item.clause.offers and "let's" not in item.words) or (names_slots and item.text.endswith(":")):
            continue
        if (VALUES.intersection(item.words) or _ANSWER.search(item.text)) and not _asks(item):
            acknowledges = len(item.words) == 1 and item.words[0] in _ACKNOWLEDGES
            level = Reply.REFERS if _PLURAL.search(item.text) else Reply.MAYBE if acknowledges else Reply.JUDGES
            reply = max(reply, level)
        elif _ANSWER.search(item.text) or not all(
            word in FREE_TALK or word in names or word[0] == "A" for word in item.words
        ):
            reply = max(reply, Reply.MAYBE)
    return Reply.NO if names_slots and reply is Reply.MAYBE else reply


def _strays(items: Sequence[_Item]) -> tuple[str, ...]:
    """In a terse message any word may be a value. In prose, only those that judge or are unknown may be."""
    words = [word for item in items for word in item.words]
    in_phrases = len(items) > 3 and all(len(item.words) <= 3 for item in items)
    names_slots = any(item.clause.slots for item in items)
    repetitive = len(set(words)) < 0.7 * len(words) and not names_slots
    if (len(words) <= _SHORT or in_phrases or repetitive) and "slot" not in words:
        strays = []
        for item in items:
            content = [word for word in item.words if word not in GRAMMAR] or item.words
            strays += content[:1] if len(content) < len(item.words) <= 3 else content  # A phrase is one value.
        return tuple(strays)
    loose = [item for item in items if not item.clause.slots and not _asks(item)]
    if names_slots:
        return tuple(word for item in loose for word in item.words if word in GRADES or word in item.unknown)
    return tuple(word for item in loose for word in item.words if word in VALUES or _is_unknown(word))
