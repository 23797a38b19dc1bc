"""Tells slots from other numbers, and finds the slots that a range or a list names."""

import re
from collections.abc import Iterator
from functools import partial

from calbench_env.words.tokens import cells_of, words

AGENTS = r"A\d+(?:_\d+|_I)*"
"""The mark for some agents: `A2_3` is agents 2 and 3. The reader adds `_I` for the speaker."""

NUMBER = re.compile(r"\b\d+\b")
_JOIN = r"(?:, and|, or|,|and|or|/|-|to|through)"
_LIST = rf"\d+(?: {_JOIN} \d+){{0,40}}"
_AGENT = r"(?:agent|participant|player|seat)"
_AGENTS = re.compile(
    rf"\b(?:{_AGENT}s (?:[=(] )?{_LIST}|(?:participants|attendees) : {_LIST}|"
    rf"{_AGENT} (?:id )?(?:= )?\d+(?: (?:and|or) \d+(?! (?:is|works?|costs|suits|looks|sounds)\b))?)\b"
)
_ID = (
    r"(?:meeting|mtg|errand|round|sweep|turn|step|task|item|id|phase|attempt|message|room|day|week|priority|rank|tier)"
)
_COST = (
    r"(?:cost(?:s|ing)?|penalty|price[ds]?|pay(?:ing|s)?|paid|total(?:s|ing)?|worth|budget|score|spent|saves?|absorb|"
    r"incurs?|a hit|sets? \w+ back)"
)
_FILLER = (
    r"(?:me|us|you|them|A[\d_]+|of|is|was|be|would|will|only|just|about|around|roughly|a|an|extra|another|under|over|"
    r"below|above|most|least|at(?= most| least)|to|up|down|more|less|than|so|far|for(?= me| us)|still|stays|comes|"
    r"drops|there|[<>]=?|=|\+)"
)
_COUNTED = (
    r"(?:slot|participant|agent|attendee|errand|meeting|option|round|sweep|turn|message|time|conflict|commitment|thing|"
    r"choice|candidate|alternative|opening|window|suggestion|possibilitie|pick|vote|item|move|other|question|proposal|"
    r"reason|place|minute|min|second|hour|day|point|pt|unit)"
)
_ADJECTIVE = (
    r"(?:more|other|free|open|good|cheap|low|high|cost|busy|\w+(?:ble|ing|ive|ed|al)|best|backup|small|prior|time)"
)
_COUNT = r"\d+(?: (?:or|to|-|of|out of|/) (?:the |my |our )?\d+)?"
_ALONE = rf"\b(?! {_JOIN} \d+\b(?! (?:[:=(]|->|costs?\b|is\b)))"
# In each pattern, the numbers of the group `hide` are hidden.
_NOT_SLOTS = [
    re.compile(pattern)
    for pattern in (
        # Ids: "round 2 of 5", "meetings 1 and 2", "option 1:".
        rf"(?<!this )(?<!next )(?<!last )\b{_ID} (?:= )?(?P<hide>\d+(?: (?:of|/) \d+)?)\b",
        rf"\b(?:{_ID}s (?P<hide>{_LIST}))\b",
        rf"(?:^|[,|(>] ){_ID} : (?P<hide>\d+(?: (?:of|/) \d+)?){_ALONE}",
        r"\b(?:option|plan|(?:choice|proposal)(?= \d [:(=-])) (?P<hide>[1-5])\b",
        # Costs: "cost 1 and 2 respectively", "costs me 2", "cost (1)", "zero cost", "3 is 1", "3 (1)", "1 for slot 3".
        rf"\bcosts? (?:are |of |me )?(?P<hide>{_LIST}) (?:, )?respectively",
        rf"\bcosts = (?P<hide>{_LIST})\b(?! [:=])",
        rf"\d (?:would |will )?cost (?:me )?(?P<hide>{_LIST})(?= [.;!]|$)",
        rf"\b{_COST}(?: {_FILLER}){{0,5}} "
        r"(?P<hide>\d+(?: (?:or|to|-|vs|instead of|rather than) \d+(?! costs?\b))?)\b"
        rf"(?! (?:= |: |is )\d+{_ALONE}| is\b)",
        rf"\b{_COST} (?P<hide>\d+) (?:[:=]|is\b)",
        rf"\b{_COST} [:(] (?P<hide>\d+){_ALONE}(?! (?:[:=(]|->))",
        rf"\b{_COST} (?:\w+ ){{0,2}}from (?P<hide>\d+ (?:down )?to \d+)\b",
        r"(?<!slot )(?<!\d , )(?<!\d and )\b(?P<hide>\d+) (?:extra |displacement )?"
        r"(?:cost\b(?! (?:me |is |of |[:=] )?[\dXCA])|each\b(?! cost)|apiece|in total|to (?:move|clear)\b)",
        r"\b\d+ (?:[:=]|is(?: only| just)?(?: a)?|are|it's|would be|(?:for )?(?:only|just)|for) "
        rf"(?P<hide>\d+){_ALONE}(?! [:=])",
        r"(?:\b\d+ \(|\( (?:just|only)|\( [a-z]+ ,) (?P<hide>\d+) \)",
        r"(?<!slot )\b(?P<hide>\d+) for slot\b",
        r"\b(?:score|scale)(?: ,)? (?:from|of) (?P<hide>\d+(?: \( \w+ \))? to \d+)\b",
        # Counts: "3 free slots", "1 errand", "2 of us", "top 3".
        rf"(?<!slot )(?!(?:(?<=last )|(?<=first ))\d+ (?:time )?slots|(?<=\d , )\d+ slots)\b(?P<hide>{_COUNT}) "
        rf"(?:{_ADJECTIVE} ){{0,2}}(?:{_COUNTED}s|people|left|ones)\b(?! \d)",
        r"(?<!slot )\b(?P<hide>\d+) (?:minute|min|hour|person|way)\b",
        rf"(?<!slot )(?<!at )\b(?P<hide>1) (?:{_ADJECTIVE} ){{0,2}}{_COUNTED}\b(?! \d)",
        r"(?<!slot )(?<!\d and )\b(?P<hide>\d+(?: or \d+)?) (?:of (?:us|your?|them?|these|those|my|our)|out of)\b",
        rf"\b(?:top|all|these|those|other|us|out of|of the) (?P<hide>\d+){_ALONE}(?! slot\b)",
    )
]

