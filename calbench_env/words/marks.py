"""Replaces each number in a sentence with a mark that says what it is.

`A2_3_I` is agents 2 and 3 and the speaker, `C100` a cost, `R7` a score, `M` a meeting, and `X` any other number. `S0`
is the first group of slots, and `X1` the second if it only may be slots. `ALL`, `ANY`, `NONE` and `REST` stand for
every slot, any slot, no slot and those not named. `MOVE` is the moving of a meeting between the two slots that follow.
"""

import re
from collections.abc import Iterator
from functools import partial

from calbench_env.words.stances import AGENTS, CAN, CANNOT, HOLDS, JOIN
from calbench_env.words.tokens import ORDINALS, Rewrites, words

MOVES = r"\b(?:mov|shift|reschedul|push|relocat|bump)\w*"
_NUMBER = re.compile(r"\b\d+\b")


def _marking(mark: str, *patterns: str) -> Rewrites:
    """Make rules that put `mark` in the place of each number in a pattern's first group."""

    def replace(found: re.Match[str]) -> str:
        start, end = found.span(1)
        return found.string[found.start() : start] + _NUMBER.sub(mark, found[1]) + found.string[end : found.end()]

    return Rewrites(*((pattern, replace) for pattern in patterns))


_LINK = r"(?:, and|, or|,|and|or|/|-|to|through)"
_NUMBERS = rf"\d+(?: {_LINK} \d+){{0,40}}"
_ALONE = rf"\b(?! {_LINK} \d+\b(?! (?:[:=(]|->|costs?\b|is\b)))"
_AGENT = r"(?:agent|participant|player|seat)"
_PERSON = rf"(?:{AGENTS}|i|me|myself)"
_SEVERAL_AGENTS = f"{_AGENT}s (?:[=(] )?{_NUMBERS}|(?:participants|attendees) : {_NUMBERS}"
_ONE_OR_TWO_AGENTS = rf"{_AGENT} (?:id )?(?:= )?\d+(?: (?:and|or) \d+(?! (?:is|works?|costs|suits|looks|sounds)\b))?"
_PEOPLE = Rewrites(
    (rf"\b(?:{_SEVERAL_AGENTS}|{_ONE_OR_TWO_AGENTS})\b", lambda found: "A" + "_".join(_NUMBER.findall(found[0]))),
    (  # Several people form one subject if they start a clause, or follow one "for".
        rf"(?:^|(?<=[,;:] )|(?<=\bboth )|(?<=\bneither )|(?<=\bthat )|(?<=\bbut ))(?:{_PERSON} (?:, )?)+"
        rf"(?:and|nor) {_PERSON}\b|(?:(?<=\bfor )|(?<=\bsuits ))(?:{_PERSON} (?:, )?)+"
        rf"(?:and|or|nor) (?:for )?(?:{AGENTS}|me)\b(?! (?:is|can|has|said|says|does|it|slots?|\d+)\b)",
        lambda found: "A" + "_".join(name or "I" for name in re.findall(r"(\d+)|\b(?:i|me|myself)\b", found[0])),
    ),
)
_ID = "(?:meeting|errand|round|sweep|turn|step|task|item|id|phase|attempt|message|room|day|week|priority|rank|tier)"
_IDS = _marking(
    "X",
    rf"(?<!this )(?<!next )(?<!last )\b{_ID} (?:= |number |no )?(\d+(?: (?:of|/) \d+)?)\b",
    rf"\b{_ID}s ({_NUMBERS})\b",
    rf"(?:^|[,|(>] ){_ID} : (\d+(?: (?:of|/) \d+)?){_ALONE}",
    r"\b(?:option|plan|(?<=: )preference|(?:choice|proposal)(?= \d [:(=-])) ([1-5])\b",
)

