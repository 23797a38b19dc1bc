"""Reads a round's messages in order, since "that works for me" takes its slot from an earlier one."""

from collections.abc import Iterator, Sequence

from calbench_env.reading.found import Found
from calbench_env.reading.rules import read_text
from calbench_env.rules.statements import Propose, Statement, slots_of
from calbench_env.rules.view import Message

_NOTHING = Found()


def read_round(messages: Sequence[Message], num_agents: int, num_slots: int) -> list[Found]:
    """What the text of each message says. It is the same from all of a round's messages as from one agent's."""
    found: list[Found] = []
    for place, message in enumerate(messages):
        if not message.text:
            found.append(_NOTHING)
            continue
        said = (
            (messages[at], (*messages[at].statements, *found[at].statements)) for at in shared_before(messages, place)
        )
        latest = next((pair for pair in said if any(map(slots_of, pair[1]))), None)
        topic = _topic(latest[1]) if latest and latest[0].sender != message.sender else None
        found.append(read_text(message.text, message.sender, num_agents, num_slots, topic))
    return found


def shared_before(messages: Sequence[Message], place: int) -> Iterator[int]:
    """The places of the earlier messages that a message's sender and all its recipients know of, latest first."""
    present = {messages[place].sender, *messages[place].to}
    return (at for at in range(place - 1, -1, -1) if present.issubset((messages[at].sender, *messages[at].to)))


def _topic(statements: Sequence[Statement]) -> int | None:
    """The only slot that is proposed, or else the only one that is named."""
    slots = {statement.slot for statement in statements if isinstance(statement, Propose)}
    slots = slots or {slot for statement in statements for slot in slots_of(statement)}
    return slots.pop() if len(slots) == 1 else None
