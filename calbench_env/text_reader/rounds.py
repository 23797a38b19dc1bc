"""Reads a round's messages in order, since "that works for me" takes its slot from an earlier one."""

from collections.abc import Iterable, Iterator, Sequence

from calbench_env.rules.statements import Available, Confirm, Propose, Statement, slots_of
from calbench_env.rules.view import Message
from calbench_env.text_reader.found import Found
from calbench_env.text_reader.reader import read_text

_NOTHING = Found()


def read_round(messages: Sequence[Message], num_agents: int, num_slots: int) -> list[Found]:
    """Read each message's text. A message gives the same result from the whole round as from one agent's view."""
    found: list[Found] = []
    for place, message in enumerate(messages):
        if not message.text:
            found.append(_NOTHING)
            continue
        topic = _topic(message.sender, ((messages[at], found[at]) for at in earlier_shared_indices(messages, place)))
        found.append(read_text(message.text, message.sender, num_agents, num_slots, topic))
    return found


def earlier_shared_indices(messages: Sequence[Message], place: int) -> Iterator[int]:
    """Yield the indices of the earlier messages that this one's sender and recipients all saw, latest first."""
    present = {messages[place].sender, *messages[place].to}
    return (at for at in range(place - 1, -1, -1) if present.issubset((messages[at].sender, *messages[at].to)))


def _topic(sender: int, earlier: Iterable[tuple[Message, Found]]) -> int | None:
    """Return the single slot that another agent last proposed or confirmed, if every answer since was yes to it.

    After any other statement, "that's fine" might refer to that statement, so there is no topic.
    """
    since: set[Statement] = set()
    for message, found in earlier:
        statements = [statement for statement in (*message.statements, *found.statements) if slots_of(statement)]
        if offered := {statement.slot for statement in statements if isinstance(statement, (Propose, Confirm))}:
            slot = offered.pop()
            return slot if not offered and message.sender != sender and since <= {Available(slot, True)} else None
        since.update(statements)
        if len(since) > 1:
            break
    return None
