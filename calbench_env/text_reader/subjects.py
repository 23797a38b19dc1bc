"""Finds whose calendar a clause is about."""

import re

from calbench_env.text_reader.cues import ADVERBS, AGENTS, SLOTS, words

SPEAKER = -1

Subjects = tuple[int, ...]
"""Agent numbers, or `SPEAKER`. Empty for the recipient and for people outside the game, whose claims are dropped."""

_THEY = "they|them|their|theirs|themselves|he|him|his|himself|she|her|herself"
_PERSON = words(
    f"(?P<word>{AGENTS}|i|me|my|mine|myself|we|us|our|you|your|who|{_THEY}|someone|somebody|others|nobody|no one|"
    "everyone else)"
)
# Phrases such as "told agent 2" name a person without being about that person's calendar.
_NOT_SUBJECT = words(
    "(?:told|tell|tells|telling|asked|let|thanks|thank|see|meet|meeting with|M with|talked to|spoke to|spoke with|"
    f"checked with|unlike|like) (?:{AGENTS}|me|us|you|them)|(?:i|we) (?:think|believe|heard|hear|know|guess|understand|"
    f"gather|am told|am afraid|am sorry|do not think|do not believe)|(?:you|{AGENTS}) (?:suggested|"
    "proposed)(?= .*\\b(?:works?|is)\\b)|your (?:suggestion|proposal)|(?:our|your) (?:meeting|M)|as you \\w+"
)
_EXPERIENCER = words(
    "(?:for|costs?|suits?|(?<=fine )with|(?<=ok )with|(?<=good )with|by|on|from(?= me)) (?:both |all of |"
    f"both of )?(?={AGENTS}|me|my|us|you|{_THEY})\\S+"
)
_KNOWN = (
    "it|that|this|these|those|there|both|all|which|one|ones|either|neither|none|slots?|times?|options?|calendar|"
    "schedule|availability|errands?|meetings?|commitments?|appointments?|conflicts?|costs?|price|choice|pick|"
    "preference|proposal|suggestion|answer|decision|vote|openings?|each|nothing|anything|something|everyone|"
    f"everybody|who|mine|former|latter|answer|me|i|we|you|{_THEY}|[A-Z]\\w*"
)
_OUTSIDER = re.compile(
    f"(?:(?:my|the|our|your|a) (?:\\w+ )?)?(?!(?:{_KNOWN}|so|also|and|but|sorry|yes|no|ok|as|same|here|what|not|nor|"
    "sadly|free|open|available|blocked|busy|still|really|definitely|just|only|unfortunately|"
    f"(?:my|the|our|your|a)) )\\w+ {ADVERBS}(?:is|are|can|has|says|said)\\b(?! {SLOTS}(?: for me)?$)"
)


def subjects_of(clause: str, latest: Subjects) -> Subjects | None:
    """Return the subjects, or None if the clause names nobody. "They" refers to `latest`, the agents named last."""
    clause = _NOT_SUBJECT.sub("_", clause)
    if _OUTSIDER.match(clause) and not re.search(rf"\b(?:i|me|{AGENTS})\b", clause):
        return ()
    felt = _EXPERIENCER.search(clause)
    people = _PERSON.findall(felt[0] if felt else clause)
    if not people:
        return None
    person = next((word for word in reversed(people) if word not in ("my", "our")), people[-1])
    if person[0] == "A":
        return agents_in(person)
    if re.fullmatch(f"{_THEY}|who", person):
        named = re.findall(AGENTS, clause)
        return agents_in(named[-1]) if named else latest or (None if person in ("they", "them") else ())
    return (SPEAKER,) if person in ("i", "me", "my", "mine", "myself", "we", "us", "our") else ()


def agents_in(mark: str) -> Subjects:
    return tuple(SPEAKER if name == "I" else int(name) for name in mark[1:].split("_"))
