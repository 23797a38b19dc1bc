"""Reads a round's messages in order, since a reply takes its slots from the messages before it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from calbench_env.rules.statements import Answer, Ask, Confirm, Move, Propose, cost_of
from calbench_env.rules.view import Message
from calbench_env.text_reader.found import Found, Topic
from calbench_env.text_reader.reader import read_text

_NOTHING = Found()


class _Said(NamedTuple):
    """The slots of one message, in the order in which it gives them."""

    sender: int
    named: tuple[int, ...]
    offered: tuple[int, ...]
    accepted: tuple[int, ...]
    asks: bool


def read_round(messages: Sequence[Message], num_agents: int, num_slots: int) -> list[Found]:
    """Read each message's text. A message gives the same result from the whole round as from one agent's view."""
    found: list[Found] = []
    for place, message in enumerate(messages):
        if message.text:
            earlier = (_said(messages[at], found[at]) for at in earlier_shared_indices(messages, place))
            topic = _topic(message.sender, earlier)
            found.append(read_text(message.text, message.sender, num_agents, num_slots, topic))
        else:
            found.append(_NOTHING)
    return found


def earlier_shared_indices(messages: Sequence[Message], place: int) -> Iterator[int]:
    """Yield the indices of the earlier messages that this one's sender and recipients all saw, latest first."""
    present = {messages[place].sender, *messages[place].to}
    return (at for at in range(place - 1, -1, -1) if present.issubset((messages[at].sender, *messages[at].to)))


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
    in_order = (tuple(slot for slot in named if slot in chosen) for chosen in (offered, accepted))
    return _Said(message.sender, tuple(named), next(in_order), next(in_order), Ask() in statements)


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
    if not since:
        return Topic(question.offered if asked else (), question.offered, asked and bool(question.offered), asked)

    latest = since[0]
    if all(set(said.named) <= set(question.offered) for said in since):  # The talk is still about the offer.
        if asked and all(said.sender != sender or said.accepted == question.offered for said in since):
            return Topic(question.offered, question.offered, all(said.sender != sender for said in since), True)
        listed = question.offered
    else:
        last = latest.named[-len(latest.accepted) :]  # All of them, if none was accepted.
        listed = last if latest.accepted in (last, ()) else ()
    return Topic(latest.accepted if latest.sender != sender else (), listed, False, asked)
