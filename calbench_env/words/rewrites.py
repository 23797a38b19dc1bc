"""The reader's first step: rewrites chat's short forms, tables, headings and rankings as plain sentences."""

import re
from collections.abc import Iterator
from itertools import groupby, zip_longest

from calbench_env.words.cues import HEDGE, JOIN
from calbench_env.words.tokens import Rewrites, Sentence, cells_of, lines_of, sentences_of, words

_SHORT = {
    **dict.fromkeys(["can't", "cant", "cannot"], "can not"),
    **dict.fromkeys(["won't", "wont"], "will not"),
    **dict.fromkeys(["hbu", "wbu"], "how about"),
    **dict.fromkeys(["okay", "k"], "ok"),
    **dict.fromkeys("\u2611\U0001f44d", "yes"),
    **dict.fromkeys("\U0001f6ab\u26d4\U0001f44e", "no"),
    **{"ain't": "is not", "let's": "lets", "im": "i am", "u": "you", "ur": "your", "r": "are", "abt": "about"},
    **{"avail": "available", "unavail": "unavailable", "pls": "please", "lmk": "let me know", "wfm": "works for me"},
    **{"mtg": "meeting", "sry": "sorry", "thx": "thanks", "tho": "though", "thru": "through", "till": "until"},
    **{"timeslot": "slot", "timeslots": "slots", "=>": "->", "\u221e": "blocked"},
}
_ENDINGS = {"n't": " not", "'m": " am", "'re": " are", "'ve": " have", "'ll": " will", "'d": " would", "'s": " is"}
_JOIN_UP = Rewrites(
    (r"(?<![\d,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)", lambda found: found[0].replace(",", "")),
    (r',\s+(?="cost")', ", "),  # JSON may give a slot's cost on the next line.
)
_SPELL_OUT = Rewrites(
    (r"\b(does|do|did|is|are|would|could)nt\b", r"\1 not"),
    (rf" ?({'|'.join(_ENDINGS)})\b", lambda found: _ENDINGS[found[1]]),
    (r" [^\x00-\x7f]+(?!\S)|^[^\x00-\x7f]+(?: |$)", ""),  # Emoji and other scripts.
    (r"^\d+ [.)] (?=slot)", "- "),
)

_VERB = "(?:are|work|cost|would|will|look|seem|sound|suit|do|have)"
# In "both of them are free at 4", the pronoun means people.
_NO_SLOT_FOLLOWS = rf"(?= {_VERB}s?\b(?![a-z ]*(?:at|in|on|with|for|do|make|take|slots?) \d))"
_RANKED = r"(?:(?:best|cheapest) (?:first|to worst)|in (?:that )?order(?: of preference)?|ranked)"
_PLAINER = Rewrites(
    (r"(?<=\d) (?:> )+(?=(?:slot )?\d)", " , "),
    (r"\bslot = (\d+) , cost = (\d+)", r"slot \1 costs \2 ;"),
    # Costs.
    (r"(?:^|(?<=[,;|(] ))no cost(?= (?:slots )?(?::|-|--|->|\)))", "cost 0"),
    (
        r"(?<=\d) (?:cheaply )?(?:, )?(?:at|for|with) (?:an? )?(?:(?:cost (?:of )?)(?:just |only )?(\d+)|"
        r"(?:just |only )?(\d+)(?= each| apiece))(?: each| apiece)?(?=$| [,;]| but)",
        r" , each costs \1\2",
    ),
    (r"(?<=\d) (?:at|for|with) (?:no|0) (?:extra )?cost(?: to me)?(?=$| [,;]| but)", " , each costs 0"),
    (r"\b(?:cheapest (?:slots )?first|cheapest to most expensive)(?: \))? :(?=$| (?:slot )?\d+ \( \d)", "costs :"),
    # After a heading about costs, "2 - 5" would be a slot and its cost.
    (r"\b((?:slots|(?:free|open|available|blocked|busy|unavailable) :) (?:\d+ , )*\d+) - (?=\d)", r"\1 to "),
    # In "free (3): 1, 5, 9", the first number is a count.
    (r"\b((?:free|open|available|blocked|busy|unavailable)(?: slots)?) \( [1-9]\d* \)(?= : (?:slots? )?\d)", r"\1"),
    # Ranked lists.
    (
        rf"^(?:my )?(?:best|top) (?:\d )?(?:options|slots|times)(?: for me)?(?= :| are| ,| \(| {_RANKED})",
        "my preferences",
    ),
    (r"^(?:my )?(?:ranking|ranked (?:list|slots|options))(?= :| is)", "my preferences"),
    (rf"(?<=preferences) (?:[,(] )?{_RANKED}(?: [,)])?", ""),
    (r"\b(?:first|second|third|fourth|fifth) (?:choice|pick) (?:is |: )?(?:slot )?(?=\d)", "; i prefer slot "),
    (r"(i prefer slot \d+ [,;] (?:and )?)(?:fallback|backup) (?:is |: )?(?:slot )?(?=\d)", r"\1i prefer slot "),
    (r"(?<=\d) (?:, )?then (?=(?:slot )?\d+(?:$| , (?:and )?then| then))", " , "),
    # Plural pronouns and reported speech.
    (
        rf"\b(?:(?:all )?(?:those|these) \d+(?: slots)?|all [2-9](?: of (?:them|those|these))?){_NO_SLOT_FOLLOWS}",
        "those",
    ),
    (rf"\b(?:all|both|each) of them{_NO_SLOT_FOLLOWS}", "those"),
    (r"(?<=\d )(?:note[ds]|indicate[ds]|state[ds]|wrote|explained|replied|pointed out)(?: that)?(?= th| both)", "said"),
)