_ROUGHLY = r"(?:(?:about|around|roughly|approximately|exactly|only|just|still|a|an extra|also) )*"
_THERE = r"(?:(?:of|for|at|in|on|to|clear|clearing|move|moving|free|freeing|it|that|there|me|my|the|errand|up) )*"
_AMOUNT = rf"{_ROUGHLY}(\d+)\b(?! (?:=|:|->|-|to|or) \d| (?:,|and) \d+(?:$| [,;]| or\b| and \d| respectively))"
_COSTS = _marking(
    r"C\g<0>",
    r"\b(?:costs?|costing|price|penalty|pay|pays|sets? \w+ back|runs? me|expensive at|cheap(?:er)? at) "
    rf"(?:(?:me|us|you|them|him|her|{AGENTS}|of|:|=) )*{_AMOUNT}",
    rf"\b(?:cost|price) {_THERE}(?:(?:slot )?\d+ )?(?:for (?:me|{AGENTS}) )?(?:is|would be|will be|:|=) {_AMOUNT}",
    r"(?:\b(?:is|be|takes?|for|a|at|only|just|has|have|with)|[(,:]) (\d+)(?= (?:points?|units?)\b| (?:extra )?"
    r"(?:cost\b(?! \w*\d| me| nothing)|to (?:move|clear|free|reschedule|shift)\b))",
)
_SHORTHAND = Rewrites(
    (r"\bmeeting (?:id |number |no )?X", "M"),
    (r"\b((?:scores?|rates?) (?:for )?(?:slot )?(?:\d+ )?(?:at|as|a|is|of|:) )(\d+)\b(?: (?:out of|/) 11)?", r"\1R\2"),
    (rf"\b((?:costs?|pays?) (?:me |us |you |them |{AGENTS} )?)nothing\b", r"\1C0"),
    (r"((?:\b(?:is|be|for|at|has|have|with)|[(,:]) )no(?= (?:extra )?cost\b)", r"\1C0"),
)
# As in "slot 1 costs 5, and slot 2 100".
_GAPPED = re.compile(r"(C\d+ (?:, and|,|and|;) (?:for )?(?:slot )?\d+) (?:it |is |at |only |just |, (?=\d+$))*(\d+)\b")
# As in "1 for slot 3 and 10 for slot 8".
_COST_FIRST = Rewrites(
    (r"\b(?<!slot )C?(\d+) (?:for|at|in) slot (\d+)(?= , | and | ;|$)", r"; slot \2 costs C\1"),
    (rf"\b(?<!slot )C?(\d+) (?:for|at|in) ({AGENTS})(?= , | and | ;|$)", r"; it costs \2 C\1"),
)