_AFTER_ARTICLE = re.compile(rf"\b(?:the|my) (?P<hide>\d+){_ALONE}(?! slot\b)")
_COST_ARROW = re.compile(r"\b\d+ -> (?P<hide>\d+)\b")
_COST_PAIR = re.compile(r"(?:^|\( )\d+ , (?P<hide>\d+)(?= \)|$)")
_OTHER_HEADING = re.compile(rf"\b(?:{_COST}|{_ID}|count|order|no|agent \d+|me|mine)\b")
MOVING = re.compile(r"\b(?:mov(?:e|es|ed|ing)|shift|resched|push|bump|relocat|swap|switch|chang|slid)")

_N = r"(?:slot )?(\d+)"
_LATER = "(?:and|or) (?:later|up|above|after|beyond|higher|onwards?)"
_OPEN_RANGES = [
    (words(pattern), closed)
    for pattern, closed in (
        (rf"after {_N} (?:and|but) before {_N}", "{after} - {before}"),
        (
            rf"(?:from |starting (?:at |from )?)?(?:slots? )?(?<!\d - )(?<!\d to )(\d+) (?:onwards?|forward|"
            rf"\+(?! \d)|on(?=$| [,;i])|{_LATER}(?! (?:slot )?\d)|(?:to|until|through) the end)|"
            rf"from {_N} on(?! \w*(?:my|the))|(?:starting(?: at| from| with)?|>=) {_N}(?! (?:to|-|through))",
            "{0} - {last}",
        ),
        (
            r"(?:slots? )?(\d+) (?:and|or) (?:earlier|before|below|under|lower)(?! (?:slot )?\d)|"
            rf"(?<!\d )(?:up to|through|<=) (?:and including )?{_N}",
            "0 - {0}",
        ),
        (rf"(?:after|past|beyond|above|(?:later|higher|greater) than|(?<=[a-z] )>) {_N}(?! >)", "{after} - {last}"),
        (rf"(?:before|below|under|prior to|(?:earlier|lower) than|(?<!\d )(?:<|until)) {_N}", "0 - {before}"),
        (r"(?:the |my )?first (\d+)(?: slots)?", "0 - {before}"),
        (r"(?:the |my )?(?:last|final) (\d+)(?: slots)?", "{from_end} - {last}"),
    )
]
_BETWEEN = words(rf"between (?:slots? )?(\d+) and {_N}")
_HALF = words(
    "(?:(first|early|earlier|front)|second|last|latter|later|back) half(?: of (?:the|my) (?:day|week|calendar|slots))?"
)
PARITY = words(
    r"(?:(?:all|every|any) )?(?:(?:of )?(?:the|my) )?(even|odd)(?:s|(?: numbered)? (?:slots|slot(?! \d)|ones|numbers))"
)
_SPAN = re.compile(r"\b(\d+)(?: (-|(?:up )?(?:to|through|thru|until|till)) (?:slot )?(\d+))?\b")


