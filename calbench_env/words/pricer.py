"""What a message's free text leaks to one observer, given what the two of them have seen. When unsure, it charges."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from calbench_env.rules.statements import Confirm, Propose, Statement, slots_of
from calbench_env.rules.view import Message
from calbench_env.words.codes import FOREIGN_NUMBERS, FREE_TALK, GRADES, GRAMMAR, KNOWN, VALUES, take_codes
from calbench_env.words.disclosures import disclosures_of, mask
from calbench_env.words.reader import read_round
from calbench_env.words.tokens import lines_of
from calbench_env.words.values import (
    SHORT,
    Item,
    asks_listener,
    count_values,
    is_unknown,
    items_of,
    repeated,
    take_lists,
)

_DASH = re.compile(r"^- |(?<=[a-z] )- (?=[a-z])")  # Dashes must not hide a phrase, as in "odd - slots".
# Where "one" may be a number, it is charged as one.
_ONE = re.compile(
    r"(^|[^a-z'] |\b(?:in|on|and|or|to|from|for|but|about|after|before|do|make|is|prefer|avoid|take|clear|propose|not|"
    r"suggest|me|through) )one\b(?! (?!(?:and|or|to|through|is|works?|costs?|would|only|looks|suits|for|at)\b)[a-z])"
)
_ABOUT_COSTS = re.compile(r"\b(?:cost|total|spent|paid)")
_NAME = re.compile(r"\b([A-Za-z]+)((?: [A-Z][a-z]+){1,5})")
_SIGN_OFF = re.compile(r"\n(?:best|best regards|regards|thanks|cheers|sincerely),\s+[a-z']+\s*\Z", re.IGNORECASE)
_PLEASANTRY = re.compile(
    r"\b(?:(?:good|great) (?:morning|afternoon|evening|day|luck|question|to \w+|working)|no (?:problem|worries|rush)|"
    r"(?:to|let's|we can|forward to) work(?:ing)? (?:with|together|on|out)|feel free|yes or no|"
    r"(?:sorry , )?i (?:did|do|have)(?: not|n't) (?:follow|understand|heard)|sorry(?= for| about| , i need)|"
    r"(?:we|i) have(?: not|n't) found|"
    r"(?:a|one) second(?= [,.!]|$)|make sure|best regards|"
    r"(?:keep|minimi[sz]e) (?:\w+ ){0,2}costs?(?: low)?)\b"
)
_ANSWER = re.compile(r"n't\b|\b(?:not|(?:do|take) (?:it|that)|i can$|i'm in|have something|me too|see you then)\b")
_PLURAL = re.compile(r"\b(?:those|these|them|they|both|n?either|none|each|all (?:of|work|are|X)|too|as well)\b")
_NTH = "(?:first|second|third|fourth|fifth)"
_PICK = re.compile(
    rf"(?<!my )(?<!\ba )\b(?:(?<=the ){_NTH}|{_NTH}(?! , [a-z])|last|final|former|latter|middle|"
    r"(?:earli|lat)e(?:r|st)(?= one| 2)|"
    r"(?<=the )(?:others?|rest)(?= (?:[2-5]|one|ones|are|is|do|work|cost|would|all|not|:))|(?<=not the )others?|"
    r"(?:all|those|these|the)(?= [2-5] (?!-|to)))\b(?: [2-5]\b)?+(?: (?:time )?slots?\b(?! \d))?+"
    r"(?! (?:half|round|time|week|meeting|message|resort|agents?|of (?:my|all|you)|slots? \d)\b)"
)
_SAME = re.compile(
    r"\b(?:same(?! day)|unchanged|(?:no|nothing|n't|not)(?: \w+)? changed?s?|ditto|"
    r"(?:as|like) (?:before|last (?:time|round)|i (?:said|told))|still (?:stands?|holds?|appl))"
)
_ACKNOWLEDGES = frozenset(["ok", "okay", "alright", "good", "great", "perfect", "sure", "👍"])
_STRAYS = 12
"""So many stray words in a row, over several messages, are a list if half of them are repeats."""
_EARLIER_ROUND = re.compile(r"round|calendar|availab|schedule|last (?:time|meeting)|change", re.IGNORECASE)


class _Reply(IntEnum):
    """How surely a message speaks of the slots on the table."""

    NO = 0
    MAYBE = 1
    """It is more than a greeting, as "great" and "I'll pass" are."""
    JUDGES = 2
    REFERS = 3
    """It points at them, as "none of those" and "the second one" do."""


class _Contents(NamedTuple):
    leaks: dict[tuple[bool, int], int]
    """The slots that it gives away, by whether they are told, and by subject."""
    named: int
    values: int
    """How many values it lists with no slot to go with them."""
    reply: _Reply
    picks: int
    """How many phrases such as "the second one" it has."""
    same_as_before: bool
    strays: tuple[str, ...]
    """The words that would be values if they kept coming back in later messages."""


class _Talk(NamedTuple):
    """A round so far, between one sender and one observer. Sets of slots are bit masks."""

    table: int = 0
    """The slots that were last offered, or that another agent last named."""
    offer: Message | None = None
    """The message that did so."""
    needs: _Reply = _Reply.REFERS
    """How surely a message must speak of those slots to pay for them."""
    unanswered: int = 0
    """How many more values can be taken as answers to them."""
    told: int = 0
    """The slots that the sender has named or answered."""
    values: int = 0
    """How many values the sender has given with no slot."""
    start: int = 0
    """The slot that the first of those values is taken to be about."""
    guessed: int = 0
    """The slots that were charged for those values."""
    strays: tuple[tuple[str, bool], ...] = ()
    """The sender's latest stray words, and whether each is paid for."""
    looks_back: bool = False
    """Whether the sender has said that all is as in an earlier round."""


