"""Classifies one clause, without context: an answer, a cost, a proposal and so on."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from calbench_env.text_reader import cues
from calbench_env.text_reader.cues import AGENTS, SLOTS, words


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
