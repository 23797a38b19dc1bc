"""Reads one message. A clause may inherit its slots, subject or stance from a neighbour, a heading or the offer."""

import re
from itertools import zip_longest
from typing import NamedTuple

from calbench_env.words import cues
from calbench_env.words.claims import SPEAKER, VOID, Act, Claims, Stance, Subjects, count_unknown_words, gist
from calbench_env.words.clauses import Clause, clauses_of, gist_of_opening, is_prying
from calbench_env.words.cues import SLOTS
from calbench_env.words.reader import Found, Topic
from calbench_env.words.replies import with_slots_named
from calbench_env.words.rewrites import plain_sentences
from calbench_env.words.slots import AGENTS
from calbench_env.words.tokens import words

_ANSWERS = (Act.AVAILABLE, Act.HOLDS, Act.GUESS)
_AUXILIARY = "is|are|am|does|do|can|could|will|would"
_ELLIPTICAL = re.compile(
    f"(?:(?:{SLOTS}|ALL|ANY|REST|{AGENTS}|{_AUXILIARY}|M|i|me|it|not|nor|neither|also|too|as|well|at|in|on|for|same|"
    "goes|the|either|or|then|ditto|likewise|plus|just|only|both|even|definitely|really|still|namely|please|followed|"
    "by|specifically|about|to|with|now|slots?|of|all|inclusive|including|like|such|true|one of them|again|so|never|my|"
    "they|those|these)(?: |$))+"
)
_LIKEWISE = words("same|too|also|ditto|likewise|neither|nor|either|as well|not|so")
_CONTRASTS = re.compile(
    rf"\b(?:{_AUXILIARY})(?: not)?(?: though| for \w+)?$|\b(?:i|{AGENTS}) (?:{_AUXILIARY})\b|\bnot\b|never"
)
_REFERS_BACK = words(
    "it|then|there(?! is| are)|both|them|those|these|they|either|neither|the (?:errand|slot)|an errand|"
    f"(?:that|this)(?= (?:i|one|slot|time|errand|{_AUXILIARY}|works?|suits|sounds|looks|seems|costs|should|for|too)|$)"
)
_PLURAL = words(
    "(?:those|these)(?! costs| days| are my)|they(?= (?:would |all |both |each )?(?:cost|work))|each(?= costs)|"
    "(?:both|either|neither)(?= (?:are|is|works?|costs?|would|suits?|sounds?|looks?)\\b)"
)
_ALSO = words("too|also|as well")
_NO_SUBJECT = words("is|are|works?|does|would|will|has|looks|seems")
_NAMES_THEM = words("namely|specifically|(?:they |it |those |these )?are")
_EACH = words("each|both|either|any|those|these|them|they|apiece")
_ASSENT = re.compile(
    "(?:yes|yep|yeah|agreed|deal|confirmed|no|nope|(?:sounds|looks) \\w+|(?:works|fine|good|ok) (?:for|by|with) me|"
    "(?:does not work|no good|not possible|not available)(?: for me)?|no can do|i can(?: not)?|i am(?: not)?)"
    "(?: too| as well| to me)?"
)
_ABOUT_ELSE = words(
    "X|other|else|elsewhere|otherwise|later|earlier|another(?! meeting| errand| commitment)|most|some|much|many|few|"
    "privately?|ALL|ANY|REST"
)
_REFERS_TO_ONE = words("it|that|then|there")
_NOT_THAT = words(f"(?:is|do|lets|just|please|rather) not (?:(?:pick|choose|use|book|do|go with|at|in) )?{SLOTS}")
_ONLY = words("(?<!not )only(?! just| if)|just not")
_OTHER_SPEAKER = re.compile(rf"(?:{AGENTS}|they|he|she) |(?:.* )?you (?:\w+ )?(?:\w+ed|said|prefer|want|like)\b")


class _Recorded(NamedTuple):
    stance: Stance
    subjects: Subjects
    slots: tuple[int, ...]
    sentence: int
    vague: str | None = None


