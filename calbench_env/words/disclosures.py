"""For the pricer: which slots each clause names, whose they are, and whether they are told or only offered."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from calbench_env.words.slots import AGENTS, MOVING, NUMBER, PARITY, close_ranges, only_slots, spans
from calbench_env.words.tokens import ORDINALS, sentences_of

_STATE = re.compile(
    r"\b(?:free|open|(?:un)?avail\w*|busy|blocked|booked|taken|occupied|packed|full|clear|empty|work(?:s|able)?|fine|"
    r"good|ok(?:ay)?|great|ideal|best|suits?|easy|easier|doable|(?:im)?possible|(?:in)?feasible|viable|flexible|bad|"
    r"out|hard|tough|difficult|painful|cheap\w*|expensive|pric\w+|cost\w*|errands?|conflicts?|commitments?|avoid|"
    r"prefer\w*|accept|no moves?|nothing|can'?t|cannot|can (?:do|make|attend|meet)|no go|off limits)\b"
)
"""Words that say how a slot stands."""
_SLOT = r"(?:(?:time )?slots?|times?)"
_FREE_OR_NOT = r"(?:free|open|empty|busy|booked|blocked|taken|full)"
_REST = re.compile(
    r"\b(?:(?:every|any|no)(?:thing|where) else|all else|(?:the|all) rest|all (?:the )?others|the others(?= don)|"
    rf"(?:all|any|every|no|the)(?: of)?(?: the| my)? (?:other|remaining) (?:X )?{_SLOT})\b(?! of (?:you|us|the [gt]))"
)
# "All slots" and the like, unless what follows narrows them, as in "any slot after 9".
_ALL = re.compile(
    rf"\b(?:(?:all|any|every|no)(?: of)?(?: the| my)?(?: X)? {_SLOT}|other slots are|(?:free|busy|booked) elsewhere|"
    rf"otherwise {_FREE_OR_NOT}|{_FREE_OR_NOT} otherwise|(?:whole|entire) (?:calendar|day|schedule)|all day|anytime|"
    rf"everywhere|(?:every|any|no)thing (?:works|is {_FREE_OR_NOT})|the others are|"
    rf"(?:i'm|i am|calendar is|schedule is) (?:(?:completely|totally|fully|entirely|wide) {_FREE_OR_NOT}|booked solid))"
    r"\b(?! (?:you|that|we|then|there)\b|"
    r"(?: \w+)? (?:in|at|for|from|after|before|above|below|than|to|between) (?:slots? |and including )?\d)"
)
_EXCEPT = re.compile(
    rf"\b(?:(?:(?:any|every|no)(?:thing|where| {_SLOT}|time)|all(?: slots)?|any) (?:but|bar|save)|except|exception of|"
    r"excluding|save for|other than|(?:apart|aside) from|(?:any|every|no)\w* (?:\w+ ){0,6}besides)"
    r"(?: \w+){0,3} (?:[:(] )?\d|"
    rf"\b(?:rest|else) [:=] {_FREE_OR_NOT}"
)
_ONLY = re.compile(
    r"(?<!not )(?<!if )\b(?:only|solely|exclusively|sole)"
    r"(?: (?:be|really|have|do|make|attend|meet|offer|manage|at|in|for|on|the|is|are|:|X|one)){0,4} "
    rf"(?:\d|(?:{_SLOT}|{_FREE_OR_NOT}|avail\w*|works?|options?|openings?|gaps?|conflicts?|\w+[ai]ble)\b)|"
    r"\d only\b(?= [,;)]|$| for me)|\d (?:is|are) (?:the|my) only\b"
)
_RANGE = re.compile(r"\d (?:-|to|through) (?:slot )?\d|\b(?:after|before|above|below|between) (?:slots? )?\d")
NTH = rf"(?:{'|'.join(ORDINALS)}|\d+th)"
_NTH_SLOT = re.compile(
    rf"\b(?P<place>{NTH})\b(?=(?P<named>(?: (?:,|and|or|the|last|{NTH})){{0,9}} (?:time )?slots?\b(?! \d))?)"
    r"(?P<noun> (?!and|or|is|are|works)[a-z])?|\b(?:last|final) (?:time )?slot\b(?! \d| (?:i|you|we)\b)"
)
_PART_OF_DAY = re.compile(r"(?<!good )\b(?:(morning|early slot)|afternoon|late slot)s?\b")
_CLAUSE_END = re.compile(
    r" (?:;|--) |(?<!thing)(?<!all)(?<!slot)(?<!slots)(?<!time)(?<!any)(?<!where) but | (?=\( [a-z])|"
    r" (?=(?:since|because|so|(?:al)?though|while|whereas|which|where|given|if|unless)\b)|(?<=\d) - (?=[a-z])|"
    r" (?=as (?:i|it|that|they|my|slots?|\d+)\b)| and (?=(?:i|my|it|we|let'?s)\b)|"
    r"(?<!A\d) and (?=A\d)| , (?!(?:and |or )?(?:slot )?\d+(?: ,| and| or|$))"
)
_ASKS = re.compile(
    r"(?:(?:and|or|so|also|then|ok|hi|hey|A[\d_]+|:) )*"
    r"(?:can|could|would|will|shall|should|do|does|is|are|may|might|how|what|which|when|any|want|anyone|who)\b"
)
_PROPOSES = re.compile(
    r"\b(?:propos\w+|suggest\w*|recommend|put forward|float|counter|(?:how|what) about|let'?s|let us|shall we|why not|"
    r"we (?:could|should|might|can)|let me know|lmk|tell me|please (?:confirm|check|consider|share|send)|wondering|"
    r"whether|vote|(?:maybe|perhaps) (?:we|try))\b"
)
_REFUSES = re.compile(r"\b(?:avoid|skip|rule out|(?<!why )not)\b")
_SETTLES = re.compile(r"\b(?:lock|finali[sz]e|confirmed|agreed)")
_NEUTRAL = re.compile(r"\b(?:for|with) (?:you|everyone|all|both|us)\b|\byour?\b")
_SELF = re.compile(r"\b(?:i|im|my|mine|me)\b")
# Here the sender only frames what follows.
_FRAME = re.compile(
    r"\b(?:(?:told|tells?|let|informed|to) me|my (?:\w+ )?(?:proposal|suggestion|vote)|"
    r"i(?:'d|'ll|'m|'ve| would| will| am| was)?(?: like to| also)? "
    r"(?:propos\w+|suggest\w*|recommend|counter|think|hear\w*|know|wonder\w*|vote|ask\w*|put forward))\b"
)
_REFERS_BACK = re.compile(
    r"\b(?:it|that|this|both|either|they|those|these|them|which|where|then|there|all)\b|^(?:\(|works|free|busy)"
)
_AGENT = re.compile(r"(?<!thanks )(?<!thanks , )(?<!hi )(?<!hey )(?<!hello )\bA([\d_]+)\b(?! here)")


class Disclosure(NamedTuple):
    text: str
    subjects: set[int]
    slots: int
    """The slots that it names, as a bit mask."""
    offers: bool
    """Whether it only proposes or asks."""
    comments_on: int = 0
    """The slots that the message has just offered, if this clause says how they stand."""


def disclosures_of(lines: list[str], sender: int, num_agents: int, num_slots: int) -> Iterator[Disclosure]:
    everything = (1 << num_slots) - 1
    subjects, offering, in_list, offered = {sender}, False, False, 0
    for line in only_slots(lines):
        for sentence, question, _ in sentences_of(line):
            # The items of a list go on from its heading.
            in_list = in_list and bool(re.match(r"(?:slots? )?\d", sentence))
            if not in_list:
                subjects, offering = {sender}, False
            # In "4 to 9, except 7", the exception is to a range and not to the whole calendar.
            exception = _EXCEPT.search(sentence)
            moving, within_range = False, bool(exception and _RANGE.search(sentence, 0, exception.start()))
            for clause in _CLAUSE_END.split(sentence):
                moving |= bool(MOVING.search(clause))
                unframed = _FRAME.sub("", clause)
                subjects = _subjects(unframed, subjects, sender, num_agents)
                offering = _is_offer(clause, unframed, question, offering)
                all_named = _names_all(clause, within_range, offering)
                slots = everything if all_named else _named_slots(clause, num_slots, moving)
                if slots:
                    offered = slots | offered if offering else 0
                comments = not slots and not offering and _comments(unframed)
                whose = {sender} if offering else subjects
                yield Disclosure(clause, whose, slots, offering, offered if comments else 0)
        in_list |= line.endswith(":")


def _subjects(clause: str, before: set[int], sender: int, num_agents: int) -> set[int]:
    if _SELF.search(clause):
        return {sender}
    # A name by itself addresses that agent.
    if re.fullmatch(f"(?:{AGENTS} ?)+", clause):
        return before
    agents = {int(agent) for mark in _AGENT.findall(clause) for agent in mark.split("_")}
    return {agent for agent in agents if agent < num_agents} or before


def _is_offer(clause: str, unframed: str, question: bool, before: bool) -> bool:
    """Whether the clause surely only proposes or asks. One with no sign of its own goes on from the one before."""
    states = _STATE.search(clause)
    asks = question and _ASKS.match(clause)
    if (_SELF.search(unframed) and (states or not asks)) or _REFUSES.search(clause):
        return False
    # As with a typed move, both slots are told.
    if MOVING.search(clause) and re.search(r"\b(?:from|meeting|errand|it)\b", clause):
        return False
    if re.match(r"(?:if|unless)\b", clause):
        return before or bool(states)
    if asks:
        # "Do you see that 3 is blocked?" is a statement.
        return not re.search(r"\d (?:is|are) (?!.{0,30}\b(?:you|your|everyone)\b)", clause)
    if _SETTLES.search(clause):
        return False
    if _PROPOSES.search(clause):
        return not states or bool(_NEUTRAL.search(clause)) or "work" in states[0]
    if question and (not states or _NEUTRAL.search(clause) or states[0] in ("ok", "okay", "work", "good")):
        return not re.search(r"\d (?:is|are|has|holds)\b", clause)
    return before and not states and not re.search(r"\b(?:is|are|has|have|holds)\b", clause)


def _comments(clause: str) -> bool:
    """Whether it tells how the slots just offered stand, as the end of "How about 5? It's free for me" does."""
    if re.match(r"(?:yes|no|nope)(?:$| can)", clause):
        return True
    if not _STATE.search(clause) or re.search(r"\byour?\b|\bhope", clause):
        return False
    return bool(_REFERS_BACK.search(clause) or _SELF.search(clause))


def mask(slots: Iterable[int]) -> int:
    return sum(1 << slot for slot in set(slots))


def _named_slots(clause: str, num_slots: int, moving: bool) -> int:
    """Return a bit mask, so that a range takes no more time than one slot."""
    # "Move it from 4 to 9" and "I prefer 4 to 9" name two slots, not a range.
    if (moving or re.search(r"\bprefer (?:slot )?\d", clause)) and "slots" not in clause:
        clause = re.sub(r"(?<=\d) to (?=(?:slot )?\d)", " , ", clause)
    # "Until 5" may include slot 5.
    text = close_ranges(re.sub(r"\b(?:until|till)\b", "through", clause), num_slots)
    singles = [*map(int, NUMBER.findall(text)), *_nth_slots(text, num_slots)]
    slots = mask(slot for slot in singles if 0 <= slot < num_slots)
    for span in filter(None, spans(text, num_slots)):
        slots |= (1 << span.stop) - (1 << span.start)
    if parity := PARITY.search(clause):
        alternate = int("01" * num_slots, 2) << (parity[1] == "odd") & (1 << num_slots) - 1
        return slots & alternate if _RANGE.search(clause) else slots | alternate
    if not slots and (part := _PART_OF_DAY.search(clause)) and _STATE.search(clause):
        morning = (1 << num_slots // 2) - 1
        return morning if part[1] else (1 << num_slots) - 1 - morning
    return slots


def _nth_slots(text: str, num_slots: int) -> Iterator[int]:
    for found in _NTH_SLOT.finditer(text):
        if not (place := found["place"]):
            yield num_slots - 1
            continue
        slot = ORDINALS.index(place) if place in ORDINALS else int(place[:-2]) - 1
        # Without the word "slot", "first", "second" and "third" mostly put things in order.
        if found["named"] or (slot > 2 and not found["noun"]):
            yield slot


def _names_all(clause: str, within_range: bool, asked: bool) -> bool:
    """Whether the clause speaks of every slot. A question such as "does any other slot work?" does not."""
    if _EXCEPT.search(clause) and not within_range:
        return True
    if asked:
        return False
    if rest := _REST.search(clause):
        describes = re.match(r"no|.{0,40} (?:is|are|has|have|holds?|would|don)\b", clause[rest.start() :])
        return bool(describes or _STATE.search(clause))
    return bool(_ONLY.search(clause) or (_ALL.search(clause) and _STATE.search(clause)))
