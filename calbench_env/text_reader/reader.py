"""The offline reader's entry points. Ambiguous text yields no statement."""

from functools import lru_cache
from itertools import zip_longest

from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.limits import MAX_TEXT
from calbench_env.rules.statements import Statement
from calbench_env.text_reader.found import Found
from calbench_env.text_reader.versions import require_version, version_in_use


def read_statements(
    text: str, *, num_agents: int, num_slots: int, sender: int = 0, topic: int | None = None, reader: str | None = None
) -> tuple[Statement, ...]:
    """Find the statements in a message's free text. `topic` is the slot that "that works for me" refers to.

    `reader` is a version of the offline reader. The default is the one in use: see `using_reader`.
    """
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise FieldError("text", f"should be a string of at most {MAX_TEXT:,} characters, got {brief(text)}")
    num_agents, num_slots = require_integer("num_agents", num_agents, 1), require_integer("num_slots", num_slots, 1)
    for field, value, end in (("sender", sender, num_agents), ("topic", topic or 0, num_slots)):
        if require_integer(field, value, 0) >= end:
            raise FieldError(field, f"should be 0 to {end - 1}, got {brief(value)}")
    version = version_in_use() if reader is None else require_version(reader)
    topic = None if topic is None else int(topic)
    return read_text(text, int(sender), num_agents, num_slots, topic, version).statements


@lru_cache(maxsize=8192)  # Policies read all of the round's messages again on every turn.
def read_text(
    text: str,
    sender: int,
    num_agents: int,
    num_slots: int,
    topic: int | None,
    version: str,
    plural_topic: tuple[int, ...] = (),
) -> Found:
    """`plural_topic` is the slots that "those" means until the message names some."""
    # Imported late: these modules' patterns are slow to compile, and most games have no text.
    from calbench_env.text_reader.claims import Claims
    from calbench_env.text_reader.clauses import clauses_of
    from calbench_env.text_reader.context import Discourse

    claims, clauses = Claims(sender, num_agents), clauses_of(text, num_slots, version)
    discourse = Discourse(claims, num_slots, () if topic is None else (topic,), version, plural_topic)
    for clause, following in zip_longest(clauses, clauses[1:]):
        discourse.take(clause, following)
    groups = dict.fromkeys(clause.slots for clause in clauses if clause.slots)
    return claims.found()._replace(groups=tuple(groups))
