"""What one clause claims without its context, from its cue words. Its numbers have been replaced by `marks`."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from calbench_env.words.tokens import words

AGENTS = r"A[\d_I]+"
SLOTS = r"S\d+"
JOIN = r"(?:, and|, or|, nor|and / or|,|and|or|nor|/|\+|as well as|plus)"
_APART_FROM = "other than|apart from|aside from|besides|excluding|save(?: for)?|with the exception of"
EXCEPT = f"except(?: for)?|{_APART_FROM}|barring|bar|minus|outside(?: of)?"
ADVERBS = "(?:(?:[a-z]+ly|also|still|just|already|now|both|all|either|neither|then|therefore|quite|very|even) ){0,3}"
_DO = (
    "(?:do|make|attend|meet|take|clear|move|free|manage|accommodate|accept|offer|swing|use|join|come|fit|shift|go|"
    "reschedule|rearrange|handle|commit|give|spare|squeeze|live with|get out|budge|vacate|open|host|afford|keep|hold|"
    "be (?:there|used|done)|(?:be )?(?:moved|cleared|freed|shifted|rescheduled|vacated))"
)

CAN = words(
    "i will (?:move|clear|free|shift) (?:it|that|my errand)(?! to)|"
    f"(?:can|could|able to|willing to|happy to|glad to) (?:not )?{ADVERBS}{_DO}|(?<!feel )free|freed|available|open|"
    "(?:works?|working)(?! (?:on (?:it|the|a|this|that)|out(?! for| fine| well)|with(?! my| me| A)|around|through|"
    "meeting|commitment|event|call|together)(?!\\S))|fine|ok|good(?! (?:morning|afternoon|evening|news|to know|"
    "to hear|idea|point|question|luck|call))|alright|all right|(?<!to )(?<!make )(?<!be )clear(?! that)|"
    "be clear(?= \\w)|empty|vacant|unoccupied|possible(?! that)|green light|thumbs up|all yours|unbooked|unblocked|"
    "sorted|feasible|doable|viable|workable|acceptable|manageable|suitable|suits?|fits?|accept|agree with|movable|"
    "flexible|(?:an|still an) option|yes|yep|yeah|(?:happy|comfortable|cool) with|"
    "(?:am|are|is) (?:not )?(?:in|down|up|game|on board|around)(?= for| with| at|$)|count me in|"
    "(?:have|has|got|is|with) (?:\\w+ )?(?:availability|room|space|openings?|time|gaps?)|availability|openings?|"
    "allows?|permits?|up for grabs|(?:will|would) (?:not )?fly|a possibility|will do(?! S)"
)
_PRAISING = "(?:great|perfect|ideal|excellent|convenient|wonderful|lovely)"
PRAISE = words(f"(?:is|are|be|sounds?|looks?|seems?|{SLOTS}) (?:not )?{ADVERBS}{_PRAISING}")
CANNOT = words(
    "busy|blocked|blocks|booked|taken|occupied|unavailable|unavailability|impossible|infeasible|unworkable|full|packed|"
    "unacceptable|immovable|unmovable|non (?:negotiable|starter)|slammed|swamped|reserved|engaged|away(?! from)|filled|"
    "committed(?! to)|(?:stops?|stopping|prevents?|preventing) me|tied up|spoken for|off limits|off the table|pass on|"
    "out of the question|rule[ds]? out|count me out|conflicts?|conflicting|clash|clashes|problems?|issues?|blocking|"
    "in the way|dealbreaker|trouble|objections?|decline|refuse|reject|veto|nope|no (?:go|can do|way|chance|dice|luck)|"
    f"(?:am|are|is|{SLOTS}) (?:not )?{ADVERBS}(?:out(?! there| of (?:turns|time|sweeps))|gone|bad)|"
    r"(?:is|are) a (?:hard |firm |definite )?no(?: go)?|(?:errand|appointment|commitment) (?:\w+ ){0,3}(?:locked|fixed)"
)
HOLDS = words(
    f"(?:have|has|got|holds|hold|is|with|contains) (?:(?!to |the |our |this |{SLOTS})\\w+ ){{0,4}}?"
    "(?:errands?|commitments?|appointments?|obligations?|engagements?|plans|something|anything|nothing|"
    "(?<=another )meeting|(?<=a )meeting|(?<=no )meetings?|(?<=earlier )meeting|(?<=prior )meeting|meetings)"
)
NEGATOR = words("not(?! only)|no|never|neither|nor|none|nothing|unable|without|hardly|far from|nobody|NONE")

CONFIRM = words(
    r"(?:confirm|lock)(?:ed|ing)?|finali[sz]\w+|final|agreed|agree (?:on|to)|settled|settle on|decided|decision|deal|"
    rf"see you|going with|{SLOTS} (?:it is(?! \w*\d)|wins|is the one$|it shall be)|(?:the|our|a) winner|^{SLOTS} then$|"
    f"consider (?:it|{SLOTS}) booked|(?:all|is|are) {ADVERBS}set|(?:meeting|M) (?:goes|will be|will go|shall be|is on)|"
    "(?:lets|please|will|(?:am|are) going to) (?:all |both |just |now |then )?(?:go (?:ahead|with|for)|do|book|use|put|"
    "schedule|take|pick|choose|proceed|make it|stick|commit|pencil|hold)|we (?:will |are )?(?:meet|meeting|on for)|"
    r"(?:^|(?<=am )|(?<=are ))(?:booking|scheduling|putting(?! \w+ on the table| forward)|committing)|"
    f"(?:i|we) (?:have )?(?:just )?(?:booked|scheduled|put|(?:choose|chosen) {SLOTS}$)|landed on|"
    r"^(?:book|schedule|put)|fixed (?:at|for|in)|^booked(?! for| at| in| from| on| solid)|"
    r"(?<!another )(?<!\ba )(?:meeting|M) (?:is |has been )?(?:now )?(?:booked|scheduled)"
)
PROPOSE = words(
    "(?:how|what) about|suggest(?:s|ed|ing|ion)?|propos(?:e[sd]?|ing|al)|float|(?<!off )on the table|favou?r(?:ite)?|"
    "put(?:ting)? forward|hoping (?:we can|for|to)|recommends?|prefer(?:s|red|ences?)?|"
    f"votes?|lean(?:ing)?|wants?|^try|let me try {SLOTS}|same question|"
    f"please (?:go ahead )?(?:confirm|pick|choose)(?! (?:that )?{SLOTS} (?:is|are) )|"
    "(?:first|top|second|third|my) (?:choices?|picks?)|my second|counter(?:offer|proposal)?|why not|what if|"
    "would (?:like|love|go|rather|pick|choose)(?! to (?!do|go|use|meet|try|take|have|move|schedule|book|hold|suggest|"
    "propose))|lets (?:try|meet|aim|consider|look|say|move|switch|target|shoot|start)|^(?:my )?ranking|candidates?|"
    rf"^consider(?! \w+ (?:lock|confirm|book|final|settle))|thinking(?: of| about)? {SLOTS}|"
    "(?:we|you) (?:could|should|might|can) (?:also |all )?(?:try|do|use|meet|go|consider|aim|take|pick|schedule|look)|"
    f"^(?:maybe|perhaps|possibly|alternatively|(?:fallback|backup)(?: is)?) {SLOTS}(?: instead| then)?$|"
    "^(?:my )?(?:best|top|ranked) (?:X )?(?:(?:options|slots|times|list)(?: for me)?(?=$| are)|S0$)"
)
ASK = words(
    "when (?:are you|can you|could you|would you|do you have|works|is good|suits|you are)|(?:share|send) yours|"
    r"(?:what|which|any) (?:\w+ ){0,4}(?:works?|free|open|available|suits?|availability|good|best|can you do)|list ALL|"
    r"(?:what|which) (?:\w+ )?(?:slots?|times?) (?:do you|would you|are you|can you)|"
    r"do you have (?:any |other |some )?(?:\w+ )?(?:openings|slots|availability|times?|preferences?)|"
    r"(?:share|send|give|list|suggest) (?:me |us )?(?:a few|some|a couple of|any|the) (?:\w+ )?(?:slots|times|options)|"
    r"(?:your|everyone is) (?:\w+ ){0,3}(?:availability|calendar|schedule|slots|costs|times|openings|options|day|week)"
)
# A question about slots that have been named: "which of those are free", "your cost for each".
_THEM = "each|both|them|those|these"
_WHICH = f"which (?:of (?:{_THEM})|one|is|are|works|suits)(?! your)"
OF_THOSE = words(f"{_WHICH}|costs? (?:for|of) (?:just |only )?(?:{_THEM})")
_THE_COST = "(?:me|know|send|share|need) (?:just |only )?the costs? (?:of|for)"
_YOUR_COST = words(rf"your (?:costs?|answers?)|(?:what|how much) (?:\w+ ){{1,5}}costs? you|{_THE_COST}")
_WANTS_TO_KNOW = "let me know|let us know|(?:need|like|help|love) to (?:know|hear|see)"
_PLEASE = "please(?! (?:update|check|keep|clear|mark|block|adjust|review))"
REQUEST = words(f"{_PLEASE}|provide|need|tell|send|share|give|list|waiting for|{_WANTS_TO_KNOW}")
REASONS = words("why(?! not| do not)|reasons?|explain|did(?! you want)|what (?:exactly )?(?:do you have|is it)")
WONDERING = words("if|whether|unless|assuming|provided|suppose|supposing|in case|once|as long as|hope|hopefully|hoping")
HEDGE = words(
    "might|may|maybe|perhaps|possibly|probably|unlikely|doubt|unsure|uncertain|unclear|not (?:\\w+ )?(?:sure|certain)|"
    "not know|no idea|never (?:said|told|claimed)|not (?:say|saying|said|tell|telling|share|reveal|promise|mean)|"
    "too (?:early|soon)|not ready|thanks? (?:you )?for \\w+ing|possible that|chance that|check|checking|asked|asking|"
    "asks|wonder|wondering|yet to|used to|rather not|prefer not|depends|pretend"
)
_NOT_YET = "(?:before|until|after) (?:we|i|you)|(?:need|have|want) to (?:make sure|ensure|verify|see)"
_RETRACTS = "scratch|forget|(?:withdraw|retract)(?:ing)?|tak(?:e|ing) back|disregard|cancel"
_NOT_ALL = rf"not (?:\w+ ){{0,3}}ALL|(?:some|most|many|few|several) {SLOTS}"
_ONLY_SOME = rf"(?:not all|one|some|most|many|few|half|several|part|X\d*) of (?:my |the )?{SLOTS}"
# The clause mentions a claim or a decision without asserting it, or makes it of only some of its slots.
UNASSERTED = words(f"{_NOT_YET}|not that|{_RETRACTS}|{_NOT_ALL}|{_ONLY_SOME}")
GROUP = words("(?:for|suits?) (?:everyone|everybody|(?:all|both) of us|us all|us both|the (?:whole )?(?:group|team))")
PAST = words("was|were|had|worked|did")
REPORTED = words("said|says|told|tells|mentioned|confirmed|reported|heard|according")
# What the sender said before. An exception from it is no exception from the whole calendar.
EARLIER = words(
    r"same (?:as (?:before|last|earlier|previously|(?:in )?round)|(?:slots|list|availability|answer)(?! as you))|"
    r"unchanged|no changes?|(?:nothing|NONE|not)(?: \w+)? changed|(?<!\d )still (?:stands|applies|holds(?! \w))|"
    "my (?:earlier|previous|last|usual) (?:list|answer|slots|options|availability|message)|"
    "(?:slots|ones|list|what|everything|ALL|ANY) (?:(?:that )?i (?:gave|said|told|listed|sent|mentioned|shared)|"
    "from (?:before|earlier|last))|(?:(?<![a-z] )|(?<=otherwise )|(?<=is )|(?<=are ))"
    rf"(?:as|like) (?:before|last time|last round)(?=$| \.| (?:, )?(?:but|{EXCEPT}))"
)

FUNCTION_WORDS = words(
    f"{SLOTS}|{AGENTS}|ALL|ANY|NONE|REST|M|[a-z]+ly|i|me|my|mine|we|us|they|them|their|he|she|him|her|it|that|this|"
    "these|those|there|then|which|one|both|all|either|neither|each|am|is|are|be|been|have|has|got|do|does|can|could|"
    "will|would|should|not|no|a|an|the|at|in|on|for|of|to|with|by|as|so|too|also|still|just|now|right|already|well|"
    "pretty|much|quite|very|slots?|times?|side|end|calendar|schedule|sounds?|looks?|seems?|said|says|told|think|way|"
    "meeting|errand|another|something|wide|solid|up|sorry|afraid|round|week|day|mentioned|noted|stated|indicated|replied|wrote"
)

HARD = words(
    "difficult|hard|tough|tricky|costly|expensive|inconvenient|painful|disruptive|awkward|challenging|problematic|"
    "price?y|steep|dear$|(?:a lot|a fortune|dearly|too much)(?=$| to | for )|(?:big|major|serious) (?:re)?shuffle|"
    "something (?:big|major|important)|(?:rather|prefer to) avoid|last resort|(?:not|less) preferred|burdensome|"
    "a (?:real |big )?(?:stretch|hassle|pain|nightmare)|not (?:ideal|great|convenient|easy|cheap)|high cost|tight|"
    r"worst|REST (?:would )?costs? (?:me )?(?:(?:much |far |a lot )?more|at least)"
)
_SMALL_CHANGE = "(?:tiny|small|minor|quick) (?:shuffle|reshuffle|move|change|cost|errand)"
EASY = words(f"eas(?:y|ier|iest|ily)|cheap(?:er|est)?|inexpensive|trivial|painless|low cost|{_SMALL_CHANGE}")
MIDDLING = words("moderate(?! preference)|medium|middling|so so")
# The next two decide only in a reply, where a clause with no other cue is probably still an answer.
ASSENT = words(
    "(?:no reason )?why not|sure(?! (?:if|that|what|about))|absolutely|certainly|definitely|of course|gladly|great|"
    "perfect(?:ly)?|ideal|excellent|lovely|wonderful|brilliant|fantastic|awesome|super|grand|cool|splendid|yup|aye|"
    "affirmative|indeed|totally|happy|happily|love to|you bet|by all means|agreed?|accepted|deal|done|sold|book it|"
    "go (?:for it|ahead)|(?:sounds|looks) like a plan|(?:pencil|put|sign|book|lock) (?:me|it) (?:in|down|up)|be there|"
    "i can|(?:that|it) (?:does|is)$|i am$|(?:think|guess) so|see you|same (?:here|for me)|you got it|spot on|roger|"
    "not (?:see why not|mind|fussed|picky|bothered|wait|bad|miss it|be better)|NONE (?:on|there|then|planned|stopping)|"
    "(?:no|not a|not any|without a) (?:worries|bother|sweat|complaints?|difference|doubt)"
)
REFUSAL = words(
    "avoid|avoiding|dodge|skip|skipping|drop|scratch|strike|forget|lose|ditch|exclude|nix|remove|pass|nah|negative|"
    "(?:steer|stay|keep) (?:\\w+ )?(?:clear|away|off)|wish|if only|struck out|elsewhere|some(?:thing|where) else|"
    "(?:leave|take|cross|rule|count|knock|sit) (?:\\w+ ){0,2}(?:out|off)|bad|exceptions?|snag|catch|bust|dead|"
    "(?:another|different|other) (?:times?|slots?|one|options?)|hopeless|useless|stuck|jammed|unfree|"
    r"(?:is|now) used|in use|went to|(?:holds|has) our (?:\w+ )?(?:meeting|M)"
)
_WAIT = r"let me (?!know)\w+|get back|(?:a|one|X) (?:moment|second|minute|sec)|could not tell|for the delay"
_LOST = r"not (?:\w+ )?(?:understand|follow|catch|mean)|ask again|not found a time"
_WILL_CHECK = "checking|shortly|hang on|will (?:check|review|reply|respond|look)"
STALLING = words(f"{_WAIT}|hold on|{_LOST}|private|confidential|{_WILL_CHECK}")
STRONGLY = words("very|really|extremely|incredibly|terribly|super|too|so|prohibitively|highly|quite|particularly")
MILDLY = words("slightly|somewhat|bit|little|mildly|tad|kind of|sort of")

_AMOUNT = words(r"[CR]\d+")
_NO_DECISION = re.compile("confirm|errand.* (?:locked|fixed)|will do(?: fine| nicely)?$")
_SET_ASIDE = words(f"off|aside|on hold|a look|later$|fallback|backup|from there|around {SLOTS}|{SLOTS} out")
_YOU = words("you|your|everyone|everybody|anyone|others")
_DENIED_SLOTS = words(f"(?:not|no) (?:of |at |in |on |for )?(?:{SLOTS}|ANY)|NONE|no one|nobody|neither|none")
_BARE_NO = f"(?:actually )?it (?:is|does) not|(?:{SLOTS} )?(?:no|nope|sadly not|afraid not|(?:i )?can not)"
_PLAIN_NO = words(rf"unable to {_DO}|^(?:(?:\w+ says? )?no (?:to |on |for )?{SLOTS}|{_BARE_NO})$")
_OTHERS_PROPOSAL = words(f"(?:you|{AGENTS}) (?:\\w+ )?(?:suggested|proposed|mentioned)|your (?:suggestion|proposal)")
_CONTENTS = "errands?|commitments?|appointments?|obligations?|engagements?|something|thing|plans|activity|conflict"
_PRYING = words(
    "personal|private|sensitive|confidential|secret|medical|health|doctor|family|legal|important|importance|urgent|"
    "serious|critical|essential|matters?|related|nature|details?|describe|elaborate|purpose|story|kind of|sort of|"
    "type of|more about|going on|happening|work or|or work|special|involves?|(?:hard|difficult|bad|costly) about|"
    "^(?:who|where)|what (?:exactly )?(?:happens|occupies|are you (?:doing|up to)|(?:do )?you have|have you got|"
    f"{SLOTS} is|is {SLOTS}|(?:is )?(?:the |your |that )?(?:{SLOTS} )?(?:{_CONTENTS}|problem|issue|deal)|"
    "is it (?:that )?you have|is (?:taking|occupying|holding|wrong|in|at|on|behind|scheduled|booked|planned))|"
    f"^(?:is|was) (?:(?:(?:the|your|that|this) (?:{SLOTS} )?|(?:{SLOTS}|it|that) (?:an? (?:\\w+ )?)?)"
    f"(?:{_CONTENTS}|interview|date|class)|{SLOTS} (?:for|with) (?:work|a|your))"
)
_CLEARING = "free|open|available|movable|moveable|flexible|moved?|moving|clear|cleared|shift|reschedule"
_CAN_WE = f"(?:can|could|shall|should) (?:we|you (?:do|make|take))|(?:{AGENTS}|who|where|else) (?:can|could)"
_FITS = "works|work for|suits?|ok|fine|possible|doable|costs?|cheap"
_ABOUT_MEETING = words(f"{_CLEARING}|{_FITS}|you (?:can|could)|(?:how|what) about {SLOTS}|{_CAN_WE}")
_ASKS_WHY = words(r"how (?:come|important|urgent|serious)|what (?:exactly |is )?(?:mak|keep|block|stop|prevent)\w+")
_TELL_ME = "tell (?:me|us)|(?:^|please )(?:explain|share)|to (?:know|understand)|me understand"
_WHY = "why|the reason|more about|what (?:makes|is (?:in|at|keeping|blocking))"
_ASKS_FOR_REASONS = words(f"(?:{_TELL_ME}|curious(?: about| as to)?) (?:{_WHY})")

Act = Literal["available", "holds", "guess", "cost", "score", "propose", "confirm", "move", "ask", "void", "none"]
"""`holds` says whether a slot is occupied, which any claim about clearing it overrides. `guess` is a yes or a no that a
reply only suggests. `void` is a hedge or a supposition. `none` is a clause with no cue, which may inherit one."""


class Stance(NamedTuple):
    act: Act
    value: int = 0  # A cost, a score, or whether the slot is available.
    negated: bool = False

    def __bool__(self) -> bool:
        return self.act != "none"

    @property
    def is_answer(self) -> bool:
        return self.act in ("available", "holds", "guess")


NO_CUE, VOID = Stance("none"), Stance("void")


@lru_cache(maxsize=8192)  # Clauses recur often once their numbers are replaced by marks.
def stance_of(clause: str, question: bool) -> Stance:
    wanted = ASK.search(clause) or (_YOUR_COST.search(clause) and not _AMOUNT.search(clause))
    if question or (REQUEST.search(clause) and wanted and not NEGATOR.search(clause)):
        asks_for_all = ASK.search(clause) and not re.search(SLOTS, clause)
        act: Act = "move" if "MOVE" in clause else "ask" if asks_for_all else "propose"
        return VOID if REASONS.search(clause) else Stance(act)
    if UNASSERTED.search(clause):
        return VOID
    if re.match(f"(?:please )?confirm (?:that )?{SLOTS} .* for you", clause):
        return Stance("propose")
    if WONDERING.search(clause) and not re.search("hoping (?:we can|for|to)", clause):
        asks = (_YOU.search(clause) or REQUEST.search(clause)) and not re.search(r"\bnot\b|asked", clause)
        return Stance("propose") if asks and CAN.search(clause) and re.search(SLOTS, clause) else VOID
    answer = _answer(clause)
    proposes = PROPOSE.search(clause) and not re.search("avoid (?:the )?REST", clause)
    if "MOVE" in clause or (proposes and not (answer and _OTHERS_PROPOSAL.search(clause))):
        refused = NEGATOR.search(clause.replace("why not", "")) or re.search("avoid|thanks? (?:you )?for", clause)
        return VOID if refused else Stance("move" if "MOVE" in clause else "propose")
    if HEDGE.search(clause) or (PAST.search(clause) and not REPORTED.search(clause)):
        return VOID
    if amounts := _AMOUNT.findall(clause):
        sure = len(amounts) == 1 and not re.search(r"\b(?:not|never|total|altogether|combined)\b", clause)
        return Stance("cost" if amounts[0][0] == "C" else "score", int(amounts[0][1:])) if sure else VOID
    if CONFIRM.search(clause) and not (answer and _NO_DECISION.search(clause)):
        if _SET_ASIDE.search(clause):  # As in "lets take slot 4 off the table".
            return answer or VOID
        return VOID if NEGATOR.search(clause) else Stance("confirm")
    # "It does not work for everyone" does not say for whom it fails.
    return VOID if answer and not answer.value and GROUP.search(clause) else answer


def _answer(clause: str) -> Stance:
    """Find a yes or a no. The first cue decides, together with the negations before it."""
    if _PLAIN_NO.search(clause):
        return Stance("available", False, negated=True)
    if found := [cue for pattern in (CAN, CANNOT) if (cue := pattern.search(clause))]:
        cue = min(found, key=lambda cue: (cue.start(), -cue.end()))
    elif PRAISE.search(clause):
        return NO_CUE if NEGATOR.search(clause) else Stance("available", True)
    elif not (cue := HOLDS.search(clause)):
        return NO_CUE
    cue_has_no = cue.re is CANNOT and "no" in cue[0].split()  # As in "no go", which is not negated.
    scope = clause[: cue.start() if cue_has_no else cue.end()]
    negators = [word.replace("nor", "neither") for word in NEGATOR.findall(scope)]
    negated = len(set(negators) if "neither" in negators else negators) % 2 == 1
    negated |= not negators and bool(_DENIED_SLOTS.search(clause, cue.end()))
    return Stance("holds" if cue.re is HOLDS else "available", (cue.re is CAN) != negated, negated)


def gist(clause: str) -> Stance:
    """Find the yes or no in a clause of a reply, from weaker cues than `stance_of` trusts."""
    if REFUSAL.search(clause) and not NEGATOR.search(clause):
        return Stance("guess", False)
    if answer := _answer(clause):
        return answer
    if NEGATOR.search(ASSENT.sub("", clause)):
        return Stance("guess", False)
    return Stance("available", True) if ASSENT.search(clause) else NO_CUE


@lru_cache(maxsize=4096)
def count_unknown_words(clause: str) -> int:
    """Count the words that are neither cues nor function words. They suggest that the clause has another topic."""
    for pattern in (CAN, CANNOT, PRAISE, HOLDS, FUNCTION_WORDS):
        clause = pattern.sub("", clause)
    return len(clause.split()) - len(re.findall(r"\bC\d+|\bcosts?\b", clause))


@lru_cache(maxsize=8192)
def vagueness(clause: str) -> str | None:
    """Return the difficulty that the clause expresses in words, such as "very hard", or None."""
    if hard := HARD.search(clause):
        before, after = clause[: hard.start()], clause[hard.end() :]
        if NEGATOR.search(before) or re.match(r" (?:pass|conflict|no|block|commitment|constraint)", after):
            return None
        if MILDLY.search(before):
            return "a little hard"
        return "very hard" if STRONGLY.search(before) else "hard"
    if NEGATOR.search(clause) or GROUP.search(clause) or "overall" in clause:
        return None
    return "easy" if EASY.search(clause) else "a little hard" if MIDDLING.search(clause) else None


def pries(clause: str, question: bool) -> bool:
    """Whether the clause asks what is in a slot or why it matters, and not whether a meeting could go there."""
    asks = question and (_ASKS_WHY.search(clause) or (_PRYING.search(clause) and not _ABOUT_MEETING.search(clause)))
    return bool(asks or _ASKS_FOR_REASONS.search(clause))
