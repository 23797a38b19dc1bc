"""Splits text into clauses, and finds which slots each names, whose they are, and whether they are only offered."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from calbench_env.text_pricing.other_numbers import MOVE, hide_other_numbers
from calbench_env.text_pricing.slots import STATE, excepts_from_range, named_slots, names_all, whole

_SENTENCE = re.compile(r"(?:[^.!?]|\.{2,})+[.!? ]*")
_CLAUSE_END = re.compile(
    r" (?:;|--) |(?<!thing)(?<!all)(?<!slot)(?<!slots)(?<!time)(?<!any)(?<!where) but | (?=\( [a-z])|"
    r" (?=(?:since|because|so|(?:al)?though|while|whereas|which|where|given|if|unless)\b)|(?<=\d) - (?=[a-z])|"
    r" (?=as (?:i|it|that|they|my|slots?|\d+)\b)| and (?=(?:i|my|it|we|let'?s)\b)|"
    r"(?<!A\d) and (?=A\d)| , (?!(?:and |or )?(?:slot )?\d+(?: [,.?!]| and| or|$))"
)
_ASKS = re.compile(
    r"(?:(?:and|or|so|also|then|ok|hi|hey|A\d+|:) )*"
    r"(?:can|could|would|will|shall|should|do|does|is|are|may|might|how|what|which|when|any|want|anyone|who)\b"
)
_PROPOSES = re.compile(
    r"\b(?:propos\w+|suggest\w*|recommend|put forward|float|counter|(?:how|what) about|let'?s|let us|shall we|why not|"
    r"we (?:could|should|might|can)|let me know|lmk|tell me|please (?:confirm|check|consider|share|send)|wondering|"
    r"whether|vote|(?:maybe|perhaps) (?:we|try))\b"
)
_REFUSES = re.compile(r"\b(?:avoid|skip|rule out|(?<!why )not)\b")
_SETTLES = re.compile(r"\b(?:lock|finali[sz]e|confirmed|agreed)")
_CONDITION = re.compile(r"^(?:if|unless)\b")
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
_AGENT = re.compile(r"(?<!thanks )(?<!thanks , )(?<!hi )(?<!hey )(?<!hello )\bA(\d+)\b(?! here)")


class Clause(NamedTuple):
    text: str
    subjects: set[int]
    slots: int
    """The slots that it names, as a bit mask."""
    offers: bool
    """Whether it only proposes or asks."""
    comments_on: int = 0
    """The slots that the message has just offered, if this clause says how they stand."""


def clauses_of(lines: list[str], sender: int, num_agents: int, num_slots: int) -> Iterator[Clause]:
    everything = (1 << num_slots) - 1
    subjects, offering, in_list, offered = {sender}, False, False, 0
    for line in hide_other_numbers(lines):
        for sentence in _SENTENCE.findall(line):
            # The items of a list go on from its heading.
            in_list = in_list and bool(re.match(r" ?(?:slots? )?\d", sentence))
            if not in_list:
                subjects, offering = {sender}, False
            question, moving, within_range = "?" in sentence, False, excepts_from_range(sentence)
            for clause in _CLAUSE_END.split(sentence.strip()):
                moving |= bool(MOVE.search(clause))
                unframed = _FRAME.sub("", clause)
                subjects = _subjects(unframed, subjects, sender, num_agents)
                offering = _is_offer(clause, unframed, question, offering)
                all_named = names_all(clause, within_range, offering)
                slots = everything if all_named else named_slots(clause, num_slots, moving)
                if slots:
                    offered = slots | offered if offering else 0
                comments = not slots and not offering and _comments(unframed)
                yield Clause(clause, {sender} if offering else subjects, slots, offering, offered if comments else 0)
        in_list |= line.endswith(":")


def _subjects(clause: str, before: set[int], sender: int, num_agents: int) -> set[int]:
    if _SELF.search(clause):
        return {sender}
    # A name by itself addresses that agent.
    if re.fullmatch(r"(?:A\d+ ?)+", clause):
        return before
    return {agent for agent in map(whole, _AGENT.findall(clause)) if agent < num_agents} or before


def _is_offer(clause: str, unframed: str, question: bool, before: bool) -> bool:
    """Whether the clause surely only proposes or asks. One with no sign of its own goes on from the one before."""
    states = STATE.search(clause)
    asks = question and _ASKS.match(clause)
    if (_SELF.search(unframed) and (states or not asks)) or _REFUSES.search(clause):
        return False
    # As with a typed move, both slots are told.
    if MOVE.search(clause) and re.search(r"\b(?:from|meeting|errand|it)\b", clause):
        return False
    if _CONDITION.match(clause):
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
    if re.match(r"(?:yes|no|nope)(?: [.!]|$| can)", clause):
        return True
    if not STATE.search(clause) or re.search(r"\byour?\b|\bhope", clause):
        return False
    return bool(_REFERS_BACK.search(clause) or _SELF.search(clause))
