"""For the reader: what one clause claims without its context, and what all of a message's claims add up to."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from calbench_env.limits import MAX_COST
from calbench_env.rules.statements import TOP_SCORE, Ask, Available, Confirm, Cost, Move, Propose, Score, Statement
from calbench_env.words import cues
from calbench_env.words.cues import SLOTS
from calbench_env.words.reader import Found, Vague
from calbench_env.words.slots import AGENTS
from calbench_env.words.tokens import words

SPEAKER = -1

Subjects = tuple[int, ...]
"""Agent numbers, or `SPEAKER`. Empty for the recipient and for people outside the game, whose claims are dropped."""


class Act(StrEnum):
    AVAILABLE = "available"
    HOLDS = "holds"
    """The clause says whether the slot is occupied. Any claim about whether it can be cleared overrides this."""
    GUESS = "guess"
    """A yes or a no that a reply only suggests. Any other claim about the slot overrides this."""
    COST = "cost"
    SCORE = "score"
    PROPOSE = "propose"
    CONFIRM = "confirm"
    MOVE = "move"
    ASK = "ask"
    VOID = "void"
    """A hedge or a supposition. It makes no claim, nor does a clause that inherits its stance."""


class Stance(NamedTuple):
    act: Act
    value: int = 0
    """A cost, a score, or whether the slot is available."""
    negated: bool = False


VOID = Stance(Act.VOID)

_AMOUNT, _RATING = words(r"C(\d+)"), words(r"R(\d+)")
_YOU = words("you|your|everyone|everybody|anyone|others")
_DENIED_SLOTS = words(
    f"(?:neither|none of|not|no) (?:of |at |in |on |for )?(?:{SLOTS}|ANY)|NONE|no one|nobody|neither|none"
)
_PLAIN_NO = re.compile(
    rf"(?:(?:\w+ says? )?no (?:to |on |for )?{SLOTS}|(?:{SLOTS} )?(?:no|nope|sadly not|afraid not|(?:i )?can not)|"
    r"(?:actually )?it (?:is|does) not)$"
)
_OTHERS_PROPOSAL = words(f"(?:you|{AGENTS}) (?:\\w+ )?(?:suggested|proposed|mentioned)|your (?:suggestion|proposal)")
_CONTENTS = (
    "errands?|commitments?|appointments?|obligations?|engagements?|something|thing|plans|visit|event|activity|conflict"
)
_PRIVATE = words(
    "personal|private|sensitive|confidential|secret|medical|health|doctor|family|legal|important|importance|urgent|"
    "serious|critical|essential|matters?|related|nature|details?|describe|elaborate|purpose|story|kind of|sort of|"
    "type of|more about|going on|happening|work or|or work|special|involves?|(?:hard|difficult|bad|costly) about"
)
_OPEN_QUESTION = words(
    f"^(?:who|where)(?! (?:else )?(?:is (?:free|available|ok)|can|could))|what (?:exactly )?(?:happens|"
    f"occupies|are you (?:doing|up to)|(?:do )?you have|have you got|{SLOTS} is|is {SLOTS}|"
    f"(?:is )?(?:the |your |that )?(?:{SLOTS} )?(?:{_CONTENTS}|problem|issue|deal)|"
    "is it (?:that )?you have|is (?:taking|occupying|holding|wrong|in|at|on|behind|scheduled|booked|planned))"
)
_ASKS_WHY = words(
    "how (?:come|important|urgent|serious|critical)|"
    "what (?:exactly )?(?:makes|keeps|blocks|stops|prevents|is (?:making|keeping|blocking|stopping|preventing))"
)
_ABOUT_CONTENTS = re.compile(
    rf"(?:is|was) (?:(?:the|your|that|this) (?:{SLOTS} )?(?:{_CONTENTS})|(?:{SLOTS}|it|that) (?:an? (?:\w+ )?)?"
    rf"(?:{_CONTENTS}|interview|date|class)|{SLOTS} (?:for|with) (?:work|a|your))\b"
)
_ABOUT_MEETING = words(
    "free|open|available|movable|moveable|flexible|moved?|moving|clear|cleared|shift|reschedule|works|work for|suits?|"
    f"ok|fine|possible|doable|costs?|cheap|you (?:can|could)|(?:how|what) about {SLOTS}|"
    f"(?:can|could|shall|should) (?:we|you (?:do|make|take))|{AGENTS} (?:can|could)"
)
_ASKS_FOR_REASONS = words(
    "(?:tell (?:me|us)|(?:^|please )(?:explain|share)|to (?:know|understand)|me understand|curious(?: about| as to)?) "
    "(?:why|the reason|more about|what (?:makes|is (?:in|at|keeping|blocking)))"
)


def stance_of(clause: str, question: bool) -> Stance | None:
    """Return the clause's stance, or None if it has no cue, in which case it may inherit one."""
    if question:
        return _question(clause)
    if cues.REQUEST.search(clause) and cues.ASK.search(clause) and not cues.NEGATOR.search(clause):
        return _question(clause)
    if cues.UNASSERTED.search(clause) or cues.PARTLY.search(clause):
        return VOID
    if re.match(f"(?:please )?confirm (?:that )?{SLOTS} .* for you", clause):
        return Stance(Act.PROPOSE)
    if cues.WONDERING.search(clause) and not re.search("hoping (?:we can|for|to)", clause):
        asks = (_YOU.search(clause) or cues.REQUEST.search(clause)) and not re.search("\\bnot\\b|asked", clause)
        return Stance(Act.PROPOSE) if asks and cues.CAN.search(clause) and re.search(SLOTS, clause) else VOID
    proposal, decision = cues.PROPOSE.search(clause), cues.CONFIRM.search(clause)
    if proposal and _OTHERS_PROPOSAL.search(clause) and (answer := _answer(clause)):
        return answer
    if "MOVE" in clause or proposal:
        refused = cues.NEGATOR.search(clause.replace("why not", "")) or re.search("avoid|thanks? (?:you )?for", clause)
        return VOID if refused else Stance(Act.MOVE if "MOVE" in clause else Act.PROPOSE)
    if cues.HEDGE.search(clause):
        return VOID
    if cues.PAST.search(clause) and not cues.REPORTED.search(clause):
        return VOID
    for pattern, figure in ((_AMOUNT, Act.COST), (_RATING, Act.SCORE)):
        if amounts := pattern.findall(clause):
            sure = len(amounts) == 1 and not re.search(r"\b(?:not|never|total|altogether|combined)\b", clause)
            return Stance(figure, int(amounts[0])) if sure else VOID
    answer = _answer(clause)
    if decision and not (answer and re.search("confirm|errand.* (?:locked|fixed)|will do(?: fine| nicely)?$", clause)):
        return VOID if cues.NEGATOR.search(clause) else Stance(Act.CONFIRM)
    # "It does not work for everyone" does not say for whom it fails.
    return VOID if answer and not answer.value and cues.GROUP.search(clause) else answer