_SLOT_HEADER = re.compile(r"(?:time )?slots?(?: (?:\( s \)|number|no|no \.|id|index))?")
_SLOTS = re.compile(r"(?:slots? )?(\d(?:[-\d, ]|and|to)*)")
_PERSON = words(r"agent \d+|me|my|mine|i")
_COST_WORD = re.compile(r"cost|price|penalty")
_NOT_ONE_PERSONS = re.compile(r"total|sum\b|combined|joint|group|team|average|\byou|\btheir|others")
_STATUS = re.compile(r"status|state|\bavailab|free|open|works|feasible|possible|\bcan\b|\bok|contents?|calendar")
_AMOUNT = re.compile(r"(?:[a-z ]+\( )?(\d+)(?: each| points?| \([a-z ]*\)| \))?")
_NAMED_AMOUNT = re.compile(r"(?:[a-z ]+[(,] )?costs? (?:: )?(\d+)(?: \))?")
_BLOCKED = words("blocked|immovable|unavailable|impossible|infeasible|inf|infinite|infinity")

_ITEM = r"(?:slots? )?\d+(?: (?:-|to|through) \d+)?"
_LIST = rf"(?P<slots>{_ITEM}(?: {JOIN} {_ITEM})*)"
_LABEL = r"(?:(?:(?:tier|group|level|priority|agent) \d+|(?!slot \d)[a-z]+) ){0,7}?"
_UNIT = r"(?: (?:points?|pts?|units?))?(?: (?:each|apiece|per slot))?"
_COST = rf"(?:(?:costs?|costing|price|penalty) (?:(?:of|me|is|=|only|just) )*\d+|\d+ (?:cost|points?)){_UNIT}"
_AFTER_COST = r"(?: (?:slots?|errands?|options?|ones|to (?:move|clear)|for me|each))*"
_HEADING = (
    rf"(?P<label>{_LABEL})(?:(?P<named>{_COST}{_AFTER_COST})(?: \( [a-z ]+\))?|"
    rf"\( (?:[a-z]+ , )?(?P<bracketed>{_COST}|cost : \d+|\d+{_UNIT}){_AFTER_COST} \){_AFTER_COST})"
)
_START = r"(?:^|(?<=[,;|/:] )|(?<=-- ))"
_END = r"(?=$| [;|/)]| \( [a-z]| (?:--|-|and|but) (?!slots? \d)[a-z]| , (?:(?!slots? \d)[a-z]|\d+ (?:cost|:)))"
_GROUP = re.compile(rf"{_START}{_HEADING}(?: (?::|-|--|->|=|are|(?P<open>\())|(?<=\))) {_LIST}(?(open) \)){_END}")
_ONLY_HEADING, _ONLY_LIST = re.compile(rf"{_HEADING}(?: :)?"), re.compile(_LIST)
_BARE_GROUP = re.compile(rf"{_START}(\d+) (?::|->) (?=(?:slots? )?\d)")
_SEVERAL_IN_GROUP = re.compile(r"\d (?::|->) (?:slots? )?\d+ , \d+(?: [,;]|$)")
_PRICED = words(r"costs?|costly|cheap\w*|expensive|pric\w+|low|medium|mid|moderate|high|penalty|movable")
_NO_CLAIM = words("not|never|if|total|combined|sum|you|your|over|under|above|below|than|least|most|up|max|was|were")


def plain_sentences(text: str) -> Iterator[Sentence]:
    text = _JOIN_UP(text)
    lines = [_SPELL_OUT(" ".join(_SHORT.get(word, word) for word in line.split())) for line in lines_of(text)]
    sentences = [sentence for line in _without_tables(lines) for sentence in sentences_of(line)]
    # "1: 4, 11" gives a cost first only in a message that says so, and has more than pairs.
    costs_first = "by cost" in text.lower() and any(_SEVERAL_IN_GROUP.search(each.words) for each in sentences)
    for sentence in _with_headings([each._replace(words=_PLAINER(each.words)) for each in sentences]):
        plain = _BARE_GROUP.sub(r"cost \1 : ", sentence.words) if costs_first else sentence.words
        yield sentence if sentence.question else sentence._replace(words=_GROUP.sub(_cost_group, plain))