_COST = r"(?:cost\w*|penalty|price[ds]?|pay\w*|paid|total\w*|worth|budget|score|spent|saves?|incurs?|hit|me back)"
_MORE_OR_LESS = "only|just|about|around|roughly|an?|extra|another|under|over|below|above|(?:at )?(?:most|least)"
_COMES_TO = "to|up|down|more|less|than|so far|for me|still|comes|drops|there"
_FILLER = f"(?:me|us|you|them|{AGENTS}|of|is|was|be|would|will|{_MORE_OR_LESS}|{_COMES_TO}|[<>=+]+)"
_COUNTED = (
    r"(?:slot|participant|agent|attendee|errand|meeting|option|round|sweep|turn|message|time|conflict|commitment|thing|"
    r"choice|candidate|alternative|opening|window|suggestion|possibilitie|pick|vote|item|move|other|question|proposal|"
    r"reason|place|minute|min|second|hour|day|point|pt|unit|issue|problem|overlap)"
)
_ADJECTIVES = r"(?:(?:more|other|free|open|good|cheap|low|high|cost|busy|best|small|\w+(?:ble|ing|ive|ed|al|ly)) )"
_NOT_SLOTS = _marking(
    "X",
    # Costs that are too unclear for a statement: "costs under 5", "cost (1)", "3 is 1", "3 (1)", "1 for slot 3".
    rf"\bcosts? (?:are |of |me )?({_NUMBERS}) (?:, )?respectively",
    rf"(?:\bcosts =|\d (?:would |will )?cost(?: me)?) ({_NUMBERS})(?= [,;]|$)",
    rf"\b{_COST}(?: {_FILLER}){{0,5}} (\d+(?: (?:or|to|-|vs|instead of|rather than) \d+(?! costs?\b))?)\b"
    rf"(?! (?:= |: |is )\d+{_ALONE}| is\b)",
    rf"\b{_COST} (\d+) (?:[:=]|is\b)",
    rf"\b{_COST} [:(] (\d+){_ALONE}(?! (?:[:=(]|->))",
    rf"\b(?:{_COST}|scale)(?: ,| \w+){{0,2}} (?:from|of) (\d+(?: \( \w+ \))? (?:down )?to \d+)\b",
    r"(?<!slot )(?<!\d , )(?<!\d and )\b(\d+) (?:each\b(?! cost)|apiece|in total|to (?:move|clear)\b|for slot|"
    r"(?:extra |displacement )?cost\b(?! (?:me |is |of |[:=] )?[\dXCA]))",
    rf"\b\d+ (?:[:=]|is(?: only| just)?(?: a)?|are|would be|(?:for )?(?:only|just)|for) (\d+){_ALONE}(?! [:=])",
    r"(?:\b\d+ \(|\( (?:just|only)|\( [a-z]+ ,) (\d+) \)",
    # Counts: "3 free slots", "1 errand", "2 of us", "top 3".
    r"(?<!slot )(?!(?:(?<=last )|(?<=first ))\d+ (?:time )?slots|(?<=\d , )\d+ slots)"
    rf"\b(\d+(?: (?:or|to|-|of|out of|/) (?:the |my |our )?\d+)?) {_ADJECTIVES}{{0,2}}"
    rf"(?:(?:time )?{_COUNTED}s|people|left|ones|minute|min|hour|person|way)\b(?! \d)",
    r"(?<!slot )\b([2-4](?= more(?: [:,]|$))|(?<=\( )0(?= if free))",
    rf"(?<!slot )(?<!at )\b(1) {_ADJECTIVES}{{0,2}}{_COUNTED}\b(?! \d)",
    r"(?<!slot )(?<!\d and )\b(\d+(?: or \d+)?) (?:of (?:us|your?|them?|these|those|my|our|slots)|out of)\b",
    rf"\b(?:top|best(?= \d :)|all|these|those|other|us|X out of|of the) (\d+){_ALONE}(?! slot\b)",
    r"\b(?:the|my) (\d+) (?!slots?\b|is\b|works|and\b|or\b|to\b)[a-z]",
)
_EVERY_OTHER = "(?:every|any|all|each) (?:of )?(?:my |the )?(?:other|remaining) (?:X )?(?:slots?|times?)"
_ALL_ELSE = "the rest|all (?:the )?others|(?:everything|anything|all) (?:else|(?:before|after) that)"
_OTHER_SLOTS = "(?:other|remaining) slots(?= are)|(?:the|my) (?:other|remaining) slots(?= are| would| cost)"
_EVERY_SLOT = r"(?:every|any|all|each) (?:single |X )?(?:of )?(?:my |the )?(?:slots?|times?)(?! \d)"
_ALWAYS = "everything|any ?time|everywhere|whenever|always|all day|(?:my )?(?:whole|entire) (?:calendar|schedule)"
_NOTHING = "(?<!have )(?<!got )(?<!is )nothing(?! else| is (?:blocking|booked|in))"
_QUANTIFIERS = Rewrites(
    (rf"\b(?:{_EVERY_OTHER}|{_ALL_ELSE}|{_OTHER_SLOTS})\b", "REST"),
    (
        rf"\b(?:{_EVERY_SLOT}|{_ALWAYS}|(?<!have )(?<!got )anything|(?:all|any)(?= (?:but|except)))\b",
        lambda found: "ANY" if found[0].startswith(("any", "whenever")) else "ALL",
    ),
    (rf"\b(?:no (?:slots?|times?)(?! \d)|{_NOTHING}|none of (?:my|the) slots(?! \d))\b", "NONE"),
)
_SOURCE = r"(?:from|in|at|out of|:) (?:slot )?(?P<source>\d+)"
_TARGET = r"(?:over |back |up |down |and )?(?:to|into|->) (?:slot )?(?P<target>\d+)"
_TARGET_FIRST = r"to (?:slot )?(?P<target_first>\d+) from (?:slot )?(?P<source_last>\d+)"
_MOVE = re.compile(rf"{MOVES} (?P<thing>(?:(?:[a-z]+|[MX,():]) ){{0,10}}?)(?:{_SOURCE} {_TARGET}|{_TARGET_FIRST})\b")