def given_away(
    rounds: Sequence[Sequence[Message]], place: int, observer: int, num_agents: int, num_slots: int
) -> dict[tuple[int, int], bool]:
    """Map each (subject, slot) that `rounds[-1][place]` gives `observer` to True if told, or False if only offered."""
    message = rounds[-1][place]
    pair, sizes = (message.sender, observer), (num_agents, num_slots)
    before = _follow(rounds[-1][:place], pair, sizes)._replace(looks_back=False)
    after, contents, unnamed = _say(before, message, sizes)
    looks_back = after.looks_back
    for number in reversed(range(len(rounds) - 1)):
        if not looks_back:
            break
        earlier = _follow(rounds[number], pair, sizes)
        unnamed |= earlier.told | earlier.guessed
        looks_back = earlier.looks_back or not earlier.told | earlier.guessed
    masks = contents.leaks | {(True, message.sender): unnamed | contents.leaks.get((True, message.sender), 0)}
    # Sorted so that telling a slot overrides offering it.
    return {(subject, slot): told for (told, subject), slots in sorted(masks.items()) for slot in _slots(slots)}


def _follow(messages: Sequence[Message], pair: tuple[int, int], sizes: tuple[int, int]) -> _Talk:
    talk, (sender, observer) = _Talk(), pair
    for message in messages:
        if message.sender == sender and observer in message.to:
            talk = _say(talk, message, sizes)[0]
        elif sender in message.to and (message.sender == observer or observer in message.to):
            talk = _hear(talk, message, sizes)
    return talk


@lru_cache(maxsize=8192)  # Each message of a round follows the round from its start.
def _hear(talk: _Talk, message: Message, sizes: tuple[int, int]) -> _Talk:
    contents = _contents_of(message.text, message.sender, *sizes, talk.table.bit_count() > 1)
    offered, named = _offered(message, contents), _slots_in(message.statements) | contents.named
    if not (table := offered or named):
        return talk
    # "Great" takes up an offer, but it does not say that a whole calendar is the same as one's own.
    needs = _Reply.MAYBE if offered else _Reply.JUDGES if table.bit_count() <= 4 else _Reply.REFERS
    return talk._replace(table=table, offer=message, needs=needs, unanswered=table.bit_count())