def _with_headings(sentences: list[Sentence]) -> Iterator[Sentence]:
    """Put a cost that has a line of its own before each list of slots under it, but not in "Slot 4. Cost 1. Slot 5"."""
    heading, after_bare_list = "", False
    for sentence, following in zip_longest(sentences, sentences[1:]):
        if _ONLY_LIST.fullmatch(sentence.words):
            after_bare_list = not heading
            yield sentence._replace(words=f"{heading} : {sentence.words}") if heading else sentence
            continue
        heads = following and _ONLY_LIST.fullmatch(following.words) and _ONLY_HEADING.fullmatch(sentence.words)
        heading, after_bare_list = sentence.words.removesuffix(" :") if heads and not after_bare_list else "", False
        if not heading:
            yield sentence


def _cost_group(found: re.Match[str]) -> str:
    """Rewrite "low cost (1): 3, 6" as "slots 3, 6 cost 1", unless the heading's number may be something else."""
    label, amount, slots = found["label"], found["named"] or found["bracketed"], found["slots"]
    cost = re.findall(r"\d+", amount)[0]
    counts = int(cost) == len(re.findall(r"\d+", slots)) and re.search(r"\b(?:slots|options|errands|ones)\b", label)
    is_cost = amount != cost or (_PRICED.search(label) and not counts) or (cost == "0" and "free" in label)
    if not is_cost or _NO_CLAIM.search(label) or HEDGE.search(label):
        return found[0]
    whose = "".join(re.findall(r"agent \d+ ", label)[:1])
    items = re.findall(_ITEM, re.sub("slots? ", "", slots.replace("-", "to")))
    return f"; slots {' and '.join(items)} cost {whose}{cost} ;"


def _without_tables(lines: list[str]) -> Iterator[str]:
    """Rewrite each table as a list of claims. One whose headers are not understood keeps its rows."""
    about_costs = any(map(_COST_WORD.search, lines))
    for is_table, group in groupby(lines, lambda line: "|" in line):
        block = list(group)
        rows = (f"- {' : '.join(cells_of(line))}" if re.match(r"\|.*\|", line) else line for line in block)
        yield from (is_table and list(_table_claims(block, about_costs))) or rows


def _table_claims(lines: list[str], about_costs: bool) -> Iterator[str]:
    rows = [cells_of(line) for line in lines if line.strip("-:| ")]
    if len(rows) < 2 or len({len(row) for row in rows}) > 1:
        return
    if _SLOT_HEADER.fullmatch(rows[0][0]) and all(map(_SLOTS.fullmatch, rows[0][1:])):  # The slots run across.
        rows = [list(column) for column in zip(*rows, strict=True)]
    headers, *body = rows
    columns = [place for place, header in enumerate(headers) if _SLOT_HEADER.fullmatch(header)]
    for row in body if len(columns) == 1 else ():
        if slots := _SLOTS.fullmatch(row[columns[0]]):
            yield from _row_claims(slots[1], dict(zip(headers, row, strict=True)), about_costs)
            if any(map(_NOT_ONE_PERSONS.search, headers)):
                yield ""  # Left as it is, the table would give a total as the sender's own cost.


def _row_claims(slots: str, row: dict[str, str], about_costs: bool) -> Iterator[str]:
    """Yield one claim for each person. Being blocked overrides a cost, and a cost overrides any other status."""
    owner = next((row[header] for header in ("agent", "who", "participant") if header in row), "")
    owner = f"agent {owner}" if owner.isdigit() else owner
    if owner and not _PERSON.search(owner):
        return
    statuses, costs, blocked = (dict[str, str]() for _ in range(3))
    for header, cell in row.items():
        if _NOT_ONE_PERSONS.search(header):
            continue
        person = _PERSON.search(owner or header)
        whose = "" if person is None else f"{person[0]} : " if person[0].startswith("agent") else "me : "
        only_a_name = bool(_PERSON.fullmatch(re.sub(r" ?\(.*\)", "", header)))
        priced = _COST_WORD.search(header) or (only_a_name and about_costs)
        if amount := (priced and _AMOUNT.fullmatch(cell)) or _NAMED_AMOUNT.fullmatch(cell):
            costs[whose] = f"- {whose}cost {amount[1]} : {slots}"
        elif priced or only_a_name or _STATUS.search(header):
            if _BLOCKED.match(cell):
                blocked[whose] = f"- {whose}slots {slots} : blocked"
            elif cell.strip("-") and not re.search(r"\d", cell):
                statuses.setdefault(whose, f"- {whose}slots {slots} : {cell}")
    yield from (statuses | costs | blocked).values()
