"""Splits sentences into clauses, and finds each one's slots and whose they are."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from calbench_env.words.marks import mark
from calbench_env.words.stances import ADVERBS, AGENTS, EARLIER, EXCEPT, NO_CUE, SLOTS, Stance
from calbench_env.words.tokens import Rewrites, Sentence, words

_THEY = "they|them|their|theirs|themselves|he|him|his|himself|she|her|herself|who"
_UNNAMED = "someone|somebody|others|nobody|no one|everyone else"
_PERSON = words(f"(?P<word>{AGENTS}|i|me|my|mine|myself|we|us|our|you|your|{_THEY}|{_UNNAMED})")
# Phrases such as "told agent 2" name a person without being about that person's calendar.
_NOT_SUBJECT = words(
    "(?:told|tell|tells|telling|asked|let|thanks|thank|see|meet|meeting with|M with|talked to|spoke to|spoke with|"
    f"checked with|unlike|like) (?:{AGENTS}|me|us|you|them)|(?:i|we) (?:think|believe|heard|hear|know|guess|understand|"
    f"gather|am told|am afraid|am sorry|do not think|do not believe)|(?:you|{AGENTS}) (?:suggested|"
    "proposed)(?= .*\\b(?:works?|is)\\b)|your (?:suggestion|proposal)|(?:our|your) (?:meeting|M)|as you \\w+"
)
_FELT_BY = "(?:for|costs?|suits?|(?<=fine )with|(?<=ok )with|(?<=good )with|by|on|from(?= me))"
_EXPERIENCER = words(rf"{_FELT_BY} (?:both |all of |both of )?(?={AGENTS}|me|my|us|you|{_THEY})\S+")
_KNOWN = (
    "it|that|this|these|those|there|both|all|which|one|ones|either|neither|none|slots?|times?|options?|calendar|"
    "schedule|availability|errands?|meetings?|commitments?|appointments?|conflicts?|costs?|price|choice|pick|"
    "preference|proposal|suggestion|answer|decision|vote|openings?|each|nothing|anything|something|everyone|"
    f"everybody|mine|former|latter|me|i|we|you|{_THEY}|[A-Z]\\w*"
)
_OPENERS = "so|also|and|but|sorry|yes|no|ok|as|same|here|what|not|nor|sadly"
_QUALIFIERS = "free|open|available|blocked|busy|still|really|definitely|just|only|unfortunately"
_UNKNOWN_WORD = rf"(?!(?:{_KNOWN}|{_OPENERS}|{_QUALIFIERS}|(?:my|the|our|your|a)) )\w+"
_SAYS = rf"{ADVERBS}(?:is|are|can|has|says|said)\b(?! {SLOTS}(?: for me)?$)"
_OUTSIDER = re.compile(rf"(?:(?:my|the|our|your|a) (?:\w+ )?)?{_UNKNOWN_WORD} {_SAYS}")

_EXCEPT = f"{EXCEPT}|(?:(?<=ALL )|(?<=ANY )|(?<=NONE ))but(?= {SLOTS})|(?:^|(?<=, ))less(?= {SLOTS})"
_CONNECTIVE = words(
    f"(?P<excepts>{_EXCEPT})|(?P<aside>instead of|rather than|regardless of|than|unlike|compared (?:to|with)|"
    f"over(?= {SLOTS}))|(?P<opens>[:(=-]|--|->)|(?P<turns>;|but|however|(?:al)?though|while|whereas|(?<!not )yet(?= ))|"
    "[,)|/]|and|so(?! (?:is|are|am|does|do|can|\\w+$))|(?P<explains>because(?: of)?|since|given(?: that)?|seeing as|"
    f"now that|due to|as(?= (?:i|it|they|{AGENTS}|{SLOTS}) (?:have|has|am|is|are|can)))"
)
_PREDICATE = r"(?:is|are|works?|suits?|would|will|should|looks?|costs?)\b(?:(?! but | and )[^,;])*"
_NOT_EMBEDDING = "(?<!what)(?<!know)(?<!see)(?<!sure)(?<!check)(?<!wonder)(?<!ing)(?<!tell me)"
_BEATS = r"(?:NONE|nothing else|no other slot) (?:is|works|would be) (?:cheaper|better|easier)(?: for \w+)? than"
_NO_PRONOUN = "(?<!they )(?<!those )(?<!these )(?<!them )"
# Rewrites that move connectives and clauses to where the splitter expects them.
_REORDER = Rewrites(
    (rf"\b{_BEATS} ({SLOTS})", r"\1 is best"),
    (rf"\b(lets (?!not|wait|see)(?:\w+ ){{1,4}}and) (?=(?:take|pick|use|book|go with|go for) {SLOTS}$)", r"\1 lets "),
    (rf"\b(ALL|ANY|NONE|{SLOTS}) (?:, )?(?:{_EXCEPT}) ({SLOTS}) (?:, )?({_PREDICATE})", r"\1 \3 except \2 "),
    (rf"\b((?:ALL|ANY|NONE|^{SLOTS}) (?:[a-z]+ ){{0,4}}(?:, )?)but (?={SLOTS}$)", r"\1except "),
    (rf"^((?:{_EXCEPT}) {SLOTS}) (?=(?:i|they|those|ALL|ANY|REST) )", r"\1 , "),
    (rf"({SLOTS} (?:yes|no|free|busy)) (?={SLOTS} (?:yes|no|free|busy)\b)", r"\1 , "),
    (r"(?<=[a-z\d]) (?:, )?(at (?:a )?(?:cost of )?C\d+)", r" , it costs \1"),
    (
        rf"({_NO_PRONOUN}\b(?:am|is|are) (?:[a-z]+ ){{1,2}})(?:, )?(?=(?:{_EXCEPT}) (?:at |in |on )?{SLOTS})",
        lambda found: found[0] if _is_of_a_list(found) else f"{found[1]}ALL ",
    ),
    (rf"^((?:{_EXCEPT}) {SLOTS} .*\bi am (?:[a-z]+ )?(?:open|free|available|booked|busy))$", r"\1 ALL"),
    (r"(?<=, )which(?= (?:is|are|i|would|costs?|works?) )", "since which it"),
    (rf"(?<=\d) (?=(?:not|nor) (?:at |in |on )?{SLOTS})", " , "),
    (rf"{_NOT_EMBEDDING} (?=(?:if|unless|as long as|provided) )", " , "),
    (rf"(?:^|, |\b(?:hi|hello|hey|dear|thanks|thank you) ){AGENTS}(?: ,(?! who)|$)", ","),  # Drops the addressee.
)
_AUXILIARY = "(?:are|is|am|do|does|did|can|could|would|will|shall|should|might|have|has) (?:not )?"
_SUBJECT = f"you|we|i|it|that|this|there|they|either|any|anyone|everyone|those|these|your|the|{SLOTS}|{AGENTS}|ALL|ANY"
INVERTED = re.compile(rf"(?:{_AUXILIARY}(?:{_SUBJECT})|what|which(?! it )|when|how|why|who(?! is)|any chance)(?!\S)")
_WHEN_CAN_YOU = r"(?:when|what|which) (?:\w+ ){0,3}(?:are|do|can|works? for) you"
_CAN_YOU = f"(?:are|can|could|would|do|will) you|(?:does|would|will) {SLOTS}|(?:can|could|shall|should) we"
_ASKS_UNMARKED = re.compile(rf"(?:{_CAN_YOU}|{_WHEN_CAN_YOU}|is {SLOTS} \w)")


class Clause(NamedTuple):
    text: str
    after: str | None = None
    """The connective before the clause: `excepts`, `aside`, `opens`, `turns`, `explains`, or None for a plain one."""
    opens: bool = False  # Whether it ends in a colon, a dash or a bracket, so that the next one may describe it.
    slots: tuple[int, ...] | None = None  # None if it names no slot, and empty if those named are outside the calendar.
    doubtful: tuple[int, ...] = ()  # The numbers that only may be slots.
    subjects: tuple[int, ...] | None = None  # None if it names nobody, and empty for the recipient or an outsider.
    asks: bool = False
    sentence: int = -1
    in_question: bool = False
    listed: bool = False
    # The reader fills in the next two, and the pricer the last.
    stance: Stance = NO_CUE
    vague: str | None = None
    offers: bool = False


def clauses_of(sentences: Iterable[Sentence], sender: int, num_agents: int, num_slots: int) -> Iterator[Clause]:
    latest = None  # The agents named last, to whom "they" refers.
    for number, sentence in enumerate(sentences):
        for clause, who in _parse(sentence, num_slots):
            subjects = None
            if who in _THEY.split("|"):
                who = latest or (None if who in ("they", "them") else who)  # Otherwise they may be slots.
            if who:
                names = [sender if name == "I" else int(name) for name in re.findall(r"\d+|I", who)]
                subjects = tuple(agent for agent in names if agent < num_agents)
            latest = [latest, *re.findall(AGENTS, clause.text)][-1]
            yield clause._replace(subjects=subjects, sentence=number)


@lru_cache(maxsize=8192)
def _parse(sentence: Sentence, num_slots: int) -> list[tuple[Clause, str | None]]:
    """Return a sentence's clauses, each with the word for its subject."""
    marked, groups = mark(sentence.words, num_slots)
    parts, found, asks = list(_split(_REORDER(marked))), [], False
    inverted = [bool(INVERTED.match(part.text)) for part in parts]
    main = max((place for place, part in enumerate(parts) if part.after not in ("explains", "aside")), default=0)
    for place, part in enumerate(parts):
        if sentence.question:
            asks = inverted[place] or (place == main and not any(inverted)) or (asks and part.after != "explains")
        else:  # Chat often leaves the question mark out.
            asks = bool(_ASKS_UNMARKED.match(part.text))
        sure, doubtful = ([groups[int(n)] for n in re.findall(rf"{kind}(\d+)", part.text)] for kind in "SX")
        part = part._replace(slots=tuple(chain(*sure)) if sure else None, doubtful=tuple(chain(*doubtful)), asks=asks)
        found.append((part._replace(in_question=sentence.question, listed=sentence.listed), _subject(part.text)))
    return found