def read_message(text: str, sender: int, num_agents: int, num_slots: int, topic: Topic) -> Found:
    sentences = list(with_slots_named(plain_sentences(text), topic, num_slots))
    claims = Claims(sender, num_agents)
    clauses = clauses_of(sentences, num_slots)
    discourse = _Discourse(claims, num_slots, topic)
    for clause, following in zip_longest(clauses, clauses[1:]):
        discourse.take(clause, following)
    discourse.finish()

    mentioned = [slot for clause in clauses for slot in clause.slots or ()]
    pries = any(map(is_prying, sentences))
    named = claims.named((SPEAKER,)).union(mentioned)
    if topic.offered and not pries and named.isdisjoint(topic.slots):
        stance, vague = gist_of_opening(sentences)
        # A bare yes does not say which of several slots it means, and before other slots it may be a mere courtesy.
        is_clear = len(topic.slots) == 1 or any(cues.EVERY.search(sentence.words) for sentence in sentences)
        adds = any(_ALSO.search(sentence.words) for sentence in sentences)
        if stance and (not stance.value or (is_clear and (adds or not named))):
            claims.add(stance, (SPEAKER,), topic.slots)
        if vague:
            claims.add_vague(vague, (SPEAKER,), topic.slots)
        if (stance or vague) and not named:
            mentioned += topic.slots
    claimed = claims.named((SPEAKER,))
    mentioned += [slot for slot in topic.slots if slot in claimed]
    return claims.found()._replace(mentioned=tuple(dict.fromkeys(mentioned)), pries=pries)


