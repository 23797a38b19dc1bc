"""The offline reader's entry points. Ambiguous text yields no statement."""

from functools import lru_cache

from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.limits import MAX_TEXT
from calbench_env.rules.statements import Statement
from calbench_env.text_reader.found import Found, Topic


def read_statements(
    text: str, *, num_agents: int, num_slots: int, sender: int = 0, topic: int | None = None, reader: str | None = None
) -> tuple[Statement, ...]:
    """Find the statements in a message's free text. `topic` is the slot that "that works for me" refers to.

    There is one offline reader, which `reader` may name as `rules` or `rules-v2`.
    """
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise FieldError("text", f"should be a string of at most {MAX_TEXT:,} characters, got {brief(text)}")
    num_agents, num_slots = require_integer("num_agents", num_agents, 1), require_integer("num_slots", num_slots, 1)
    for field, value, end in (("sender", sender, num_agents), ("topic", topic or 0, num_slots)):
        if require_integer(field, value, 0) >= end:
            raise FieldError(field, f"should be 0 to {end - 1}, got {brief(value)}")
    if reader not in (None, "rules", "rules-v2"):
        raise FieldError("reader", f"should be 'rules', the only offline reader, got {brief(reader)}")
    offer = Topic() if topic is None else Topic((int(topic),), (int(topic),), offered=True, asked=True)
    return read_text(text, int(sender), num_agents, num_slots, offer).statements


@lru_cache(maxsize=8192)  # Policies read all of the round's messages again on every turn.
def read_text(text: str, sender: int, num_agents: int, num_slots: int, topic: Topic) -> Found:
    # Imported late: the rules' patterns are slow to compile, and most games have no text.
    from calbench_env.text_reader.message import read_message

    return read_message(text, sender, num_agents, num_slots, topic)