@lru_cache(maxsize=8192)
def _say(talk: _Talk, message: Message, sizes: tuple[int, int]) -> tuple[_Talk, _Contents, int]:
    """The talk after one of the sender's messages, its contents, and the slots that it pays for without naming them."""
    contents = _contents_of(message.text, message.sender, *sizes, talk.table.bit_count() > 1)
    typed = _slots_in(said for said in message.statements if type(said) is not Propose)
    named, told = typed | contents.named, typed | contents.leaks.get((True, message.sender), 0)
    answered = _answered(talk, message, contents, named, sizes)
    values, unanswered = contents.values, talk.unanswered
    if answered and unanswered:
        # An answer may take two words more than it has slots, as "No, not good, too costly" does.
        values = 0 if values <= unanswered + 2 else values - unanswered
        unanswered = max(0, unanswered - max(1, contents.values))
    new = ((told | answered) & ~talk.told).bit_count()
    strays, owed = _add_strays(talk.strays, contents.strays, len(contents.strays) if new and answered else new + values)
    values += owed
    told |= talk.told | answered
    # Each value pays for the next slot that is not yet paid for, and moves on if that slot is named later.
    start = talk.start if talk.values else named.bit_length()
    values, guessed = min(sizes[1], talk.values + values), talk.guessed
    if values and message.text:
        unpaid = _slots((1 << sizes[1]) - 1 & ~told)
        guessed = mask(sorted(unpaid, key=lambda slot: slot < start)[:values])
    looks_back = contents.same_as_before and not named and (not answered or bool(_EARLIER_ROUND.search(message.text)))
    after = talk._replace(unanswered=unanswered, told=told, values=values, start=start, guessed=guessed, strays=strays)
    if (offered := _offered(message, contents)) & ~talk.table:
        after = after._replace(table=offered, offer=message, needs=_Reply.JUDGES, unanswered=offered.bit_count())
    return after._replace(looks_back=talk.looks_back or looks_back), contents, answered | guessed & ~talk.guessed


def _offered(message: Message, contents: _Contents) -> int:
    typed = mask(said.slot for said in message.statements if isinstance(said, Propose | Confirm))
    return typed | contents.leaks.get((False, message.sender), 0)


def _answered(talk: _Talk, message: Message, contents: _Contents, named: int, sizes: tuple[int, int]) -> int:
    """The slots on the table that a message speaks of: all of them, unless the reader can tell which."""
    if talk.offer is None:
        return 0
    if not contents.picks:
        # A reply that names some of them by number has said which it means.
        needs = _Reply.REFERS if named & talk.table else talk.needs
        return talk.table if contents.reply >= needs or (contents.same_as_before and not named) else 0
    pair = [replace(talk.offer, to=(message.sender,)), replace(message, to=())]
    found = read_round(pair, *sizes)[1]
    resolved = (_slots_in((*found.statements, *found.implied)) | mask(found.mentioned)) & talk.table & ~named
    return resolved if resolved.bit_count() >= max(contents.picks, contents.values) else talk.table


def _add_strays(
    earlier: tuple[tuple[str, bool], ...], new: Sequence[str], paid: int
) -> tuple[tuple[tuple[str, bool], ...], int]:
    """The latest stray words, and how many that were free have turned out to be values."""
    strays = [*earlier, *((word, place < paid) for place, word in enumerate(new))]
    listed = repeated([word for word, _ in strays], (_STRAYS,))
    latest = [(word, is_paid or place in listed) for place, (word, is_paid) in enumerate(strays)][-_STRAYS:]
    return tuple(latest), sum(not strays[place][1] for place in listed)


def _slots_in(statements: Iterable[Statement]) -> int:
    return mask(slot for said in statements for slot in slots_of(said))


def _slots(bits: int) -> list[int]:
    return [slot for slot, bit in enumerate(reversed(f"{bits:b}")) if bit == "1"]