def mark_agents(text: str) -> str:
    return _AGENTS.sub(lambda found: "A" + "_".join(NUMBER.findall(found[0])), text)


def hide_other_numbers(text: str) -> str:
    """Replace the numbers that are clearly ids, costs or counts with `X`."""
    for pattern in _NOT_SLOTS if NUMBER.search(text) else ():
        text = pattern.sub(_hide, text)
    return text


def _hide(found: re.Match[str]) -> str:
    """Return the match with `X` for each number in its group `hide`."""
    start, end = found.span("hide")
    return found.string[found.start() : start] + NUMBER.sub("X", found["hide"]) + found.string[end : found.end()]


def only_slots(lines: list[str]) -> Iterator[str]:
    """For the pricer: hide every number that is no slot, including the costs that the reader turns into statements."""
    about_costs = in_pairs = False
    for line in _rows(lines):
        about_costs |= "cost" in line
        in_pairs |= "slot , cost" in line
        line = _COST_PAIR.sub(_hide, line) if in_pairs else line
        line = _AFTER_ARTICLE.sub(_hide, hide_other_numbers(mark_agents(line)))
        yield _COST_ARROW.sub(_hide, line) if about_costs and not MOVING.search(line) else line


def _rows(lines: list[str]) -> Iterator[str]:
    """In a table, a column's heading or a row's first cell says what its numbers are."""
    headings: list[str] = []
    for line in lines:
        cells = cells_of(line)
        if len(cells) < 2:
            headings = []
        elif not headings:
            headings = cells
        elif "slot" in (headings[0] or headings[1]) and _is_other(cells[0]) and not NUMBER.search(cells[0]):
            line = NUMBER.sub("X", line)
        elif not any(map(NUMBER.fullmatch, headings)):
            line = " | ".join(map(_cell, cells, headings + [""] * (len(cells) - len(headings))))
        yield line


def _is_other(heading: str) -> bool:
    return "slot" not in heading and bool(_OTHER_HEADING.search(heading))


def _cell(cell: str, heading: str) -> str:
    if heading == "agent" and cell.isdigit():
        return f"agent {cell}"
    return NUMBER.sub("X", cell) if "slot" not in cell and _is_other(heading) else cell


def close_ranges(text: str, num_slots: int) -> str:
    """Give each range both its ends: "after 9" becomes "slots 10 - 15"."""
    text = _BETWEEN.sub(r"slots \1 through \2", text)
    early, late = f"slots 0 - {num_slots // 2 - 1}", f"slots {num_slots // 2} - {num_slots - 1}"
    text = _HALF.sub(lambda found: early if found[1] else late, text) if num_slots > 1 else text
    for pattern, closed in _OPEN_RANGES if NUMBER.search(text) else ():
        text = pattern.sub(partial(_close_range, closed=closed, num_slots=num_slots), text)
    return text


def _close_range(found: re.Match[str], closed: str, num_slots: int) -> str:
    numbers = [int(number) for number in found.groups() if number is not None]
    ends = {"after": numbers[0] + 1, "before": numbers[-1] - 1, "from_end": num_slots - numbers[0]}
    start, end = map(int, closed.format(*numbers, last=num_slots - 1, **ends).split(" - "))
    if numbers[0] > num_slots and not re.search("first|last|final", found[0]):
        return "X"
    # An empty range still names slots, as one outside the calendar does.
    return f"slots {max(start, 0)} - {min(end, num_slots - 1)}" if start <= end else f"slot {num_slots}"


def spans(text: str, num_slots: int) -> Iterator[range]:
    """Yield the slots of each number or closed range in the text, as far as they are in the calendar."""
    for first, link, last in _SPAN.findall(text):
        start, end = int(first), int(last or first)
        is_cost = link == "-" and end >= 2 * num_slots  # As in "3 - 100".
        yield range(start, min(start if is_cost else end, num_slots - 1) + 1)
