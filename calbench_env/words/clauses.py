"""For the reader: splits a message into clauses, each with its own slots, subject and stance."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from calbench_env.words import cues
from calbench_env.words.claims import SPEAKER, VOID, Act, Stance, Subjects, gist, pries, stance_of, vagueness
from calbench_env.words.cues import ADVERBS, SLOTS
from calbench_env.words.marks import Context, mark
from calbench_env.words.slots import AGENTS
from calbench_env.words.tokens import Rewrites, Sentence, words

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

_EXCEPT = f"{cues.EXCEPT}|(?:(?<=ALL )|(?<=ANY )|(?<=NONE ))but(?= {SLOTS})"
_CONNECTIVE = words(
    f"(?P<excepts>{_EXCEPT})|(?P<aside>instead of|rather than|regardless of|than|unlike|compared (?:to|with)|"
    f"over(?= {SLOTS}))|(?P<opens>[:(=-]|--|->)|(?P<turns>;|but|however|(?:al)?though|while|whereas|(?<!not )yet(?= ))|"
    "[,)|/]|and|so(?! (?:is|are|am|does|do|can|\\w+$))|(?P<explains>because(?: of)?|since|given(?: that)?|seeing as|"
    f"now that|due to|as(?= (?:i|it|they|{AGENTS}|{SLOTS}) (?:have|has|am|is|are|can)))"
)
_PREDICATE = r"(?:is|are|works?|suits?|would|will|should|looks?|costs?)\b(?:(?! but | and )[^,;])*"
_NOT_EMBEDDING = "".join(
    f"(?<!{word})" for word in ("what", "know", "see", "sure", "check", "wonder", "ing", "tell me")
)
# Rewrites that move connectives and clauses to where the splitter expects them.
_REORDER = Rewrites(
    (rf"\b(ALL|ANY|NONE|{SLOTS}) (?:, )?(?:{_EXCEPT}) ({SLOTS}) (?:, )?({_PREDICATE})", r"\1 \3 except \2 "),
    (rf"\b((?:ALL|ANY|NONE|^{SLOTS}) (?:[a-z]+ ){{0,4}}(?:, )?)but (?={SLOTS}$)", r"\1except "),
    (rf"^((?:{_EXCEPT}) {SLOTS}) (?=(?:i|they|those|ALL|ANY|REST) )", r"\1 , "),
    (rf"{SLOTS} (?:(?:--|,|sorry|no|oops) )+i (?:mean|meant) (?={SLOTS})", ""),
    (rf"^i (?:said|wrote) {SLOTS} (?:, |but )*(?=i meant )", ""),
    (rf"({SLOTS} (?:yes|no|free|busy)) (?={SLOTS} (?:yes|no|free|busy)\b)", r"\1 , "),
    (r"(?<=[a-z\d]) (at (?:a )?(?:cost of )?C\d+)", r" , it costs \1"),
    (rf"(\b(?:am|is|are) (?:[a-z]+ ){{1,2}})(?:, )?(?=(?:{_EXCEPT}) (?:at |in |on )?{SLOTS})", r"\1ALL "),
    (rf"^((?:{_EXCEPT}) {SLOTS} .*\bi am (?:[a-z]+ )?(?:open|free|available|booked|busy))$", r"\1 ALL"),
    (r"(?<=, )which(?= (?:is|are|i|would|costs?|works?) )", "since which it"),
    (rf"(?<=\d) (?=(?:not|nor) (?:at |in |on )?{SLOTS})", " , "),
    (rf"{_NOT_EMBEDDING} (?=(?:if|unless|as long as|provided) )", " , "),
    (rf"(?:^|, |\b(?:hi|hello|hey|dear|thanks|thank you) ){AGENTS}(?: ,(?! who)|$)", ","),  # Drops the addressee.
)
_CONDITION = words("if|unless")
_LATER = words("once|as soon as")
_ASKS_UNMARKED = re.compile(
    f"(?:(?:are|can|could|would|do|will) you|(?:does|would|will) {SLOTS}|(?:can|could|shall|should) we|"
    f"(?:when|what|which) (?:\\w+ ){{0,3}}(?:are|do|can|works? for) you|is {SLOTS} \\w)"
)


class Clause(NamedTuple):
    text: str
    slots: tuple[int, ...] | None
    """None if the clause names no slot; empty if the slots that it names are outside the calendar."""
    stance: Stance | None
    subjects: Subjects | None
    vague: str | None
    sentence: int
    asks: bool
    listed: bool
    after: str | None
    """The connective before the clause: `excepts`, `aside`, `opens`, `turns`, `explains`, or None for a plain one."""
    opens: bool
    """Whether the clause ends in a colon, a dash or a bracket, so that the next one may describe it."""


class _Part(NamedTuple):
    text: str
    after: str | None
    opens: bool


def clauses_of(sentences: Iterable[Sentence], num_slots: int) -> list[Clause]:
    found: list[Clause] = []
    latest: Subjects = ()
    context = Context(num_slots)
    for number, sentence in enumerate(sentences):
        marked, groups, context = mark(sentence.words, context)
        clauses, latest = _parse(sentence._replace(words=marked), latest)
        for clause in clauses:
            slots = clause.slots and tuple(slot for group in clause.slots for slot in groups[group])
            found.append(clause._replace(slots=slots, sentence=number))
    return found


def is_prying(sentence: Sentence) -> bool:
    if not sentence.question and not re.search("why|reason|more about|what", sentence.words):
        return False
    text = re.sub(r"(?:slot )?\d+", "S0", sentence.words)
    return bool(re.search("S0|slots", text)) and any(pries(part.text, sentence.question) for part in _split(text))


def gist_of_opening(sentences: Iterable[Sentence]) -> tuple[Stance | None, str | None]:
    """Return the yes or no, and the vague cost, that a reply gives before it names a slot or asks anything.

    What follows a "but" overrides what came before. Otherwise a no outweighs a yes, and a yes an apology.
    """
    stances: list[Stance] = []
    vague, sorry = None, False
    for sentence in sentences:
        for part, _, asking in _stances(list(_split(sentence.words)), sentence.question):
            if cues.STALLING.search(part.text) or cues.HEDGE.search(part.text.removesuffix("rather not")):
                return None, None
            if re.search(r"\d", part.text) or (asking and not cues.REFUSAL.search(part.text)):
                break
            if cues.WONDERING.match(part.text) and "if only" not in part.text:
                continue
            grade = vagueness(part.text)
            vague, sorry = grade or vague, sorry or bool(cues.REGRET.search(part.text))
            if not grade and (stance := gist(part.text)):
                stances = [stance] if part.after == "turns" else [*stances, stance]
        else:
            continue
        break
    firm = [stance for stance in stances if stance.act is not Act.HOLDS] or stances
    apology = Stance(Act.GUESS, False) if sorry and not vague else None
    return min(firm, key=lambda stance: (stance.value, stance.act is Act.GUESS), default=apology), vague


@lru_cache(maxsize=8192)  # Sentences recur often once their numbers are replaced by marks.
def _parse(sentence: Sentence, latest: Subjects) -> tuple[list[Clause], Subjects]:
    """Return a marked sentence's non-empty clauses, with group indices for slots, and the agents named last."""
    found, parts = [], list(_split(sentence.words))
    echoes = bool(cues.ACKNOWLEDGES.match(sentence.words))
    for part, taken, question in _stances(parts, sentence.question):
        stance = VOID if taken != Stance(Act.ASK) and pries(part.text, question) else taken
        groups = tuple(int(name[1:]) for name in re.findall(SLOTS, part.text)) or None
        subjects = _subjects_of(part.text, latest)
        vague = None if question or stance is VOID else vagueness(part.text)
        if echoes and subjects is None and (vague or (stance and stance.act is Act.AVAILABLE and not stance.value)):
            subjects = ()  # "Understood, slot 6 is out" refers to the recipient's calendar.
        latest = _agents_in(named[-1]) if (named := re.findall(AGENTS, part.text)) else latest
        heads = part is parts[-1] and (part.opens or not sentence.listed)
        if stance or vague or heads or subjects is not None or re.search(r"S\d|ALL|ANY|NONE|REST", part.text):
            flags = (question, sentence.listed, part.after, part.opens)
            found.append(Clause(part.text, groups, stance, subjects, vague, 0, *flags))
    return found, latest