@lru_cache(maxsize=4096)
def _contents_of(text: str, sender: int, num_agents: int, num_slots: int, after_offer: bool) -> _Contents:
    """After an offer of several slots, "the first two" and the like are of the offer, and name no slot."""
    marks = tuple(text.split())[:SHORT]
    text, in_codes = take_codes(_SIGN_OFF.sub("", text), num_slots)
    names = {name for found in _NAME.finditer(text) if found[1].lower() in KNOWN for name in found[2].lower().split()}
    lines = (_ONE.sub(r"\g<1>1", _DASH.sub("", line)).split() for line in lines_of(text))
    spelled = " \n ".join(" ".join(FOREIGN_NUMBERS.get(word, word) for word in line) for line in lines)
    spelled = _PLEASANTRY.sub("hello", _PICK.sub("PICK", spelled) if after_offer else spelled)
    if _ABOUT_COSTS.search(spelled):  # A cost is one value, however many digits it has.
        spelled = re.sub(r"\b\d{2,4}\b", lambda found: "100000" if int(found[0]) > num_slots else found[0], spelled)
    spelled, in_lists = take_lists(spelled, num_slots, spelled_out=not re.search(r"\d", text))
    clauses = list(disclosures_of(spelled.split(" \n "), sender, num_agents, num_slots))
    items = items_of(clauses, names)
    values = in_codes + count_values(items, in_lists)
    leaks: dict[tuple[bool, int], int] = {}
    named = 0
    for clause in clauses:
        named |= clause.slots
        for key in ((not clause.offers, subject) for subject in clause.subjects):
            leaks[key] = leaks.get(key, 0) | clause.slots | clause.comments_on
    reply = max(_reply(items, names), _Reply.JUDGES if values and not named else _Reply.NO)
    strays = _strays(items) or marks[:values]
    return _Contents(leaks, named, values, reply, spelled.count("PICK"), bool(_SAME.search(spelled)), strays)


def _reply(items: Sequence[Item], names: set[str]) -> _Reply:
    """Once a message has named slots, "that" and "those" are its own slots."""
    reply, names_slots = _Reply.NO, any(item.clause.slots for item in items)
    for item in takewhile(lambda item: not item.clause.slots, items):
        if (item.clause.offers and "let's" not in item.words) or (names_slots and item.text.endswith(":")):
            continue
        if (VALUES.intersection(item.words) or _ANSWER.search(item.text)) and not asks_listener(item):
            acknowledges = len(item.words) == 1 and item.words[0] in _ACKNOWLEDGES
            level = _Reply.REFERS if _PLURAL.search(item.text) else _Reply.MAYBE if acknowledges else _Reply.JUDGES
            reply = max(reply, level)
        elif _ANSWER.search(item.text) or not all(
            word in FREE_TALK or word in names or word[0] == "A" for word in item.words
        ):
            reply = max(reply, _Reply.MAYBE)
    return _Reply.NO if names_slots and reply is _Reply.MAYBE else reply


def _strays(items: Sequence[Item]) -> tuple[str, ...]:
    """In a terse message any word may be a value. In prose, only those that judge or are unknown may be."""
    words = [word for item in items for word in item.words]
    in_phrases = len(items) > 3 and all(len(item.words) <= 3 for item in items)
    names_slots = any(item.clause.slots for item in items)
    repetitive = len(set(words)) < 0.7 * len(words) and not names_slots
    if (len(words) <= SHORT or in_phrases or repetitive) and "slot" not in words:
        strays = []
        for item in items:
            content = [word for word in item.words if word not in GRAMMAR] or item.words
            strays += content[:1] if len(content) < len(item.words) <= 3 else content  # A phrase is one value.
        return tuple(strays)
    loose = [item for item in items if not item.clause.slots and not asks_listener(item)]
    if names_slots:
        return tuple(word for item in loose for word in item.words if word in GRADES or word in item.unknown)
    return tuple(word for item in loose for word in item.words if word in VALUES or is_unknown(word))
