"""The offline reader: finds statements in English text by rules, with no model. Ambiguous text yields no statement."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from calbench_env.errors import MAX_TEXT, FieldError, brief, require_integer
from calbench_env.rules.player import Message
from calbench_env.rules.statements import Answer, Ask, Confirm, Move, Propose, Statement, cost_of


class Topic(NamedTuple):
    """The slots that a message can speak of without naming them."""

    slots: tuple[int, ...] = ()  # Those that another agent last offered or accepted. If only one, "that" means it.
    listed: tuple[int, ...] = ()  # The latest list, in its order, which "those" means and "the second" counts in.
    offered: bool = False  # Whether `slots` were offered, so that a bare yes or no answers them.
    asked: bool = False  # Whether another agent has offered or asked about slots, so that this may be an answer.
    own: tuple[int, ...] = ()  # The latest offer, if the sender made it.


Vague = tuple[int, str]
"""A slot, and the sender's word for its cost: `easy`, `a little hard`, `hard` or `very hard`."""


class Found(NamedTuple):
    statements: tuple[Statement, ...] = ()
    vague: tuple[Vague, ...] = ()
    mentioned: tuple[int, ...] = ()  # The slots spoken of, by number or as in "the second one", in order.
    implied: tuple[Statement, ...] = ()  # Answers only suggested. Teammates act on them, but they bind nobody.
    pries: bool = False  # Whether the text asks what is in a slot, or why it matters.


def read_statements(
    text: str, *, num_agents: int, num_slots: int, sender: int = 0, topic: int | None = None
) -> tuple[Statement, ...]:
    """Find the statements in a message's free text. `topic` is the slot that "that works for me" refers to."""
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise FieldError("text", f"should be a string of at most {MAX_TEXT:,} characters, got {brief(text)}")
    num_agents, num_slots = require_integer("num_agents", num_agents, 1), require_integer("num_slots", num_slots, 1)
    for field, value, end in (("sender", sender, num_agents), ("topic", topic or 0, num_slots)):
        if require_integer(field, value, 0) >= end:
            raise FieldError(field, f"should be 0 to {end - 1}, got {brief(value)}")
    offer = Topic() if topic is None else Topic((int(topic),), (int(topic),), offered=True, asked=True)
    return read_text(text, int(sender), num_agents, num_slots, offer).statements


@lru_cache(maxsize=8192)  # Policies read the same messages on every turn.
def read_text(text: str, sender: int, num_agents: int, num_slots: int, topic: Topic) -> Found:
    # Imported late: the rules' patterns are slow to compile, and most games have no text.
    from calbench_env.words.discourse import read_message

    return read_message(text, sender, num_agents, num_slots, topic)


class _Said(NamedTuple):
    """The slots of one message, in the order in which it gives them."""

    sender: int
    named: tuple[int, ...]
    offered: tuple[int, ...]
    accepted: tuple[int, ...]
    asks: bool


@dataclass(frozen=True, eq=False, repr=False)
class _Read:
    """A message as it was read, with a link to the one before it. It is hashed by identity, which is quick."""

    message: Message
    found: Found
    said: _Said
    previous: "_Read | None"


def read_round(messages: Sequence[Message], num_agents: int, num_slots: int) -> list[Found]:
    """Read each message's text. A message gives the same result from the whole round as from one agent's view."""
    found, latest = [], None
    for message in messages:
        latest = _read_next(latest, message, num_agents, num_slots)
        found.append(latest.found)
    return found


@lru_cache(maxsize=8192)  # A round is read again whenever it grows.
def _read_next(latest: _Read | None, message: Message, num_agents: int, num_slots: int) -> _Read:
    found = Found()
    if message.text:
        topic = _topic(message.sender, _shared(latest, message))
        found = read_text(message.text, message.sender, num_agents, num_slots, topic)
    return _Read(message, found, _said(message, found), latest)


def _shared(read: _Read | None, message: Message) -> Iterator[_Said]:
    while read:
        if _all_saw(message, read.message):
            yield read.said
        read = read.previous


def earlier_shared_indices(messages: Sequence[Message], place: int) -> Iterator[int]:
    """Yield the indices of the earlier messages that this one's sender and recipients all saw, latest first."""
    return (at for at in range(place - 1, -1, -1) if _all_saw(messages[place], messages[at]))


def _all_saw(message: Message, earlier: Message) -> bool:
    return {message.sender, *message.to} <= {earlier.sender, *earlier.to}


def _said(message: Message, found: Found) -> _Said:
    statements = (*message.statements, *found.statements, *found.implied)
    claims = [said for said in statements if not isinstance(said, (Ask, Move))]
    offered = {said.slot for said in claims if isinstance(said, (Propose, Confirm))}
    accepted = {said.slot for said in claims if isinstance(said, Answer) and cost_of(said) is not None}
    named = dict.fromkeys([*found.mentioned, *(said.slot for said in claims)])
    if Ask() in statements:  # As in "I can do 3 or 9. Any good?"
        offered = offered or accepted
    if found.pries and not claims:
        named = {}
    offers, acceptances = (tuple(slot for slot in named if slot in chosen) for chosen in (offered, accepted))
    return _Said(message.sender, tuple(named), offers, acceptances, Ask() in statements)


def _topic(sender: int, earlier: Iterable[_Said]) -> Topic:
    """Look back as far as the latest offer or question. `earlier` begins with the latest message."""
    since: list[_Said] = []
    question = _Said(sender, (), (), (), False)
    for said in earlier:
        if said.offered or said.asks:
            question = said
            break
        if said.named:
            since.append(said)
    else:  # Nobody has asked anything, so slots that another agent accepts are an offer.
        if since and since[0].sender != sender and since[0].accepted == since[0].named:
            question, since = since[0]._replace(offered=since[0].accepted), []
    asked = question.sender != sender
    own = () if asked else question.offered
    if not since:
        return Topic(question.offered if asked else (), question.offered, asked and bool(question.offered), asked, own)

    latest = since[0]
    if all(set(said.named) <= set(question.offered) for said in since):  # The talk is still about the offer.
        if asked and all(said.sender != sender or said.accepted == question.offered for said in since):
            return Topic(question.offered, question.offered, all(said.sender != sender for said in since), True)
        listed = question.offered
    else:
        last = latest.named[-len(latest.accepted) :]  # All of them, if none was accepted.
        listed = last if latest.accepted in (last, ()) else ()
    return Topic(latest.accepted if latest.sender != sender else (), listed, False, asked, own)