_VERB_STEMS = "work|do|cost|look|seem|sound|suit|remain|stay|happen|fit|conflict|clash|win|beat|hold|need|get|require"
_PLURAL_NOUN = rf"(?!{_VERB_STEMS}|thank|slots|some|[a-z]+wards)[a-z]{{2,}}[^siau ]s\b"
_DATE = "january|february|march|april|june|july|august|(?:septem|octo|novem|decem)ber|[a-z]{3,}day"
_NTH = rf"(?:{'|'.join(ORDINALS)}|\d+th)"
# A question mark goes before numbers that the pricer charges for, but that are too doubtful for a statement.
_DOUBTFUL = Rewrites(
    (r"\b((?:switch|chang|revis|updat|swap|mov)\w*(?: [a-z]+){0,3} from) (?:slot )?(\d+) to ", r"\1 ? \2 for "),
    (rf"({MOVES}(?: (?!slots)[a-zX]+){{0,3}} \d+ to) (?:slot )?(?=\d)", r"\1 ? "),
    (r"(?:slot )?\b(\d+) (?:(?:--|,|sorry|no|oops|but) )+i meant? (?=(?:slot )?\d)", r"? \1 to be "),
    (r"(?<=\d) onwards? (?=(?:until|to|through) (?:slot )?\d)", " "),
    (r"(?<!\d )\buntil (?:slot )?(\d+)", r"before \1 ? \1"),
    (r"\b(prefer (?:slot )?\d+) to (?=(?:slot )?\d)", r"\1 over "),
    (rf"(?<!\S)((?<=slot )-|x|next|version|question|floor|{_DATE}) (?=\d)", r"\1 ? "),
    (r"(?<=at )(\d+) : (?=[0-5]\d|X)", r"? \1 : "),
    (rf"(?<!slot )(?<!\d - )(?<!\d to )\b((?:\d+ or )?(?!1 )\d+ {_PLURAL_NOUN})", r"? \1"),
    (r"\b(have|got) (?=\d+ (?!or|and|to|through)[a-z])", r"\1 ? "),
    (  # Without the word "slot", "first", "second" and "third" mostly put things in order.
        rf"\b(?:{_NTH}(?=(?: (?:,|and|or|the|{_NTH})){{0,9}} (?:time )?slots?\b(?! \d))|"
        rf"(?!first|second|third|0th){_NTH}\b(?! (?!and|or|is|are|works)[a-z]))",
        lambda found: f"? {ORDINALS.index(found[0]) if found[0] in ORDINALS else abs(int(found[0][:-2]) - 1)} then",
    ),
)

