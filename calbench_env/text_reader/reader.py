"""The offline reader's entry points. Ambiguous text yields no statement."""

from functools import lru_cache
from itertools import zip_longest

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
    # Imported late: these modules' patterns are slow to compile, and most games have no text.
    from calbench_env.text_reader.chat.rewrites import rewritten_sentences
    from calbench_env.text_reader.claims import Claims
    from calbench_env.text_reader.clauses import clauses_of, gist_of_opening, is_prying
    from calbench_env.text_reader.context import Discourse
    from calbench_env.text_reader.replies import with_slots_named
    from calbench_env.text_reader.subjects import SPEAKER

    sentences = list(with_slots_named(rewritten_sentences(text, num_slots), topic, num_slots))
    claims, clauses = Claims(sender, num_agents), clauses_of(sentences, num_slots)
    discourse = Discourse(claims, num_slots, topic)
    for clause, following in zip_longest(clauses, clauses[1:]):
        discourse.take(clause, following)
    discourse.finish()

    groups = dict.fromkeys(clause.slots for clause in clauses if clause.slots)
    pries = any(map(is_prying, sentences))
    named = claims.named((SPEAKER,)).union(*groups)
    if topic.offered and not pries and named.isdisjoint(topic.slots):
        stance, vague = gist_of_opening(sentences)
        # A bare yes does not say which of several slots it means, and before other slots it may be a mere courtesy.
        if stance and (not stance.value or (len(topic.slots) == 1 and not named)):
            claims.add(stance, (SPEAKER,), topic.slots)
        if vague and not named:
            claims.add_vague(vague, (SPEAKER,), topic.slots)
        if (stance or vague) and not named:
            groups[topic.slots] = None
    if unnamed := claims.named((SPEAKER,)).intersection(topic.slots).difference(*groups):
        groups[tuple(slot for slot in topic.slots if slot in unnamed)] = None
    return claims.found()._replace(groups=tuple(groups), pries=pries)
