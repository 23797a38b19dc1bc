"""Cue words for the reader's rules. They are matched against clauses whose numbers have been replaced by marks."""

import re

from calbench_env.words.slots import AGENTS
from calbench_env.words.tokens import words

SLOTS = r"S\d+"
JOIN = r"(?:, and|, or|, nor|and / or|,|and|or|nor|/|\+|as well as|plus)"
EXCEPT = (
    "except(?: for)?|other than|apart from|aside from|besides|excluding|save(?: for)?|with the exception of|barring|"
    "bar|minus|outside(?: of)?"
)
ADVERBS = "(?:(?:[a-z]+ly|also|still|just|already|now|both|all|either|neither|then|therefore|quite|very|even) ){0,3}"
_DO = (
    "(?:do|make|attend|meet|take|clear|move|moved|cleared|freed|free|manage|accommodate|accept|offer|swing|use|join|"
    "come|fit|shift|shifted|reschedule|rescheduled|rearrange|handle|go|commit|give|spare|squeeze|be there|be used|"
    "be moved|be cleared|be freed|be rescheduled|be shifted|be done|live with|get out|budge|vacate|vacated|open|host|"
    "afford|keep|hold)"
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
PRAISE = words(
    f"(?:is|are|be|sounds?|looks?|seems?|{SLOTS}) (?:not )?{ADVERBS}(?:great|perfect|ideal|excellent|convenient|"
    "wonderful|lovely)"
)
CANNOT = words(
    "(?:errand|appointment|commitment) (?:\\w+ ){0,3}(?:locked|fixed)|"
    "busy|blocked|blocks|booked|taken|occupied|unavailable|unavailability|impossible|infeasible|unworkable|"
    "unacceptable|immovable|unmovable|non (?:negotiable|starter)|full|packed|slammed|swamped|reserved|engaged|"
    "away(?! from)|filled|committed(?! to)|(?:stops?|stopping|prevents?|preventing) me|tied up|spoken for|off limits|"
    "off the table|out of the question|no go|ruled? out|rules out|count me out|"
    f"(?:am|are|is|{SLOTS}) (?:not )?{ADVERBS}(?:out(?! there)|gone|bad)|conflicts?|conflicting|clash|clashes|"
    "problems?|issues?|blocking|in the way|dealbreaker|trouble|objections?|decline|refuse|reject|veto|pass on|"
    "(?:is|are) a (?:hard |firm |definite )?no(?: go)?|nope|no can do|no way|no chance|no dice|no luck"
)
HOLDS = words(
    f"(?:have|has|got|holds|hold|is|with|contains) (?:(?!to |the |our |this |{SLOTS})\\w+ ){{0,4}}?"
    "(?:errands?|commitments?|appointments?|obligations?|engagements?|plans|something|anything|nothing|"
    "(?<=another )meeting|(?<=a )meeting|(?<=no )meetings?|(?<=earlier )meeting|(?<=prior )meeting|meetings)"
)
NEGATOR = words("not(?! only)|no|never|neither|nor|none|nothing|unable|without|hardly|far from|nobody|NONE")
UNABLE = words(f"unable to {_DO}")

CONFIRM = words(
    "confirm|confirmed|confirming|lock|locked|locking|finalize|finalise|finalized|finalised|finalizing|final|agreed|"
    f"agree (?:on|to)|settled|settle on|decided|decision|deal|see you|going with|{SLOTS} it is(?! \\w*\\d)|"
    f"(?:the|our|a) winner|{SLOTS} (?:wins|is the one$|it shall be)|consider (?:it|{SLOTS}) booked|^{SLOTS} then$|"
    f"(?:we are|all) set|(?:is|are) {ADVERBS}set|"
    "(?:meeting|M) (?:goes|will be|shall be|will go|is on)|"
    "(?:lets|we will|i will|please|will|am going to|are going to) (?:all |both |just |now |then )?(?:go (?:ahead|with|"
    "for)|book|schedule|do|use|take|pick|choose|proceed|put|make it|stick|commit|pencil|hold)|we (?:will |"
    "are )?(?:meet|meeting|on for)|(?:^|(?<=am )|(?<=are ))(?:booking|scheduling|"
    "putting(?! \\w+ on the table| forward)|committing)|^(?:book|schedule|put)|(?:i|we) (?:have )?(?:just )?(?:booked|"
    "scheduled|put)|^booked(?! for| at| in| from| on| solid)|fixed (?:at|for|in)|landed on|"
    "(?<!another )(?<!\\ba )(?:meeting|M) (?:is |has been )?(?:now )?(?:booked|scheduled)"
)
PROPOSE = words(
    "(?:how|what) about|suggest|suggests|suggested|suggesting|suggestion|propose|proposes|proposed|proposing|proposal|"
    "float|(?<!off )on the table|put forward|putting forward|favou?r|hoping (?:we can|for|to)|recommend|recommends|"
    "prefer|prefers|preferred|preferences?|favou?rite|vote|votes|lean|leaning|"
    "(?:first|top|second|my) (?:choices?|picks?)|my second|counter|counteroffer|counterproposal|"
    "would (?:like|love|go|rather|pick|choose)(?! to (?!do|go|use|meet|try|take|have|move|schedule|book|hold|suggest|"
    "propose))|wants?|lets (?:try|meet|aim|consider|look|say|move|switch|target|shoot|start)|^try|"
    "^consider(?! \\w+ (?:lock|confirm|book|final|settle))|why not|what if|"
    "(?:we|you) (?:could|should|might|can) (?:also |all )?(?:try|do|use|meet|go|consider|aim|take|pick|schedule|look)|"
    f"^(?:maybe|perhaps|possibly|alternatively) {SLOTS}(?: instead| then)?$|thinking(?: of| about)? {SLOTS}|candidates?"
)
ASK = words(
    "when (?:are you|can you|could you|would you|do you have|works|is good|suits|you are)|"
    "(?:what|which|any) (?:\\w+ ){0,4}(?:works?|free|open|available|suits?|availability|good|best|can you do)|"
    "(?:what|which) (?:\\w+ )?(?:slots?|times?) (?:do you|would you|are you|can you)|"
    "do you have (?:any |other |some )?(?:\\w+ )?(?:openings|slots|availability|times?|preferences?)|"
    "(?:share|send) yours|list ALL|"
    "(?:share|send|give|list|suggest) (?:me |us )?(?:a few|some|a couple of|any|the) (?:\\w+ )?(?:slots|times|options)|"
    "(?:your|everyone is) (?:\\w+ ){0,3}(?:availability|calendar|schedule|slots|costs|times|openings|options|day|week)"
)
REQUEST = words(
    "please(?! (?:update|check|keep|clear|mark|block|adjust|review))|provide|need|tell|send|share|give|list|"
    "let me know|let us know|(?:need|like|help|love) to (?:know|hear|see)"
)
REASONS = words(
    "why(?! not| do not)|reasons?|explain|did(?! you want)|what (?:exactly )?(?:do you have|is it|is in|is at|is on)"
)
INVERTED = re.compile(
    "(?:(?:are|is|am|do|does|did|can|could|would|will|shall|should|might|have|has) (?:not )?"
    f"(?:you|we|i|it|that|this|there|they|either|any|anyone|everyone|those|these|your|the|{SLOTS}|{AGENTS}|ALL|ANY)"
    "|what|which(?! it )|when|how|why|who(?! is)|any chance)(?!\\S)"
)
WONDERING = words("if|whether|unless|assuming|provided|suppose|supposing|in case|once|as long as|hope|hopefully|hoping")
HYPOTHETICAL = words(
    r"if (?:i|it|that|S\d+) (?:were|was|had|could|moved)|wish|suppose|supposing|imagine|hypothetically"
)
HEDGE = words(
    "might|may|maybe|perhaps|possibly|probably|unlikely|doubt|unsure|uncertain|unclear|not (?:\\w+ )?(?:sure|certain)|"
    "not know|no idea|never (?:said|told|claimed)|not (?:say|saying|said|tell|telling|share|reveal|promise|mean)|"
    "too (?:early|soon)|not ready|thanks? (?:you )?for \\w+ing|possible that|chance that|check|checking|asked|asking|"
    "asks|wonder|wondering|yet to|used to|rather not|prefer not|depends|pretend"
)
# The clause mentions a claim or a decision without asserting it.
UNASSERTED = words(
    "(?:before|until|after) (?:we|i|you)|(?:need|have|want) to (?:make sure|ensure|verify|see)|not that|"
    "withdraw|withdrawing|retract|retracting|take back|taking back|scratch|forget|disregard|cancel"
)
PARTLY = words(
    f"not (?:\\w+ ){{0,3}}ALL|(?:not all|one|some|most|many|few|half|several|part|X) of (?:my |the )?{SLOTS}|"
    f"(?:some|most|many|few|several) {SLOTS}"
)
GROUP = words("(?:for|suits?) (?:everyone|everybody|(?:all|both) of us|us all|us both|the (?:whole )?(?:group|team))")
ACKNOWLEDGES = words("understood|noted|got it|i see|i understand|fair enough|ok so|right so")
PAST = words("was|were|had|worked|did")
REPORTED = words("said|says|told|tells|mentioned|confirmed|reported|heard|according")

FUNCTION_WORDS = words(
    f"{SLOTS}|{AGENTS}|ALL|ANY|NONE|REST|M|[a-z]+ly|i|me|my|mine|we|us|they|them|their|he|she|him|her|it|that|this|"
    "these|those|there|then|which|one|both|all|either|neither|each|am|is|are|be|been|have|has|got|do|does|can|could|"
    "will|would|should|not|no|a|an|the|at|in|on|for|of|to|with|by|as|so|too|also|still|just|now|right|already|well|"
    "pretty|much|quite|very|slots?|times?|side|end|calendar|schedule|sounds?|looks?|seems?|said|says|told|think|way|"
    "meeting|errand|another|something|wide|solid|up|sorry|afraid|round|week|day"
)

HARD = words(
    "difficult|hard|tough|tricky|costly|expensive|inconvenient|painful|disruptive|awkward|challenging|problematic|"
    "pricey|pricy|steep|dear$|(?:a lot|a fortune|dearly|too much)(?=$| to | for )|(?:big|major|serious) (?:re)?shuffle|"
    "something (?:big|major|important)|(?:rather|prefer to) avoid|last resort|worst|not preferred|less preferred|"
    "tight|a (?:real |big )?(?:stretch|hassle|pain|nightmare)|burdensome|not (?:ideal|great|convenient|easy|cheap)|"
    "high cost"
)
EASY = words(
    "easy|easier|easiest|easily|cheap|cheaper|cheapest|inexpensive|trivial|painless|low cost|"
    "(?:tiny|small|minor|quick) (?:shuffle|reshuffle|move|change|cost|errand)"
)
MIDDLING = words("moderate(?! preference)|medium|middling|so so")
# The next few decide only in a reply, where a clause with no other cue is probably still an answer.
ASSENT = words(
    "(?:no reason )?why not|not (?:miss it|be better)|sure(?! (?:if|that|what|about))|absolutely|certainly|definitely|"
    "of course|gladly|great|perfect|perfectly|ideal|"
    "excellent|lovely|wonderful|brilliant|fantastic|awesome|super|grand|cool|splendid|yup|aye|affirmative|indeed|"
    "totally|happy|happily|love to|you bet|by all means|agreed?|accepted|deal|done|sold|go (?:for it|ahead)|"
    "(?:sounds|looks) like a plan|(?:pencil|put|sign|book|lock) (?:me|it) (?:in|down|up)|book it|be there|i can|"
    "(?:that|it) (?:does|is)$|i am$|think so|see you|not (?:see why not|mind|fussed|picky|bothered|wait)|"
    "(?:no|not a|not any|without a) (?:worries|bother|sweat|complaints?|difference|doubt)|not bad|"
    "nothing (?:on|there|then|planned|stopping)|same (?:here|for me)|you got it|spot on|roger|guess so"
)
REFUSAL = words(
    "avoid|avoiding|dodge|skip|skipping|drop|scratch|strike|forget|lose|ditch|exclude|nix|remove|(?:steer|stay|"
    "keep) (?:\\w+ )?"
    "(?:clear|away|off)|(?:leave|take|cross|rule|count|knock|sit) (?:\\w+ ){0,2}(?:out|off)|pass|nah|negative|wish|"
    "if only|struck out|elsewhere|some(?:thing|where) else|bad|(?:another|different|other) (?:time|slot|one|options?|"
    "times|slots)|"
    "exceptions?|snag|catch|bust|dead|hopeless|useless|stuck|jammed|unfree"
)
EVERY = words("all(?! right)|any|every\\w*|the lot|across the board|which|same")
REGRET = words("sorry|afraid|unfortunately|sadly|alas|regret|regrettably|apologies|shame|pity")
STALLING = words(
    "let me (?!know)\\w+|get back|(?:a|one|1) (?:moment|second|minute|sec)|not (?:\\w+ )?(?:understand|follow|catch|"
    "mean)|"
    "could not tell|for the delay|hold on|hang on|ask again|not found a time|private|confidential"
)
STRONGLY = words("very|really|extremely|incredibly|terribly|super|too|so|prohibitively|highly|quite|particularly")
MILDLY = words("slightly|somewhat|bit|little|mildly|tad|kind of|sort of")