_N = r"(?:slot )?(\d+)"
_LATER = "(?:and|or) (?:later|up|above|after|beyond|higher|onwards?)"
_HALF = "half(?: of (?:the|my) (?:day|week|calendar|slots))?"
_STARTING = r"(?:from |starting (?:at |from )?)?(?:slots? )?(?<!\d - )(?<!\d to )(\d+)"
_ONWARDS = rf"(?:onwards?|forward|\+(?! \d)|on(?=$| [,;i])|{_LATER}(?! (?:slot )?\d)|(?:to|until|through) the end)"
_FROM = rf"from {_N} on(?! \w*(?:my|the))|(?:starting(?: at| from| with)?|>=) {_N}(?! (?:to|-|through))"
_OR_EARLIER = r"(?:and|or) (?:earlier|before|below|under|lower)(?! (?:slot )?\d)"
_OPEN_RANGES = [
    (words(pattern), closed)
    for pattern, closed in (
        (rf"between (?:slots? )?(\d+) and {_N}", "{0} - {1}"),
        (rf"(?:first|early|earlier|front) {_HALF}", "0 - {early}"),
        (rf"(?:second|last|latter|later|back) {_HALF}", "{late} - {last}"),
        (rf"after {_N} (?:and|but) before {_N}", "{after} - {before}"),
        (f"{_STARTING} {_ONWARDS}|{_FROM}", "{0} - {last}"),
        (rf"(?:slots? )?(\d+) {_OR_EARLIER}|(?<!\d )(?:up to|through|<=) (?:and including )?{_N}", "0 - {0}"),
        (rf"(?:after|past|beyond|above|(?:later|higher|greater) than|(?<=[a-z] )>) {_N}(?! >)", "{after} - {last}"),
        (rf"(?:before|below|under|prior to|(?:earlier|lower) than|(?<!\d )<) {_N}", "0 - {before}"),
        (r"(?:the |my )?first (\d+)(?: slots)?", "0 - {before}"),
        (r"(?:the |my )?(?:last|final) (\d+)(?: slots)?", "{from_end} - {last}"),
    )
]
_DETERMINER = "(?:(?:all|every|any) )?(?:(?:of )?(?:the|my) )?"
_NUMBERED = r"(?:s|(?: numbered)? (?:slot(?! \d)|slots|ones|numbers))"
_PARITY = re.compile(rf"\b{_DETERMINER}(even|odd){_NUMBERED}\b( (?:from |in )?(?:slots? )?(?=\d+ (?:-|to|through) ))?")
_SCOPED = re.compile(r"\b(?:ALL|ANY|slots?|(?<!not )all of) (?:from |in )?(?:slots? (?=\d)|(?=\d+ (?:-|to|through) ))")
_ITEM = r"(?:(?:time )?slots? (?:number |numbers |no |: )?)?\d+(?: (?:-|(?:up )?to|through|until) (?:slot )?\d+)?"
_LIST = words(rf"(?:(?P<kind>\?|EVEN|ODD) )?{_ITEM}(?: (?:{JOIN} (?:at |in |on )?)?{_ITEM})*")
_ITEMS = re.compile(rf"(?:{JOIN} )?(?:at |in |on )?{_ITEM}")
_SPAN = re.compile(r"(\d+)(?: (-|(?:up )?to|through|until) (?:slot )?(\d+))?")
_PLURAL_VERB = "are|work|do|cost|have|look|seem|sound|suit|remain|were"
_SINGULAR_VERB = "is|works|does|costs|has|looks|seems|sounds|suits|would|will|can|could|should|might|was"
_VERB = words(f"(?:(?:also|still|really|definitely|just|both|all) )?(?:{_PLURAL_VERB}|(?P<singular>{_SINGULAR_VERB}))")
_TAKES_SLOTS = re.compile(r"\b(?:at|in|on|for|do|make|take|except|about|with|are|is|suggest|propose|prefer) $")
_CLAUSE_START = re.compile(r"(?:[,;(]|\b(?:but|and|that|because|since))(?= )")


