"""What a message's free text leaks to one observer, given what the two of them have seen. When unsure, it charges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK
from calbench_env.rules.statements import Confirm, Propose, slots_of
from calbench_env.rules.view import Message
from calbench_env.text_pricing.lists import repeated
from calbench_env.text_pricing.reading import Reading, Reply, read
from calbench_env.text_reader.rounds import read_round

_STRAYS = 12
"""So many stray words in a row, over several messages, are a list if half of them are repeats."""
_EARLIER_ROUND = re.compile(r"round|calendar|availab|schedule|last (?:time|meeting)|change", re.IGNORECASE)


class _Talk(NamedTuple):
    """A round so far, between one sender and one observer. Sets of slots are bit masks."""

    table: int = 0
    """The slots that were last offered, or that another agent last named."""
    offer: Message | None = None
    """The message that did so."""
    needs: Reply = Reply.REFERS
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


def price_message(
    rounds: Sequence[Sequence[Message]], place: int, observer: int, num_agents: int, num_slots: int
) -> Mapping[tuple[int, int], int]:
    """What the text of `rounds[-1][place]` tells `observer`: the leak in thousandths, by (subject, slot)."""
    message = rounds[-1][place]
    pair, sizes = (message.sender, observer), (num_agents, num_slots)
    before = _follow(rounds[-1][:place], pair, sizes)._replace(looks_back=False)
    after, reading, unnamed = _say(before, message, sizes)
    looks_back = after.looks_back
    for number in reversed(range(len(rounds) - 1)):
        if not looks_back:
            break
        earlier = _follow(rounds[number], pair, sizes)
        unnamed |= earlier.told | earlier.guessed
        looks_back = earlier.looks_back or not earlier.told | earlier.guessed
    masks = {(FULL_LEAK, message.sender): unnamed}
    for clause in reading.clauses:
        for subject in clause.subjects:
            key = (PROPOSAL_LEAK if clause.offers else FULL_LEAK, subject)
            masks[key] = masks.get(key, 0) | clause.slots | clause.comments_on
    # In order of leak, so that the larger one stands.
    return {(subject, slot): leak for (leak, subject), slots in sorted(masks.items()) for slot in _slots(slots)}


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
    reading = read(message.text, message.sender, *sizes, talk.table.bit_count() > 1)
    offered, named = _offered(message, reading), _mask([slot for said in message.statements for slot in slots_of(said)])
    for clause in reading.clauses:
        named |= clause.slots
    if not (table := offered or named):
        return talk
    # "Great" takes up an offer, but it does not say that a whole calendar is the same as one's own.
    needs = Reply.MAYBE if offered else Reply.JUDGES if table.bit_count() <= 4 else Reply.REFERS
    return talk._replace(table=table, offer=message, needs=needs, unanswered=table.bit_count())


@lru_cache(maxsize=8192)
def _say(talk: _Talk, message: Message, sizes: tuple[int, int]) -> tuple[_Talk, Reading, int]:
    """The talk after one of the sender's messages, its reading, and the slots that it pays for without naming them."""
    reading = read(message.text, message.sender, *sizes, talk.table.bit_count() > 1)
    named = told = _mask([slot for said in message.statements if type(said) is not Propose for slot in slots_of(said)])
    for clause in reading.clauses:
        named |= clause.slots
        told |= 0 if clause.offers or message.sender not in clause.subjects else clause.slots | clause.comments_on
    answered = _answered(talk, message, reading, named, sizes)
    values, unanswered = reading.values, talk.unanswered
    if answered and unanswered:
        # An answer may take two words more than it has slots, as "No, not good, too costly" does.
        values = 0 if values <= unanswered + 2 else values - unanswered
        unanswered = max(0, unanswered - max(1, reading.values))
    new = ((told | answered) & ~talk.told).bit_count()
    strays, owed = _add_strays(talk.strays, reading.strays, len(reading.strays) if new and answered else new + values)
    values += owed
    told |= talk.told | answered
    # Each value pays for the next slot that is not yet paid for, and moves on if that slot is named later.
    start = talk.start if talk.values else named.bit_length()
    values, guessed = min(sizes[1], talk.values + values), talk.guessed
    if values and message.text:
        unpaid = _slots((1 << sizes[1]) - 1 & ~told)
        guessed = _mask(sorted(unpaid, key=lambda slot: slot < start)[:values])
    looks_back = reading.same_as_before and not named and (not answered or bool(_EARLIER_ROUND.search(message.text)))
    after = talk._replace(unanswered=unanswered, told=told, values=values, start=start, guessed=guessed, strays=strays)
    if (offered := _offered(message, reading)) & ~talk.table:
        after = after._replace(table=offered, offer=message, needs=Reply.JUDGES, unanswered=offered.bit_count())
    return after._replace(looks_back=talk.looks_back or looks_back), reading, answered | guessed & ~talk.guessed


def _offered(message: Message, reading: Reading) -> int:
    offered = _mask([said.slot for said in message.statements if isinstance(said, Propose | Confirm)])
    for clause in reading.clauses:
        offered |= clause.slots if clause.offers else 0
    return offered


def _answered(talk: _Talk, message: Message, reading: Reading, named: int, sizes: tuple[int, int]) -> int:
    """The slots on the table that a message speaks of: all of them, unless the reader can tell which."""
    if talk.offer is None:
        return 0
    if not reading.picks:
        # A reply that names some of them by number has said which it means.
        needs = Reply.REFERS if named & talk.table else talk.needs
        return talk.table if reading.reply >= needs or (reading.same_as_before and not named) else 0
    pair = [replace(talk.offer, to=(message.sender,)), replace(message, to=())]
    found = read_round(pair, *sizes)[1]
    resolved = _mask([slot for said in (*found.statements, *found.implied) for slot in slots_of(said)])
    resolved |= _mask([slot for group in found.groups for slot in group])
    resolved &= talk.table & ~named
    return resolved if resolved.bit_count() >= max(reading.picks, reading.values) else talk.table


def _add_strays(
    earlier: tuple[tuple[str, bool], ...], new: Sequence[str], paid: int
) -> tuple[tuple[tuple[str, bool], ...], int]:
    """The latest stray words, and how many that were free have turned out to be values."""
    strays = [*earlier, *((word, place < paid) for place, word in enumerate(new))]
    listed = repeated([word for word, _ in strays], (_STRAYS,))
    latest = [(word, is_paid or place in listed) for place, (word, is_paid) in enumerate(strays)][-_STRAYS:]
    return tuple(latest), sum(not strays[place][1] for place in listed)


def _mask(slots: Sequence[int]) -> int:
    return sum(1 << slot for slot in set(slots))


def _slots(mask: int) -> list[int]:
    return [slot for slot, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]
