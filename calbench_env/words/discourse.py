"""Reads one message. A clause may inherit its slots, subject or stance from a neighbour, a heading or the offer."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise, product

from calbench_env.errors import MAX_COST
from calbench_env.rules.statements import TOP_SCORE, Ask, Available, Confirm, Cost, Move, Propose, Score, Statement
from calbench_env.words import stances as cues
from calbench_env.words.clauses import INVERTED, Clause, clauses_of
from calbench_env.words.reader import Found, Topic
from calbench_env.words.rewrites import plain_sentences
from calbench_env.words.stances import AGENTS, NO_CUE, SLOTS, VOID, Act, Stance, count_unknown_words, gist
from calbench_env.words.tokens import lines_of, words

_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
_RUN_LENGTH = re.compile(r"(?:^|\bthen )(?:two|three|four|five|six) (?=(?:free|busy)\b)", re.IGNORECASE)  # No slot.
_FOREIGN = re.compile(r" [^\x00-\x7f]+(?!\S)|^[^\x00-\x7f]+(?: |$)")  # Emoji and other scripts.
_SUPPOSES = words(r"if (?:i|it|that|S\d+) (?:were|was|had|could|moved)|wish|suppose|supposing|imagine|hypothetically")
_ACKNOWLEDGES = words("understood|noted|got it|i see|i understand|fair enough")
_EVERY = words(r"all(?! right)|any|every\w*|the lot|across the board|which|same|ALL|ANY")
_REGRET = words("sorry|afraid|unfortunately|sadly|alas|regret|regrettably|apologies|shame|pity")
_AUXILIARY = "is|are|am|does|do|can|could|will|would"
_ELLIPTICAL = re.compile(
    f"(?:(?:{SLOTS}|ALL|ANY|REST|{AGENTS}|{_AUXILIARY}|M|i|me|it|not|nor|neither|also|too|as|well|at|in|on|for|same|"
    "goes|the|either|or|then|ditto|likewise|plus|just|only|both|even|definitely|really|still|namely|please|followed|"
    "by|specifically|about|to|with|now|slots?|of|all|inclusive|including|like|such|true|one of them|again|so|never|my|"
    "they|those|these)(?: |$))+"
)
_LIKEWISE = words("same|too|also|ditto|likewise|neither|nor|either|as well|not|so")
_ENDS_IN_VERB = rf"\b(?:{_AUXILIARY})(?: not)?(?: though| for \w+)?$"
_CONTRASTS = re.compile(rf"{_ENDS_IN_VERB}|\b(?:i|{AGENTS}) (?:{_AUXILIARY})\b|\bnot\b|never")
_PRONOUNS = "it|then|there(?! is| are)|both|them|those|these|they|either|neither"
_AFTER_THAT = f"i|one|slot|time|errand|{_AUXILIARY}|works?|suits|sounds|looks|seems|costs|should|for|too"
_REFERS_BACK = words(f"{_PRONOUNS}|the (?:errand|slot)|an errand|(?:that|this)(?= (?:{_AFTER_THAT})|$)")
_BOTH_ARE = r"(?:both|either|neither)(?= (?:are|is|works?|costs?|would|suits?|sounds?|looks?)\b)"
_THEY_COST = "they(?= (?:would |all |both |each )?(?:cost|work))"
_PLURAL = words(f"(?:those|these)(?! costs| days| are my)|{_THEY_COST}|each(?= costs)|{_BOTH_ARE}")
_THOSE = words("(?:one|any|either) of (?:those|these|them)")
_NO_SUBJECT = words("is|are|works?|does|would|will|has|looks|seems")
_NAMES_THEM = words("namely|specifically|(?:they |it |those |these )?are")
_EACH = words("each|both|either|any|those|these|them|they|apiece")
_VERDICT = r"yes|yep|yeah|agreed|deal|confirmed|no|nope|(?:sounds|looks) \w+|(?:works|fine|good|ok) (?:for|by|with) me"
_NO_GOOD = "(?:does not work|no good|not possible|not available)(?: for me)?|no can do"
_ASSENT = re.compile(f"(?:{_VERDICT}|{_NO_GOOD}|i can(?: not)?|i am(?: not)?)(?: too| as well| to me)?")
_OTHER_TIME = "other|else|elsewhere|otherwise|later|earlier|another(?! meeting| errand| commitment)"
_ABOUT_ELSE = words(rf"X\d*|{_OTHER_TIME}|most|some|much|many|few|privately?|ALL|ANY|REST")
_NOT_THAT = words(f"(?:is|do|lets|just|please|rather) not (?:(?:pick|choose|use|book|do|go with|at|in) )?{SLOTS}")
_ONLY = words("(?<!not )only(?! just| if)|just not")
_OTHER_SPEAKER = re.compile(rf"(?:{AGENTS}|they|he|she) |(?:.* )?you (?:\w+ )?(?:\w+ed|said|prefer|want|like)\b")
_LOOKS_BACK = words("still|same|before|earlier|previous|usual|last|those|these|they|them")
_NO_CHANGE = r"(?:my \w+ (?:is|has) )?(?:unchanged|no changes?|(?:nothing has|not) changed)(?: here| since [a-z ]+?)?"
_AS_BEFORE = "(?:as|like) (?:before|last time|i said(?: before)?)"
_DESCRIBES = r"i am|my calendar|free|all|every\w*|(?:slots? )?\d+"
# Before a description of the calendar, this is an aside, and what follows amends no earlier list.
_ASIDE = re.compile(rf"^(?:{_NO_CHANGE}|{_AS_BEFORE}) (?:[,.:;]|--?|and) (?=(?:{_DESCRIBES})\b)")
_TAKES_BACK = re.compile("(?:actually )?(?:scratch|forget|ignore) that")
_WITHDRAWS = re.compile(f"(?:lets |please |(?:i|we) (?:will|can) )?(?:forget|scratch|drop|skip)(?: about)? {SLOTS}")
_STATED: tuple[Act, ...] = ("available", "holds", "cost", "score", "propose", "confirm")
_NOTHING = Clause("")


def read_message(text: str, sender: int, num_agents: int, num_slots: int, topic: Topic) -> Found:
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), _RUN_LENGTH.sub("some ", text))
    lines = [_ASIDE.sub("", _FOREIGN.sub("", line)) for line in lines_of(text)]
    clauses = list(clauses_of(plain_sentences(lines, topic, num_slots), sender, num_agents, num_slots))
    sentences = [list(group) for _, group in groupby(clauses, lambda clause: clause.sentence)]
    reading = _Reading(sender, num_slots, topic, " . ".join(lines))
    reading.read([clause for each in sentences for clause in _with_stances(each)])

    mentioned = [slot for clause in clauses for slot in clause.slots or ()]
    about_slots = {clause.sentence for clause in clauses if re.search(r"\d|slots", clause.text)}
    pries = any(each.sentence in about_slots and cues.pries(each.text, each.in_question) for each in clauses)
    named = reading.named([sender]).union(mentioned)
    if topic.offered and not pries and named.isdisjoint(topic.slots):
        stance, vague = _opening(clauses)
        # A bare yes does not say which of several slots it means, and before other slots it may be a mere courtesy.
        is_clear = len(topic.slots) == 1 or any(_EVERY.search(clause.text) for clause in clauses)
        adds = not named or any(re.search(r"\b(?:too|also|as well)\b", clause.text) for clause in clauses)
        reading.add(stance if not stance.value or (is_clear and adds) else VOID, (sender,), topic.slots, vague)
        mentioned += topic.slots if (stance or vague) and not named else ()
    claimed = reading.named([sender])
    mentioned += [slot for slot in topic.slots if slot in claimed]
    return reading.found()._replace(mentioned=tuple(dict.fromkeys(mentioned)), pries=pries)


def _with_stances(sentence: list[Clause]) -> Iterator[Clause]:
    """Give each clause its stance, as the rest of its sentence qualifies it, and drop those that say nothing."""
    text = " ".join(clause.text for clause in sentence)
    decision: Act = "propose" if re.search(r"\b(?:if|unless)\b", text) else "confirm"
    decision = "void" if re.search(r"\b(?:once|as soon as)\b", text) else decision
    stretches = list(accumulate(clause.after == "turns" for clause in sentence))  # A supposition ends at a "but".
    supposed = {stretch for stretch, clause in zip(stretches, sentence, strict=True) if _SUPPOSES.search(clause.text)}
    after_slots = False
    for stretch, clause in zip(stretches, sentence, strict=True):
        stance = cues.stance_of(clause.text, clause.asks)
        if stance.act == "ask" and after_slots and not INVERTED.match(clause.text):
            stance = NO_CUE  # As in "3 or 5, whichever works?", which offers those slots.
        elif stance.act != "ask" and cues.pries(clause.text, clause.asks):
            stance = VOID
        if (stretch in supposed and not clause.asks) or clause.after == "aside":
            stance = VOID
        stance = Stance(decision) if stance.act == "confirm" else stance
        vague = None if clause.asks or stance == VOID else cues.vagueness(clause.text)
        # "Understood, slot 6 is out" refers to the recipient's calendar.
        echoes = _ACKNOWLEDGES.match(text) and (vague or (stance.act == "available" and not stance.value))
        subjects = () if echoes and clause.subjects is None else clause.subjects
        heads = clause is sentence[-1] and (clause.opens or not clause.listed)
        if stance or vague or heads or subjects is not None or re.search(r"S\d|ALL|ANY|NONE|REST", clause.text):
            yield clause._replace(stance=stance, vague=vague, subjects=subjects)
        after_slots |= clause.slots is not None


def _opening(clauses: Sequence[Clause]) -> tuple[Stance, str | None]:
    """Return the yes or no, and the vague cost, that a reply gives before it names a slot or asks anything.

    What follows a "but" overrides what came before. Otherwise a no outweighs a yes, and a yes an apology.
    """
    stances: list[Stance] = []
    vague, sorry = None, False
    for clause in clauses:
        if cues.STALLING.search(clause.text) or cues.HEDGE.search(clause.text.removesuffix("rather not")):
            return NO_CUE, None
        if re.search(r"[\dXM]", clause.text) or (clause.asks and not cues.REFUSAL.search(clause.text)):
            break
        if not cues.WONDERING.match(clause.text) or "if only" in clause.text:
            grade = cues.vagueness(clause.text)
            vague, sorry = grade or vague, sorry or bool(_REGRET.search(clause.text))
            if not (grade or cues.EARLIER.search(clause.text)) and (stance := gist(clause.text)):
                stances = [stance] if clause.after == "turns" else [*stances, stance]
    firm = [stance for stance in stances if stance.act != "holds"] or stances
    apology = Stance("guess", False) if sorry and not vague else NO_CUE
    return min(firm, key=lambda stance: (stance.value, stance.act == "guess"), default=apology), vague


class _Reading:
    """A message's claims so far, and what its next clause may refer to. A later claim replaces one of the same kind."""

    def __init__(self, sender: int, num_slots: int, topic: Topic, text: str) -> None:
        self._sender, self._replying, self._all = sender, topic.asked, tuple(range(num_slots))
        self._offer = topic.listed if topic.asked and topic.listed else self._all
        self._own_offer, self._numbered = topic.own, set(map(int, re.findall(r"\d+", text)))
        self._amends, self._looks_back = bool(cues.EARLIER.search(text)), bool(_LOOKS_BACK.search(text))
        self._accepted: set[int] = set()  # The slots to which the latest yes was said by name.
        self._claims: dict[tuple[Act, int, int], int] = {}  # By act, subject and slot.
        self._others: dict[Statement, None] = {}
        self._vague: dict[int, str] = {}
        self._only = NO_CUE  # What "only 3 works" suggests of the other slots.
        self._focus: tuple[int, ...] = topic.slots if len(topic.slots) == 1 else ()  # The slots that "it" means.
        self._several = self._own_offer  # All the slots of the latest sentence that named any.
        self._focus_sentence: int | None = None  # None until the message has named slots of its own.
        self._sentence = -1
        self._subjects: tuple[int, ...] = (sender,)
        self._has_subject = False  # Whether the sentence has said whose slots it speaks of.
        self._last = self._heading = _NOTHING
        self._head: tuple[int, ...] | None = None  # The sentence's first slots, to which a bare "is free" refers.
        self._excepted: tuple[int, ...] = ()  # Slots named by an "apart from" that precedes its general claim.
        self._awaited = False  # Whether the last clause only named slots, for this clause to describe.

    @property
    def _previous(self) -> Clause:
        """The last clause that was recorded, if it is in this sentence."""
        return self._last if self._last.sentence == self._sentence else _NOTHING

    def read(self, clauses: Sequence[Clause]) -> None:
        for clause, following in pairwise([*clauses, _NOTHING]):
            self._take(clause, following)
        named = self.named([self._sender])
        if self._only and self._replying and named != set(self._offer):
            rest = self._rest(named) if named else self._offer
            of_list = self._amends or (self._beyond_offer(rest) and (self._looks_back or self._accepted))
            if not (self._only.value and of_list):  # "Except 5" is then no yes to the other slots.
                self.add(self._only, [self._sender], rest)

    def _take(self, clause: Clause, following: Clause) -> None:
        awaited, self._awaited = self._awaited, False
        self._follow_subject(clause)
        if awaited:
            self._record(clause, clause.stance, self._focus)
        elif (slots := self._quantified(clause, following) if clause.slots is None else clause.slots) is None:
            self._take_slotless(clause, following)
        else:
            if clause.after == "excepts" and self._head is None and set(slots) < set(self._focus) <= self._accepted:
                self._focus = tuple(slot for slot in self._focus if slot not in slots)  # "Apart from 5, they cost 1."
            elif not re.fullmatch(f"not {SLOTS}", clause.text):
                self._several = (*self._several, *slots) if self._focus_sentence == clause.sentence else slots
                self._focus, self._focus_sentence = slots, clause.sentence
            if clause.after != "aside":
                self._head = slots if self._head is None else self._head
                self._take_slots(clause, following, slots)

    def _follow_subject(self, clause: Clause) -> None:
        last = self._last
        if clause.sentence != self._sentence:
            self._sentence, self._excepted, self._head, self._has_subject = clause.sentence, (), None, False
            self._heading = self._heading if clause.listed or _ELLIPTICAL.fullmatch(clause.text) else _NOTHING
            if clause.slots is not None or not self._subjects or not _REFERS_BACK.search(clause.text):
                self._subjects = (self._sender,) if self._heading.subjects is None else self._heading.subjects
        elif not (self._subjects or last.stance.act == "cost" or (last.slots and last.stance.is_answer)):
            self._subjects = (self._sender,)  # The subject "you" carries over only between consecutive answers.
        if clause.subjects is not None:
            self._subjects, self._has_subject = clause.subjects, True

    def _quantified(self, clause: Clause, following: Clause) -> tuple[int, ...] | None:
        """Return the slots that "every slot" or "the rest" means, if the clause is clearly about them."""
        stance, allowed = clause.stance, (2 * self._replying if clause.stance else 0) + bool(clause.vague)
        allowed += 2 * bool(re.search("avoid (?:the )?REST|REST (?:would )?cost", clause.text))
        if not re.search("ALL|ANY|NONE|REST", clause.text) or count_unknown_words(clause.text) > allowed:
            return None
        if stance and not stance.is_answer and stance.act != "cost":
            return None
        # "The rest" and "all but 5" may be of a list that the sender gave, now or earlier.
        singled_out = set((following.slots or ()) if following.after == "excepts" else self._focus)
        of_list = _LOOKS_BACK.search(clause.text) or cues.EARLIER.search(clause.text)
        unsure = (stance.value or not stance.is_answer) and (of_list or set() < singled_out < self._accepted)
        if "REST" in clause.text:
            rest = self._rest(self.named(self._subjects))
            return None if (unsure and self._beyond_offer(rest)) or (self._amends and stance.value) else rest
        # "Nothing stops me", "apart from 4, I am free" and "I am free except for the second" speak only of the offer.
        picked = following.after == "excepts" and singled_out.isdisjoint(self._numbered)
        excepted = singled_out if picked else set(self._excepted)
        of_offer = ("NONE" in clause.text and stance.value) or set() < excepted < set(self._offer) < set(self._all)
        return self._offer if of_offer else None if unsure else self._all

    def _beyond_offer(self, slots: tuple[int, ...]) -> bool:
        return self._offer == self._all or not set(slots) <= set(self._offer)

    def _rest(self, named: set[int]) -> tuple[int, ...]:
        """Return the slots not yet named: those of the offer, unless the message has covered or left it."""
        scope = self._offer if named < set(self._offer) else self._all
        return tuple(slot for slot in scope if slot not in named) if named else ()

    def _take_slots(self, clause: Clause, following: Clause, slots: tuple[int, ...]) -> None:
        goes_on, previous = following.sentence == clause.sentence, self._previous
        describes = following.slots is None and not following.opens and (following.stance or following.vague)
        # In a reply, "slot 3, if I must" is a yes.
        described = goes_on and describes and not (self._replying and following.text.startswith("if "))
        has_own = described and clause.opens and (following.stance or not previous.stance)  # As in "3: blocked".
        if clause.after == "excepts" and (not clause.stance or previous.stance):
            self._except(clause, slots)
        elif (self._replying and _rules_out(clause)) or (self._own_offer and _WITHDRAWS.fullmatch(clause.text)):
            self._retract("available", self._subjects, slots)
            self._record(clause, Stance("guess", False), slots)
        elif clause.stance or clause.vague:
            self._record(clause, clause.stance, slots)
            if self._excepted and set(slots) >= set(self._excepted):
                self._except(clause, self._excepted)
        elif not has_own and self._inherit(clause, slots):
            return
        elif described:
            self._awaited = True
        elif clause.text == "ANY" and following.after == "excepts" and not following.stance:
            self._record(clause, Stance("available", True), slots)
        elif re.fullmatch(f"not {SLOTS}", clause.text) and self._head is slots and not goes_on:
            self._record(clause, Stance("available", False, negated=True), slots)
        elif self._replying and (clause.slots or following.text):  # In a reply, bare slots are a yes.
            answer = previous.stance if previous.stance.is_answer and not previous.slots else NO_CUE
            stance = gist(clause.text) or answer
            if stance or (count_unknown_words(clause.text) <= 3 and not (self._amends and clause.after == "turns")):
                self._record(clause, Stance("guess", stance.value if stance else True), slots)

    def _take_slotless(self, clause: Clause, following: Clause) -> None:
        stance, previous = clause.stance, self._previous
        if clause.subjects and not (stance or clause.opens) and self._inherit(clause, self._last.slots or ()):
            return  # As in "but not for me".
        if _TAKES_BACK.fullmatch(clause.text):
            for act in ("guess", *_STATED):
                self._retract(act, self._subjects, self._last.slots or ())
        heads_list = following.sentence != clause.sentence and following.listed and not clause.listed
        heads_next = (clause.opens or clause.listed) and (following.slots, following.subjects) != (None, None)
        # As in "apart from 3, those are fine" and "skip 3 and I am happy".
        of_rest = self._excepted or "otherwise" in clause.text or (previous.stance == Stance("guess") and stance.value)
        of_rest = of_rest and not re.search(r"\b(?:it|that|then|there)\b", clause.text)
        if (stance.act == "confirm" or "that one" in clause.text) and len(self._own_offer) == 1:  # "Let's do that."
            self._focus = self._focus or self._own_offer
        plural = cues.OF_THOSE.search(clause.text) or (len(self._focus) == 1 and _THOSE.search(clause.text))
        if stance.act in ("ask", "propose") and plural and (those := self._still_open()):
            self._record(clause, Stance("propose"), those)
        elif stance.act == "ask":
            self._record(clause, stance, ())
        elif heads_list or heads_next:
            earlier = self._heading if _ELLIPTICAL.fullmatch(clause.text) else _NOTHING if previous.slots else previous
            self._record(clause, stance or earlier.stance, ())
            self._heading = self._last if stance or self._subjects else self._last._replace(subjects=(self._sender,))
        elif self._head and (stance or clause.vague) and _NO_SUBJECT.match(clause.text) and not clause.asks:
            self._record(clause, stance, self._head)
        elif self._replying and stance.act == "available" and of_rest:
            self._only = Stance("guess", stance.value)
            self.add(Stance("guess", not stance.value), self._subjects, self._excepted)
            self._record(clause, stance, ())
        elif stance or clause.vague:
            slots = self._focus if self._refers_back(clause) else ()
            if not slots and not stance and count_unknown_words(clause.text) <= 2:
                slots = previous.slots or ()  # As in "possible, but very costly".
            self._record(clause, stance, slots)

    def _still_open(self) -> tuple[int, ...]:
        """Return the slots that "which of those" asks about: the latest list, less any that the message rules out."""
        refused = {slot for (act, _, slot), value in self._claims.items() if Stance(act).is_answer and not value}
        return tuple(slot for slot in (self._focus if len(self._focus) > 1 else self._several) if slot not in refused)

    def _refers_back(self, clause: Clause) -> bool:
        own, stance, last, text = self._focus_sentence is not None, clause.stance, self._last, clause.text
        if _ABOUT_ELSE.search(text):
            return False
        if len(self._focus) > 1 and _PLURAL.search(text) and (stance.act == "cost" or not count_unknown_words(text)):
            return True  # A plural pronoun may mean slots that were named some sentences back.
        if clause.sentence - (self._focus_sentence or 0) > 1:
            return False
        if _ASSENT.fullmatch(text) or (not self._replying and text in ("booked", "settled", "locked in")):
            if own and last.stance.act == "propose" and last.sentence != clause.sentence:
                self._retract("propose", (self._sender,), self._focus)  # As in "Slot 4? No."
                return True
            # "No, how about 5?" answers the other's slot; "no, sorry" after a slot of its own adds nothing.
            settles = text == "confirmed" and len(self._focus) == 1 and self._accepted == set(self._focus)
            return not own or bool(last.slots and last.stance == VOID) or settles
        if len(self._focus) > 1 and stance.act in ("cost", "propose", "confirm"):
            return bool(_EACH.search(text))
        if stance.is_answer and count_unknown_words(text) > (len(self._focus) == 1):
            return False
        return bool(_REFERS_BACK.search(text)) or (own and stance.act == "cost")

    def _inherit(self, clause: Clause, slots: tuple[int, ...]) -> bool:
        """Give a clause with no cue, such as "but not 5", the previous stance. Return whether that was possible."""
        names = _NAMES_THEM.match(clause.text)
        said = self._last if self._previous.stance or names or _LIKEWISE.search(clause.text) else self._heading
        if not (said.stance and _ELLIPTICAL.fullmatch(clause.text) and (said.slots or names or said == self._heading)):
            return False
        stance, denied = said.stance, bool(re.search(r"\b(?:not|never)\b", clause.text))
        if stance.is_answer and _CONTRASTS.search(clause.text):
            stance = Stance(stance.act, (bool(stance.value) != stance.negated) != denied, denied)
        elif denied:
            stance = VOID
        self._record(clause if denied or said.slots else clause._replace(vague=said.vague), stance, slots)
        return True

    def _except(self, clause: Clause, slots: tuple[int, ...]) -> None:
        rule = self._previous.stance
        if not self._previous.slots:
            self._excepted = slots
            if self._replying:  # As in "all good, apart from 3". A general claim that follows overrides this.
                self._only = Stance("guess", not rule.is_answer or rule.value)
                self.add(Stance("guess", not self._only.value), self._subjects, slots)
        elif rule.is_answer and (rule.value or not set(slots).isdisjoint(self._previous.slots)):
            opposite = Stance(rule.act, not rule.value, not rule.negated)
            self._record(clause, clause.stance or opposite if clause.after == "excepts" else opposite, slots)
        else:
            self._retract(rule.act, self._subjects, slots)
            self._last = self._last._replace(stance=VOID)

    def _record(self, clause: Clause, stance: Stance, slots: tuple[int, ...]) -> None:
        if stance.act == "confirm" and len(slots) > 1:  # "Let's go with 4 or 7" decides nothing.
            stance = Stance("propose")
        self._last = clause._replace(stance=stance or VOID, subjects=self._subjects, slots=slots)
        if stance.is_answer and clause.slots and self._subjects == (self._sender,) and _ONLY.search(clause.text):
            self._only = Stance("guess", not stance.value)
        if stance.is_answer and stance.value and clause.slots and not set(slots) <= self._accepted:
            self._accepted = set(slots)
        reported = not clause.asks and (_OTHER_SPEAKER.match(clause.text) or cues.REPORTED.search(clause.text))
        own = stance.act in ("propose", "confirm") and not reported
        # Said of the sender's own offer, "those are too expensive" judges the answers that it got.
        vague = clause.vague if self._has_subject or not set(slots) <= set(self._own_offer) else None
        self.add(stance, (self._sender,) if own else self._subjects, slots, vague)

    def add(self, stance: Stance, subjects: Sequence[int], slots: Sequence[int], vague: str | None = None) -> None:
        if stance.act == "ask":
            self._others[Ask()] = None
        elif stance.act == "move":
            self._others |= {Move(slots[0], slots[1]): None} if len(slots) == 2 else {}
            self._focus = ()
        elif stance.act not in ("void", "none"):
            self._claims |= {(stance.act, agent, slot): stance.value for agent in subjects for slot in slots}
        if vague and self._sender in subjects:
            self._vague |= dict.fromkeys(slots, vague)

    def _retract(self, act: Act, subjects: Sequence[int], slots: Sequence[int]) -> None:
        for agent, slot in product(subjects, slots):
            self._claims.pop((act, agent, slot), None)

    def named(self, subjects: Sequence[int]) -> set[int]:
        """Return the slots of these agents about which the message has made a claim."""
        return {slot for _, agent, slot in self._claims if agent in subjects} | self._vague.keys()

    def found(self) -> Found:
        statements: list[Statement] = []
        implied: list[Statement] = []
        for (act, agent, slot), value in self._claims.items():
            about = None if agent == self._sender else agent
            also = {other for other in _STATED if other != act and (other, agent, slot) in self._claims}
            overridden = also & {"available", "cost", "confirm"}
            is_vague = about is None and slot in self._vague
            if (act == "available" and (value or not overridden)) or (act == "holds" and not (overridden or is_vague)):
                statements.append(Available(slot, bool(value), about))
            elif act == "guess" and about is None and not (also or is_vague):
                implied.append(Available(slot, bool(value)))
            elif act == "confirm" or (act == "propose" and "confirm" not in also):
                statements.append((Confirm if act == "confirm" else Propose)(slot, about))
            elif (act == "cost" and value <= MAX_COST) or (act == "score" and value <= TOP_SCORE):
                statements.append((Cost if act == "cost" else Score)(slot, value, about))
        # Costs and scores come after a plain yes, because policies use the latest answer.
        statements.sort(key=lambda statement: isinstance(statement, (Cost, Score)))
        vague = (pair for pair in self._vague.items() if ("cost", self._sender, pair[0]) not in self._claims)
        return Found((*statements, *self._others), tuple(vague), implied=tuple(implied))


def _rules_out(clause: Clause) -> bool:
    """Whether a clause of a reply is like "skip 3", "as long as it is not 3" or "please do not pick 3"."""
    if clause.asks or clause.vague or clause.stance.act == "cost":
        return False
    if cues.REFUSAL.search(clause.text) and not cues.NEGATOR.search(clause.text):
        return clause.stance != Stance("available", False) and not cues.HEDGE.search(clause.text)
    return bool(_NOT_THAT.search(clause.text)) and clause.stance in (NO_CUE, VOID)