def mark(text: str, num_slots: int) -> tuple[str, list[tuple[int, ...]]]:
    """Return the marked sentence, and the slots of each of its groups."""
    groups: list[tuple[int, ...]] = []

    def group(found: re.Match[str]) -> str:
        kind, numbers = found["kind"], [int(number) for number in _NUMBER.findall(found[0])]
        # "3 are free" is a count, "12/25" is a date, and "9-5" is in hours.
        is_count = found[0].isdigit() and re.match(r" are\b(?! my)", found.string[found.end() :])
        descends = any(last and int(last) < int(first) for first, _, last in _SPAN.findall(found[0]))
        doubtful = kind == "?" or is_count or descends or (found[0][0].isdigit() and max(numbers) > num_slots)
        if doubtful and min(numbers) >= num_slots:
            return found[0].removeprefix("? ")
        marks = []
        for part in _split_list(found):
            slots = dict.fromkeys(_slots_in(part, num_slots))
            groups.append(tuple(slots if kind in (None, "?") else (n for n in slots if n % 2 == (kind == "ODD"))))
            marks.append(f"{'X' if doubtful else 'S'}{len(groups) - 1}")
        return " ; ".join(marks)

    text = re.sub(r"\b(?:last|final) (?=(?:time )?slot\b(?! \d| (?:i|you|we)\b))", f"{num_slots}th ", text)
    if re.search(rf"\d| no|{_NTH}", text):
        text = _DOUBTFUL(_MOVE.sub(_move, _NOT_SLOTS(_mark_amounts(_SHORTHAND(_IDS(_PEOPLE(text)))))))
    text = _QUANTIFIERS(text)
    for pattern, closed in _OPEN_RANGES if re.search(r"\b\d|half", text) else ():
        text = pattern.sub(partial(_close_range, closed=closed, num_slots=num_slots), text)
    text = _PARITY.sub(lambda found: f"{found[1].upper()} slots {'' if found[2] else f'0 - {num_slots - 1}'}", text)
    return _LIST.sub(group, _SCOPED.sub("slots ", text)), groups


def _mark_amounts(text: str) -> str:
    """Mark the costs and scores, and put each after its slot, as in "slot 3 costs C100"."""
    text = _COSTS(text)
    if re.search(r"\bcosts?\b", text) and len(re.findall(r"\d (?:for|at|in) (?:slot|A|me)", text)) > 1:
        text = _COST_FIRST(text)
    while (filled := _GAPPED.sub(r"\1 costs C\2", text)) != text:
        text = filled
    return text


def _move(found: re.Match[str]) -> str:
    source, target = found["source"] or found["source_last"], found["target"] or found["target_first"]
    if re.search("meeting|M", found["thing"]):
        return f"MOVE slots {source} and {target} {found['thing'].strip()}"
    return f"clear slot {source} ? {target} {found['thing']}".strip()


def _close_range(found: re.Match[str], closed: str, num_slots: int) -> str:
    """Give a range both its ends: "after 9" becomes "slots 10 - 15"."""
    numbers = [int(number) for number in found.groups() if number is not None] or [0]
    ends = {"after": numbers[0] + 1, "before": numbers[-1] - 1, "from_end": num_slots - numbers[0]}
    ends |= {"early": num_slots // 2 - 1, "late": num_slots // 2, "last": num_slots - 1}
    start, end = map(int, closed.format(*numbers, **ends).split(" - "))
    if numbers[0] > num_slots and not re.search("first|last|final", found[0]):
        return "X"
    return f"slots {max(start, 0)} - {min(end, num_slots - 1)}" if start <= end else f"? {numbers[0]} , {numbers[-1]}"


def _slots_in(text: str, num_slots: int) -> Iterator[int]:
    for first, link, last in _SPAN.findall(text):
        start, end = int(first), int(last or first)
        is_range = start < end and not (link == "-" and end >= 2 * num_slots)  # "3 - 100" is a slot and its cost.
        yield from range(start, min(end + 1, num_slots)) if is_range else (n for n in (start, end) if n < num_slots)


def _split_list(found: re.Match[str]) -> list[str]:
    """Split a list whose end is the subject of the next clause, as in "free at 3, and 4 and 5 are blocked"."""
    before = found.string[max(0, found.start() - 200) : found.start()]
    items = [item[0] for item in _ITEMS.finditer(found[0])]
    verb = _VERB.match(found.string, found.end() + 1)
    if not verb or len(items) == 1:
        return [found[0]]
    if len(items) == 2 and items[1].startswith(", and"):
        return items
    clause = _CLAUSE_START.split(before)[-1]
    if not (_TAKES_SLOTS.search(before) and any(cue.search(clause) for cue in (CAN, CANNOT, HOLDS))):
        return [found[0]]
    starts = (place for place, item in enumerate(items) if place and ("slots" in item or item.startswith(", and")))
    cut = len(items) - 1 if verb["singular"] else next(starts, max(1, len(items) - 2))
    return [" ".join(items[:cut]), " ".join(items[cut:])]