def _is_of_a_list(free: re.Match[str]) -> bool:
    """Whether the "are free" of "are free except 3" may be said of an earlier list. "I am free" never is."""
    return bool(EARLIER.search(free[1] if free[1].startswith("am ") else free.string))


def _split(text: str) -> Iterator[Clause]:
    start, kind = 0, None
    for connective in _CONNECTIVE.finditer(text):
        if part := text[start : connective.start()].strip():
            yield Clause(part, kind, connective.lastgroup == "opens")
            kind = None
        start, kind = connective.end(), connective.lastgroup or kind
    if part := text[start:].strip():
        yield Clause(part, kind)


@lru_cache(maxsize=8192)
def _subject(clause: str) -> str | None:
    """Return a mark for agents, `I` for the speaker, or a pronoun for anyone else."""
    clause = _NOT_SUBJECT.sub("_", clause)
    named = re.findall(AGENTS, clause)
    if _OUTSIDER.match(clause) and not named and not re.search(r"\b(?:i|me)\b", clause):
        return "someone"
    felt = _EXPERIENCER.search(clause)
    people: list[str] = _PERSON.findall(felt[0] if felt else clause)
    person = next((word for word in reversed(people) if word not in ("my", "our")), "my" if people else None)
    if person in _THEY.split("|") and named:
        return str(named[-1])
    return "I" if person in ("i", "me", "my", "mine", "myself", "we", "us") else person
