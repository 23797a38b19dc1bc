"""Reads a round's messages in order, since "that works for me" takes its slot from an earlier one."""

from collections.abc import Iterable, Iterator, Sequence

from calbench_env.rules.statements import Available, Confirm, Propose, Statement, slots_of
from calbench_env.rules.view import Message
from calbench_env.text_reader.found import Found
from calbench_env.text_reader.reader import read_text
from calbench_env.text_reader.versions import version_in_use

_NOTHING = Found()


def read_round(messages: Sequence[Message], num_agents: int, num_slots: int) -> list[Found]:
    """Read each message's text. A message gives the same result from the whole round as from one agent's view."""
    found: list[Found] = []
    version = version_in_use()
    for place, message in enumerate(messages):
        if not message.text:
            found.append(_NOTHING)
            continue
        topic = _topic(message.sender, ((messages[at], found[at]) for at in earlier_shared_indices(messages, place)))
        previous = next(earlier_shared_indices(messages, place), None)
        plural = () if previous is None else _plural_topic(messages[previous], found[previous])
        found.append(read_text(message.text, message.sender, num_agents, num_slots, topic, version, plural))
    return found


def earlier_shared_indices(messages: Sequence[Message], place: int) -> Iterator[int]:
    """Yield the indices of the earlier messages that this one's sender and recipients all saw, latest first."""
    present = {messages[place].sender, *messages[place].to}
    return (at for at in range(place - 1, -1, -1) if present.issubset((messages[at].sender, *messages[at].to)))


def _plural_topic(message: Message, found: Found) -> tuple[int, ...]:
    """Return the slots that "those" means in a reply: the ones proposed, or else all, if they were treated alike."""
    statements = [statement for statement in (*message.statements, *found.statements) if slots_of(statement)]
    slots = {statement.slot for statement in statements if isinstance(statement, Propose)}
    if not slots:
        claimed = {slot for statement in statements for slot in slots_of(statement)}
        slots = claimed.union(*found.groups)
        claims = {(type(statement), getattr(statement, "value", None)) for statement in statements}
        alike = len(claims) == 1 and claimed == slots
        if not alike and [set(group) for group in found.groups] != [slots]:
            return ()
    return tuple(sorted(slots)) if len(slots) > 1 else ()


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