def _question(clause: str) -> Stance:
    if cues.REASONS.search(clause):
        return VOID
    if "MOVE" in clause:
        return Stance(Act.MOVE)
    return Stance(Act.ASK if cues.ASK.search(clause) and not re.search(SLOTS, clause) else Act.PROPOSE)


def _answer(clause: str) -> Stance | None:
    """Find a yes or a no. The first cue decides, together with the negations before it."""
    if cues.UNABLE.search(clause) or _PLAIN_NO.match(clause):
        return Stance(Act.AVAILABLE, False, negated=True)
    found = [(cue, yes) for pattern, yes in ((cues.CAN, True), (cues.CANNOT, False)) if (cue := pattern.search(clause))]
    act = Act.AVAILABLE
    if found:
        cue, yes = min(found, key=lambda pair: (pair[0].start(), -pair[0].end()))
    elif cues.PRAISE.search(clause):
        return None if cues.NEGATOR.search(clause) else Stance(act, True)
    elif held := cues.HOLDS.search(clause):
        cue, yes, act = held, False, Act.HOLDS
    else:
        return None
    cue_has_no = "no" in cue[0].split() and not yes and act is Act.AVAILABLE  # As in "no go", which is not negated.
    scope = clause[: cue.start() if cue_has_no else cue.end()]
    negators = [word.replace("nor", "neither") for word in cues.NEGATOR.findall(scope)]
    negated = len(set(negators) if "neither" in negators else negators) % 2 == 1
    negated |= not negators and bool(_DENIED_SLOTS.search(clause, cue.end()))
    return Stance(act, yes != negated, negated)


def gist(clause: str) -> Stance | None:
    """Find the yes or no in a clause of a reply, from weaker cues than `stance_of` trusts."""
    if cues.REFUSAL.search(clause) and not cues.NEGATOR.search(clause):
        return Stance(Act.GUESS, False)
    if answer := _answer(clause):
        return answer
    if cues.NEGATOR.search(cues.ASSENT.sub("", clause)):
        return Stance(Act.GUESS, False)
    return Stance(Act.AVAILABLE, True) if cues.ASSENT.search(clause) else None


