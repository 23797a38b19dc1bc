"""Reads one message: rewrites it, splits it into clauses, and collects what they claim."""

from itertools import zip_longest

from calbench_env.rules.statements import Available, Confirm, Propose
from calbench_env.text_reader.chat.rewrites import rewritten_sentences
from calbench_env.text_reader.claims import Claims
from calbench_env.text_reader.clauses import clauses_of, gist_of_opening, is_prying
from calbench_env.text_reader.context import Discourse
from calbench_env.text_reader.cues import EVERY, words
from calbench_env.text_reader.found import Found, Topic
from calbench_env.text_reader.replies import with_numbers_as_slots, with_slots_named
from calbench_env.text_reader.subjects import SPEAKER
from calbench_env.text_reader.tokens import Sentence

_ALSO = words("too|also|as well")


def read_message(text: str, sender: int, num_agents: int, num_slots: int, topic: Topic) -> Found:
    sentences = list(with_slots_named(rewritten_sentences(text, num_slots), topic, num_slots))
    found = _read(sentences, Claims(sender, num_agents), num_slots, topic)
    if found.groups or (loose := [with_numbers_as_slots(each, num_slots) for each in sentences]) == sentences:
        return found
    # No rule took the message's numbers for slots, but they most likely are.
    guess = _read(loose, Claims(sender, num_agents), num_slots, topic)
    if topic.asked:
        said = (*guess.implied, *guess.statements)
        answers = (
            each if isinstance(each, Available) else Available(each.slot, True)
            for each in said
            if isinstance(each, (Available, Propose, Confirm))
        )
        return found._replace(implied=tuple(answers) or found.implied)
    return found._replace(numbers=() if guess.pries else tuple(slot for group in guess.groups for slot in group))


def _read(sentences: list[Sentence], claims: Claims, num_slots: int, topic: Topic) -> Found:
    clauses = clauses_of(sentences, num_slots)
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
        is_clear = len(topic.slots) == 1 or any(EVERY.search(sentence.words) for sentence in sentences)
        adds = any(_ALSO.search(sentence.words) for sentence in sentences)
        if stance and (not stance.value or (is_clear and (adds or not named))):
            claims.add(stance, (SPEAKER,), topic.slots)
        if vague:
            claims.add_vague(vague, (SPEAKER,), topic.slots)
        if (stance or vague) and not named:
            groups[topic.slots] = None
    if unnamed := claims.named((SPEAKER,)).intersection(topic.slots).difference(*groups):
        groups[tuple(slot for slot in topic.slots if slot in unnamed)] = None
    return claims.found()._replace(groups=tuple(groups), pries=pries)
