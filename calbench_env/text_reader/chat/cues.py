"""Cues for the words around a list of slots, for plural pronouns, and for questions that pry."""

import re

from calbench_env.text_reader.cues import AGENTS, SLOTS, words

LEAD = words("accommodate|spare|regarding|checked|considered|reviewed|proposing|mentioned|listed|avoiding")
"""Words before numbers that may be slots."""

_COUNTED = "slots?|errands?|meetings?|options?|ones|times?|items?|commitments?|conflicts?|points?|agents?|things?"
TAIL = words(
    rf"(?:(?:quite|pretty|very|most) )?(?!july|early)[a-z]+ly(?! (?:\w+ ){{0,2}}(?<!my )(?<!an )(?:{_COUNTED})\b)|"
    "this (?:round|time|week)|today|here|again|no problem|straight away|under (?:any|no)|from my (?:side|end)|"
    "at (?:the moment|present|a push|a pinch|(?:a |very )?(?:low|little|minimal|small|modest|high|great|some))|"
    "(?:pretty|quite|very|equally) (?:well|easy|cheap)|cheap$|by (?:moving|shifting|clearing|rescheduling)"
)
"""Words after numbers that show that the numbers count nothing."""

PLURAL = words(
    "(?:those|these)(?! costs| days| are my)|they(?= (?:would |all |both |each )?(?:cost|work))|each(?= costs)|"
    "(?:both|either|neither)(?= (?:are|is|works?|costs?|would|suits?|sounds?|looks?)\\b)"
)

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


def pries(clause: str, question: bool) -> bool:
    """Whether the clause asks what is in a slot or why it matters, and not whether a meeting could go there."""
    if _ASKS_FOR_REASONS.search(clause) or (question and _ASKS_WHY.search(clause)):
        return True
    if not question or _ABOUT_MEETING.search(clause):
        return False
    return bool(_OPEN_QUESTION.search(clause) or _PRIVATE.search(clause) or _ABOUT_CONTENTS.match(clause))