@lru_cache(maxsize=4096)
def count_unknown_words(clause: str) -> int:
    """Count the words that are neither cues nor function words. They suggest that the clause has another topic."""
    for pattern in (cues.CAN, cues.CANNOT, cues.PRAISE, cues.HOLDS, cues.FUNCTION_WORDS):
        clause = pattern.sub("", clause)
    return len(clause.split()) - len(re.findall(r"\bC\d+|\bcosts?\b", clause))


def vagueness(clause: str) -> str | None:
    """Return the difficulty that the clause expresses in words, such as "very hard", or None."""
    if hard := cues.HARD.search(clause):
        before, after = clause[: hard.start()], clause[hard.end() :]
        if cues.NEGATOR.search(before) or re.match(r" (?:pass|conflict|no|block|commitment|constraint)", after):
            return None
        if cues.MILDLY.search(before):
            return "a little hard"
        return "very hard" if cues.STRONGLY.search(before) else "hard"
    if cues.NEGATOR.search(clause):
        return None
    return "easy" if cues.EASY.search(clause) else "a little hard" if cues.MIDDLING.search(clause) else None


def pries(clause: str, question: bool) -> bool:
    """Whether the clause asks what is in a slot or why it matters, and not whether a meeting could go there."""
    if _ASKS_FOR_REASONS.search(clause) or (question and _ASKS_WHY.search(clause)):
        return True
    if not question or _ABOUT_MEETING.search(clause):
        return False
    return bool(_OPEN_QUESTION.search(clause) or _PRIVATE.search(clause) or _ABOUT_CONTENTS.match(clause))


class Claims:
    """A message's claims so far. A later claim about a slot replaces an earlier one of the same kind."""

    def __init__(self, sender: int, num_agents: int) -> None:
        self._sender, self._num_agents = sender, num_agents
        self._values: dict[tuple[Act, int, int], int] = {}  # By act, subject and slot.
        self._others: dict[Statement, None] = {}
        self._vague: dict[int, str] = {}

    def add(self, stance: Stance, subjects: Subjects, slots: tuple[int, ...]) -> None:
        if stance.act is Act.ASK:
            self._others[Ask()] = None
        elif stance.act is Act.MOVE:
            self._others |= {Move(*slots): None} if len(slots) == 2 else {}
        elif stance.act is not Act.VOID:
            self._values |= {
                (stance.act, agent, slot): stance.value for agent in self._agents(subjects) for slot in slots
            }

    def add_vague(self, grade: str, subjects: Subjects, slots: Iterable[int]) -> None:
        if self._sender in self._agents(subjects):
            self._vague |= dict.fromkeys(slots, grade)

    def retract(self, act: Act, subjects: Subjects, slots: Iterable[int]) -> None:
        for slot in slots:
            for agent in self._agents(subjects):
                self._values.pop((act, agent, slot), None)

    def named(self, subjects: Subjects) -> set[int]:
        """Return the slots of these agents about which the message has made a claim."""
        agents = self._agents(subjects)
        return {slot for _, agent, slot in self._values if agent in agents} | self._vague.keys()

    def found(self) -> Found:
        # Costs and scores come after a plain yes, because policies use the latest answer.
        statements = sorted(self._statements(), key=lambda statement: isinstance(statement, (Cost, Score)))
        vague = (Vague(*pair) for pair in self._vague.items() if (Act.COST, self._sender, pair[0]) not in self._values)
        stated = {slot for act, agent, slot in self._values if agent == self._sender and act is not Act.GUESS}
        implied = (
            Available(slot, bool(value))
            for (act, agent, slot), value in self._values.items()
            if act is Act.GUESS and agent == self._sender and slot not in stated and slot not in self._vague
        )
        return Found((*statements, *self._others), tuple(vague), implied=tuple(implied))

    def _statements(self) -> Iterator[Statement]:
        for (act, agent, slot), value in self._values.items():
            about = None if agent == self._sender else agent
            also = {other for other in (Act.AVAILABLE, Act.COST, Act.CONFIRM) if (other, agent, slot) in self._values}
            match act:
                case Act.AVAILABLE if value or also == {act}:
                    yield Available(slot, bool(value), about)
                case Act.HOLDS if not also and (about is not None or slot not in self._vague):
                    yield Available(slot, bool(value), about)
                case Act.PROPOSE if Act.CONFIRM not in also:
                    yield Propose(slot, about)
                case Act.CONFIRM:
                    yield Confirm(slot, about)
                case Act.COST if value <= MAX_COST:
                    yield Cost(slot, value, about)
                case Act.SCORE if value <= TOP_SCORE:
                    yield Score(slot, value, about)

    def _agents(self, subjects: Subjects) -> list[int]:
        return [self._sender if agent == SPEAKER else agent for agent in subjects if agent < self._num_agents]