def _split(text: str) -> Iterator[_Part]:
    text, start, kind = _REORDER(text), 0, None
    for connective in _CONNECTIVE.finditer(text):
        if part := text[start : connective.start()].strip():
            yield _Part(part, kind, connective.lastgroup == "opens")
            kind = None
        start, kind = connective.end(), connective.lastgroup or kind
    if part := text[start:].strip():
        yield _Part(part, kind, False)


def _stances(parts: list[_Part], question: bool) -> Iterator[tuple[_Part, Stance | None, bool]]:
    """Yield each part of a sentence, its stance, and whether it is a question."""
    inverted = [bool(cues.INVERTED.match(part.text)) for part in parts]
    conditional, deferred = (any(cue.search(part.text) for part in parts) for cue in (_CONDITION, _LATER))
    main = max((place for place, part in enumerate(parts) if part.after not in ("explains", "aside")), default=0)
    asking = hypothetical = False
    for place, part in enumerate(parts):
        if question:
            asking = inverted[place] or (place == main and not any(inverted)) or (asking and part.after != "explains")
        else:  # Chat often leaves the question mark out.
            asking = bool(_ASKS_UNMARKED.match(part.text))
        if place == 0 or part.after == "turns":
            stretch = next((end for end in range(place + 1, len(parts)) if parts[end].after == "turns"), len(parts))
            hypothetical = any(cues.HYPOTHETICAL.search(other.text) for other in parts[place:stretch])
        stance = VOID if (hypothetical and not asking) or part.after == "aside" else stance_of(part.text, asking)
        after_slots = stance == Stance(Act.ASK) and any(re.search(SLOTS, each.text) for each in parts[:place])
        if after_slots and not inverted[place]:
            stance = None  # As in "3 or 5, whichever works?", which offers those slots.
        if stance == Stance(Act.CONFIRM):
            stance = VOID if deferred else Stance(Act.PROPOSE) if conditional else stance
        yield part, stance, asking


def _subjects_of(clause: str, latest: Subjects) -> Subjects | None:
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
        return _agents_in(person)
    if re.fullmatch(f"{_THEY}|who", person):
        named = re.findall(AGENTS, clause)
        return _agents_in(named[-1]) if named else latest or (None if person in ("they", "them") else ())
    return (SPEAKER,) if person in ("i", "me", "my", "mine", "myself", "we", "us", "our") else ()


def _agents_in(mark: str) -> Subjects:
    return tuple(SPEAKER if name == "I" else int(name) for name in mark[1:].split("_"))