class _Discourse:
    """Tracks context across a message's clauses. Until the message names some slots, "it" means the topic's."""

    def __init__(self, claims: Claims, num_slots: int, topic: Topic) -> None:
        self._replying = topic.asked
        self._claims, self._all = claims, tuple(range(num_slots))
        self._offer = topic.listed if topic.asked and topic.listed else self._all
        self._focus: tuple[int, ...] = topic.slots if len(topic.slots) == 1 else ()
        self._only: Stance | None = None  # What "only 3 works" suggests of the other slots.
        self._focus_sentence: int | None = None
        self._head: tuple[int, ...] | None = None  # The sentence's first slots, to which a bare "is free" refers.
        self._subjects: Subjects = (SPEAKER,)
        self._sentence = -1
        self._last: _Recorded | None = None
        self._heading: _Recorded | None = None
        self._awaited = False  # Whether the last clause only named slots, for this clause to describe.
        self._excepted: tuple[int, ...] = ()  # Slots named by an "apart from" that precedes its general claim.

    def take(self, clause: Clause, following: Clause | None) -> None:
        awaited, self._awaited = self._awaited, False
        self._follow_subject(clause)
        slots = self._slots(clause, awaited)
        if slots is None:
            self._take_slotless(clause, following, awaited)
            return
        if self._head is None and clause.after != "aside":
            self._head = slots
        if not re.fullmatch(f"not {SLOTS}", clause.text):
            self._focus, self._focus_sentence = slots, clause.sentence
        if clause.after == "aside":
            return
        if clause.after == "excepts" and (clause.stance is None or self._last_in_sentence(clause)):
            self._except(clause, slots)
        elif self._replying and _rules_out(clause):
            self._claims.retract(Act.AVAILABLE, self._subjects, slots)
            self._record(clause, Stance(Act.GUESS, False), slots)
        elif clause.stance or clause.vague:
            self._record(clause, clause.stance or VOID, slots)
            if self._excepted and set(slots) >= set(self._excepted):
                self._except(clause, self._excepted)
        else:
            continued = following and following.sentence == clause.sentence and _describes_previous(following)
            if self._replying and following and following.text.startswith("if "):  # As in "slot 3, if I must".
                continued = False
            if (continued and clause.opens) or not self._inherit(clause, slots):
                self._awaited = bool(continued)
                self._take_fragment(clause, following, slots)

    def finish(self) -> None:
        named = self._claims.named((SPEAKER,))
        if self._only and self._replying and named != set(self._offer):
            self._claims.add(self._only, (SPEAKER,), self._rest((SPEAKER,)) if named else self._offer)

    def _rest(self, subjects: Subjects) -> tuple[int, ...]:
        """Return the slots not yet named: those of the offer, unless the message has covered or left it."""
        named = self._claims.named(subjects)
        scope = self._offer if named < set(self._offer) else self._all
        return tuple(slot for slot in scope if slot not in named) if named else ()

    def _take_fragment(self, clause: Clause, following: Clause | None, slots: tuple[int, ...]) -> None:
        """Handle slots that have no cue: "not slot 3", "anything but slot 3", or just "slot 3" in a reply."""
        goes_on = following is not None and following.sentence == clause.sentence
        if clause.text == "ANY" and following and following.after == "excepts" and following.stance is None:
            self._record(clause, Stance(Act.AVAILABLE, True), slots)
        elif re.fullmatch(f"not {SLOTS}", clause.text) and self._head is slots and not goes_on:
            self._record(clause, Stance(Act.AVAILABLE, False, negated=True), slots)
        elif self._replying and not self._awaited and (clause.slots or following):
            last = self._last_in_sentence(clause)
            answer = last.stance if last and not last.slots and last.stance.act in _ANSWERS else None
            stance = gist(clause.text) or answer
            if stance or count_unknown_words(clause.text) <= 3:
                self._record(clause, Stance(Act.GUESS, stance.value if stance else True), slots)

    def _follow_subject(self, clause: Clause) -> None:
        if clause.sentence != self._sentence:
            self._sentence, self._excepted, self._head = clause.sentence, (), None
            if not (clause.listed or _ELLIPTICAL.fullmatch(clause.text)):
                self._heading = None
            if clause.slots is not None or not self._subjects or not _REFERS_BACK.search(clause.text):
                self._subjects = self._heading.subjects if self._heading else (SPEAKER,)
        elif not self._subjects and not (self._last and self._last.slots and self._last.stance.act in _ANSWERS):
            self._subjects = (SPEAKER,)  # The subject "you" carries over only between consecutive answers.
        if clause.subjects is not None:
            self._subjects = clause.subjects

    def _slots(self, clause: Clause, awaited: bool) -> tuple[int, ...] | None:
        if clause.slots is not None or awaited or (clause.stance and clause.stance.act not in (*_ANSWERS, Act.COST)):
            return clause.slots
        if count_unknown_words(clause.text) > (2 * self._replying if clause.stance else 0) + bool(clause.vague):
            return None
        if "REST" in clause.text:
            return self._rest(self._subjects)
        if not re.search("ALL|ANY|NONE", clause.text):
            return None
        # "Nothing stops me" and "apart from the second, I am free" speak only of the offer.
        nothing_stops = "NONE" in clause.text and clause.stance and clause.stance.value
        return self._offer if nothing_stops or set() < set(self._excepted) < set(self._offer) else self._all

    def _take_slotless(self, clause: Clause, following: Clause | None, awaited: bool) -> None:
        stance, last = clause.stance, self._last_in_sentence(clause)
        only_a_subject = clause.subjects and not (stance or clause.opens)  # As in "but not for me".
        if awaited:
            self._record(clause, stance or VOID, self._focus)
        elif only_a_subject and self._last and self._inherit(clause, self._last.slots):
            return
        elif stance and stance.act is Act.ASK:
            self._record(clause, stance, ())
        elif following and _is_heading(clause, following):
            earlier = self._heading if _ELLIPTICAL.fullmatch(clause.text) else last if last and not last.slots else None
            inherited = earlier.stance if earlier else VOID
            subjects = self._subjects if stance or self._subjects else (SPEAKER,)
            self._heading = self._last = _Recorded(stance or inherited, subjects, (), clause.sentence, clause.vague)
        elif self._head and (stance or clause.vague) and _NO_SUBJECT.match(clause.text) and not clause.asks:
            self._record(clause, stance or VOID, self._head)
        elif self._replying and stance and stance.act is Act.AVAILABLE and self._is_about_rest(clause):
            self._only = Stance(Act.GUESS, stance.value)
            self._claims.add(Stance(Act.GUESS, not stance.value), self._subjects, self._excepted)
            self._last = _Recorded(stance, self._subjects, (), clause.sentence)
        elif stance or clause.vague:
            slots = self._focus if self._refers_back(clause) else ()
            if not slots and not stance and last and count_unknown_words(clause.text) <= 2:
                slots = last.slots  # As in "possible, but very costly".
            self._record(clause, stance or VOID, slots)

    def _is_about_rest(self, clause: Clause) -> bool:
        """Whether it is like the end of "apart from 3, those are fine", or of "skip 3 and I am happy"."""
        last = self._last_in_sentence(clause)
        skips = last and last.stance == Stance(Act.GUESS, False) and clause.stance and clause.stance.value
        return bool(self._excepted or skips or "otherwise" in clause.text) and not _REFERS_TO_ONE.search(clause.text)

    def _refers_back(self, clause: Clause) -> bool:
        own, stance, last = self._focus_sentence is not None, clause.stance or VOID, self._last
        # A plural pronoun may mean slots that were named some sentences back.
        is_plural = len(self._focus) > 1 and _PLURAL.search(clause.text) and not _ABOUT_ELSE.search(clause.text)
        if is_plural and (stance.act is Act.COST or not count_unknown_words(clause.text)):
            return True
        if _ABOUT_ELSE.search(clause.text) or clause.sentence - (self._focus_sentence or 0) > 1:
            return False
        if _ASSENT.fullmatch(clause.text) or (not self._replying and clause.text in ("booked", "settled", "locked in")):
            if own and last and last.stance.act is Act.PROPOSE and last.sentence != clause.sentence:
                self._claims.retract(Act.PROPOSE, (SPEAKER,), self._focus)  # As in "Slot 4? No."
                return True
            # "No, how about 5?" answers the other's slot; "no, sorry" after a slot of its own adds nothing.
            return not own or bool(last and last.slots and last.stance is VOID)
        if len(self._focus) > 1 and stance.act in (Act.COST, Act.PROPOSE, Act.CONFIRM):
            return bool(_EACH.search(clause.text))
        if stance.act in _ANSWERS and count_unknown_words(clause.text) > (len(self._focus) == 1):
            return False
        return bool(_REFERS_BACK.search(clause.text)) or (own and stance.act is Act.COST)

    def _inherit(self, clause: Clause, slots: tuple[int, ...]) -> bool:
        """Give a clause with no cue, such as "but not 5", the previous stance. Return whether that was possible."""
        names = _NAMES_THEM.match(clause.text)
        earlier = self._last if names or _LIKEWISE.search(clause.text) else self._heading
        said = self._last_in_sentence(clause) or earlier
        if said is None or not _ELLIPTICAL.fullmatch(clause.text) or not (said.slots or names or said is self._heading):
            return False
        stance, denied = said.stance, bool(re.search(r"\b(?:not|never)\b", clause.text))
        if stance.act in _ANSWERS and _CONTRASTS.search(clause.text):
            stance = Stance(stance.act, (bool(stance.value) != stance.negated) != denied, denied)
        elif denied:
            stance = VOID
        self._record(clause if denied or said.slots else clause._replace(vague=said.vague), stance, slots)
        return True

    def _except(self, clause: Clause, slots: tuple[int, ...]) -> None:
        rule = self._last_in_sentence(clause)
        if rule is None or not rule.slots:
            self._excepted = slots
            if self._replying:  # As in "all good, apart from 3". A general claim that follows overrides this.
                others_suit = not (rule and rule.stance.act in _ANSWERS) or bool(rule.stance.value)
                self._claims.add(Stance(Act.GUESS, not others_suit), self._subjects, slots)
                self._only = Stance(Act.GUESS, others_suit)
        elif rule.stance.act in _ANSWERS:
            opposite = Stance(rule.stance.act, not rule.stance.value, not rule.stance.negated)
            self._record(clause, clause.stance or opposite if clause.after == "excepts" else opposite, slots)
        else:
            self._claims.retract(rule.stance.act, self._subjects, slots)
            self._last = rule._replace(stance=VOID)

    def _record(self, clause: Clause, stance: Stance, slots: tuple[int, ...]) -> None:
        self._last = _Recorded(stance, self._subjects, slots, clause.sentence)
        if stance.act in _ANSWERS and clause.slots and self._subjects == (SPEAKER,) and _ONLY.search(clause.text):
            self._only = Stance(Act.GUESS, not stance.value)
        reported = _OTHER_SPEAKER.match(clause.text) or cues.REPORTED.search(clause.text)
        own = stance.act in (Act.PROPOSE, Act.CONFIRM) and (clause.asks or not reported)
        self._claims.add(stance, (SPEAKER,) if own else self._subjects, slots)
        if clause.vague:
            self._claims.add_vague(clause.vague, self._subjects, slots)
        if stance.act is Act.MOVE:
            self._focus = ()

    def _last_in_sentence(self, clause: Clause) -> _Recorded | None:
        return self._last if self._last and self._last.sentence == clause.sentence else None


def _rules_out(clause: Clause) -> bool:
    """Whether a clause of a reply is like "skip 3", "as long as it is not 3" or "please do not pick 3"."""
    if clause.asks or clause.vague or (clause.stance and clause.stance.act is Act.COST):
        return False
    if cues.REFUSAL.search(clause.text) and not cues.NEGATOR.search(clause.text):
        return clause.stance != Stance(Act.AVAILABLE, False) and not cues.HEDGE.search(clause.text)
    return bool(_NOT_THAT.search(clause.text)) and clause.stance in (None, VOID)


def _describes_previous(clause: Clause) -> bool:
    return clause.slots is None and not clause.opens and bool(clause.stance or clause.vague)


def _is_heading(clause: Clause, following: Clause) -> bool:
    if following.sentence != clause.sentence and following.listed and not clause.listed:
        return True
    return (clause.opens or clause.listed) and (following.slots is not None or following.subjects is not None)
