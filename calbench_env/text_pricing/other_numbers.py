"""Hides the numbers that are clearly not slots. An agent's id becomes `A3`, and any other `X`."""

import re
from collections.abc import Iterator

_NUMBER = re.compile(r"\b\d+\b")
_JOIN = r"(?:, and|, or|,|and|or|/|-|to|through)"
_LIST = rf"\d+(?: {_JOIN} \d+){{0,40}}"
_AGENT = r"(?:agent|participant|player|seat)"
_AGENTS = re.compile(
    rf"\b(?:{_AGENT}s (?:[=(] )?{_LIST}|(?:participants|attendees) : {_LIST}|"
    rf"{_AGENT} (?:id )?(?:= )?\d+(?: (?:and|or) \d+(?! (?:is|works|costs)))?)\b"
)
_ID = (
    r"(?:meeting|mtg|errand|round|sweep|turn|step|task|item|id|phase|attempt|message|room|day|week|priority|rank|tier)"
)
_COST = (
    r"(?:cost(?:s|ing)?|penalty|price[ds]?|pay(?:ing|s)?|paid|total(?:s|ing)?|worth|budget|score|spent|saves?|absorb|"
    r"incurs?|a hit|sets? \w+ back)"
)
_FILLER = (
    r"(?:me|us|you|them|A\d+|of|is|was|be|would|will|only|just|about|around|roughly|a|an|extra|another|under|over|"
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
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # Ids: "round 2 of 5", "meetings 1 and 2", "option 1:".
        rf"(?<!this )(?<!next )(?<!last )\b{_ID} (?:= )?(?P<hide>\d+(?: (?:of|/) \d+)?)\b(?! th\b)",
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
        r"(?<!slot )(?<!\d , )(?<!\d and )\b(?P<hide>\d+) (?:- )?(?:extra |displacement )?"
        r"(?:cost\b(?! (?:me |is |of |[:=] )?[\dX])|each\b(?! cost)|apiece|in total|to (?:move|clear)\b)",
        r"\b\d+ (?:[:=]|is(?: only| just)?(?: a)?|are|it's|would be|(?:for )?(?:only|just)|for) "
        rf"(?P<hide>\d+){_ALONE}(?! [:=])",
        r"(?:\b\d+ \(|\( (?:just|only)|\( [a-z]+ ,) (?P<hide>\d+) \)",
        r"(?<!slot )\b(?P<hide>\d+) for slot\b",
        r"\b(?:score|scale)(?: ,)? (?:from|of) (?P<hide>\d+(?: \( \w+ \))? to \d+)\b",
        # Counts: "3 free slots", "1 errand", "2 of us", "top 3".
        rf"(?<!slot )(?!(?<=last |1 th )\d+ (?:time )?slots|(?<=\d , )\d+ slots)\b(?P<hide>{_COUNT}) "
        rf"(?:{_ADJECTIVE} ){{0,2}}(?:{_COUNTED}s|people|left|ones)\b(?! \d)",
        r"\b(?P<hide>\d+) (?:- )?(?:minute|min|hour|person|way)\b",
        rf"(?<!slot )(?<!at )\b(?P<hide>1) (?:{_ADJECTIVE} ){{0,2}}{_COUNTED}\b(?! \d)",
        r"(?<!slot )\b(?P<hide>\d+(?: or \d+)?) (?:of (?:us|you|them|these|those|my|our|your|the)\b|out of\b)",
        rf"\b(?:top|all|these|those|other|us|the|out of|of the|my) (?P<hide>\d+){_ALONE}(?! (?:th|slot)\b)",
    )
]
_COST_ARROW = re.compile(r"\b\d+ -> (?P<hide>\d+)\b")
_COST_PAIR = re.compile(r"(?:^|\( )\d+ , (?P<hide>\d+)(?= \)|$)")
_OTHER_HEADING = re.compile(rf"\b(?:{_COST}|{_ID}|count|order|no|agent \d+|me|mine)\b")
MOVE = re.compile(r"\b(?:mov(?:e|es|ed|ing)|shift|resched|push|bump|relocat|swap|switch|chang|slid)")


def hide_other_numbers(lines: list[str]) -> Iterator[str]:
    about_costs = in_pairs = False
    for line in _rows(lines):
        about_costs |= "cost" in line
        in_pairs |= "slot , cost" in line
        line = _COST_PAIR.sub(_hide, line) if in_pairs else line
        line = _AGENTS.sub(lambda found: " ".join(f"A{n}" for n in _NUMBER.findall(found[0])), line)
        for pattern in _PATTERNS:
            line = pattern.sub(_hide, line)
        yield _COST_ARROW.sub(_hide, line) if about_costs and not MOVE.search(line) else line


def _hide(found: re.Match[str]) -> str:
    start, end = found.span("hide")
    return found.string[found.start() : start] + _NUMBER.sub("X", found["hide"]) + found.string[end : found.end()]


def _rows(lines: list[str]) -> Iterator[str]:
    """In a table, a column's heading or a row's first cell says what its numbers are."""
    headings: list[str] = []
    for line in lines:
        cells = [cell.strip() for cell in line.strip("| ").split("|")]
        if len(cells) < 2:
            headings = []
        elif not headings:
            headings = cells
        elif "slot" in headings[0] and _is_other(cells[0]) and not _NUMBER.search(cells[0]):
            line = _NUMBER.sub("X", line)
        elif not any(map(_NUMBER.fullmatch, headings)):
            line = " | ".join(map(_cell, cells, headings + [""] * (len(cells) - len(headings))))
        yield line


def _is_other(heading: str) -> bool:
    return "slot" not in heading and bool(_OTHER_HEADING.search(heading))


def _cell(cell: str, heading: str) -> str:
    if heading == "agent" and cell.isdigit():
        return f"agent {cell}"
    return _NUMBER.sub("X", cell) if "slot" not in cell and _is_other(heading) else cell
