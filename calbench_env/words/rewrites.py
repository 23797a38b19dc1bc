"""Rewrites tables, headings and rankings as plain sentences, and a reply's "the second one" as a slot's number."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

from calbench_env.words.marks import MOVES
from calbench_env.words.reader import Topic
from calbench_env.words.stances import CAN, CANNOT, EASY, EXCEPT, HARD, JOIN, MIDDLING, MILDLY, STRONGLY
from calbench_env.words.tokens import ORDINALS, Rewrites, Sentence, sentences_of, words

# A meeting that is moved may be named a sentence earlier: "Our meeting is in slot 4. Let's move it to 9."
_MEETING = r"\bmeeting (?:\d+ )?"
_MEETING_IN_SLOT = rf"({_MEETING}(?:[a-z,]+ ){{0,4}}?)(?:in|at) slot (\d+)"
_MOVED_MEETING = Rewrites(
    (rf"({_MEETING}(?:[a-z\d]+ ){{0,4}}?)(?:go|goes|be moved|be shifted|moves?) (?=from)", r"\1move meeting "),
    (rf"{_MEETING_IN_SLOT}( \D{{0,80}}?{MOVES}) (?:it |th\w+ meeting )?(?:in)?to ", r"\1\3 meeting from \2 to "),
    (rf"({_MEETING}(?:(?!errand).){{0,120}}?{MOVES}) (?:it|that) ", r"\1 meeting "),
)
_RANKED = r"(?:best (?:first|to worst)|cheapest first(?=.{0,9} \d+ ,)|in order(?: of preference)?|ranked)"
_PRICE_EACH = r"(?:(?:cost (?:of )?)(?:just |only )?(\d+)|(?:just |only )?(\d+)(?= each| apiece))(?: each| apiece)?"
_CLAUSE_ENDS = r"(?=$|\n| [.!,;]| but)"
_ALL_OF_THEM = r"(?:(?:all )?th[eo]se \d+(?: slots)?|all [2-9](?: of th\w+)?|(?:all|both|each) of them)"
_PLURAL_VERB = r"(?:are|work|cost|would|will|look|seem|sound|suit|do|have)s?\b"
_ITEM = r"(?:slots? )?\d+(?: (?:-|to|through) \d+)?"
_LIST = rf"{_ITEM}(?: {JOIN} {_ITEM})*"
_FAILING = "(?:failing that|otherwise|if not|alternatively) (?:, )?"
_AN_OPTION = "(?:is|are|would be) (?:also )?(?:an? |another )?(?:options?|possibility|fallback)(?: too| as well)?"
_PLAINER = Rewrites(
    # A fallback goes on with the question before it.
    (rf"(?<=\? )(?:{_FAILING}|(?={_LIST} {_AN_OPTION}))({_LIST})(?: {_AN_OPTION})?(?=$|\n| [.!])", r"i suggest \1"),
    # Ranked lists.
    (r"(?<=\d) (?:(?:> )+|(?:, )?then (?=(?:slot )?\d+(?:$|\n| \.|(?: ,)?(?: and)? then)))(?=(?:slot )?\d)", " , "),
    (rf"(?<=[a-z]) (?:[,(] )?{_RANKED}(?: [,)])?(?= :| are)", ""),
    # Costs.
    (r"\bslot = (\d+) , cost = (\d+)", r"slot \1 costs \2 ;"),
    (r"(?m)(?:^|(?<=[-.,;|(] ))no cost(?= (?:slots )?(?::|-|--|->|\)))", "cost 0"),
    (rf"(?<=\d) (?:at|for|with) (?:no|0) (?:extra )?cost(?: to me)?{_CLAUSE_ENDS}", " , each costs 0"),
    (rf"(?<=\d) (?:cheaply )?(?:, )?(?:at|for|with) (?:an? )?{_PRICE_EACH}{_CLAUSE_ENDS}", r" , each costs \1\2"),
    (r"(?<=cheap) (?:[,(:]|at) (?:just |only )?(\d+) each\b", r" , each costs \1"),
    # In "free (3): 1, 5, 9", the first number is a count.
    (r"\b((?:free|open|available|blocked|busy|unavailable)(?: slots)?) \( [1-9]\d* \)(?= : (?:slots? )?\d)", r"\1"),
    # "All three are free" is about slots, but "both of them are free at 4" is about people.
    (rf"\b{_ALL_OF_THEM}(?= {_PLURAL_VERB}(?![a-z ]*(?:at|in|on|with|for|do|make|take|slots?) \d))", "those"),
)

_SLOT_HEADER = re.compile(r"(?:time )?slots?(?: (?:\( s \)|number|no|no \.|id|index))?")
_OWNER_HEADERS = ("agent", "who", "participant")
_PERSON = words(r"agent \d+|me|my|mine|i")
_COST_WORD = re.compile(r"cost|price|penalty")
_NOT_ONE_PERSONS = re.compile(r"total|sum\b|combined|joint|group|team|average|\byou|\btheir|others")
_STATUS = re.compile(r"status|state|\bavailab|free|open|works|feasible|possible|\bcan\b|\bok|contents?|calendar")
_AMOUNT = re.compile(r"(?:[a-z ]+\( )?(\d+)(?: each| points?| \([a-z ]*\)| \))?")
_BLOCKED = words("blocked|immovable|unavailable|impossible|infeasible|inf|infinite|infinity")
_SLOT_NUMBER = re.compile(r"(?<!agent )\b\d")

_START = r"(?:^|(?<=[,;|/:] )|(?<=-- ))"
_END = r"(?:$| [.;|/)]| \( [a-z]| (?:--|-|and|but) (?!slots? \d)[a-z]| , (?:(?!slots? \d)[a-z]|\d+ (?:cost|:)))"
_UNIT = r"(?: (?:points?|pts?|units?|each|apiece|per slot|slots?|errands?|options?|ones|to move|to clear|for me))*"
# A cost that heads a list of slots, on its line or above it: "cost 1: 3, 6" or "cheap (1): 3, 6".
_GROUP = re.compile(
    rf"(?m)(?:{_START}|(?<=\. )|(?<=^- ))(?P<label>(?:(?:(?:tier|group|level|priority|agent) \d+|[a-z]+) ){{0,7}}?)"
    r"(?P<open>\( (?:[a-z]+ , )?)?(?P<named>(?:cost\w*|price|penalty) (?:(?:of|me|is|=|only|(?(open):|just)) )*)?"
    rf"(?<!slot )(?P<cost>\d+)(?P<unit> cost| points?)?{_UNIT}(?(open) \){_UNIT})(?: \( [a-z ]+\))?"
    rf"(?: (?::|-|--|->|=|are|\()|(?<=\))|(?=\n(?:- |slots |\d)))(?=[ \n](?:- )?(?P<slots>{_LIST}){_END})"
)
_ENDS_HEADING = r"[a-z ()]*(?::|$)| to clear slot \d+ :| = \d+ ="
_COST_HEADING = re.compile(rf"\b(?:costs?|prices?)\b(?:{_ENDS_HEADING})|cheapest (?:\w+ )?(?:first|to most)")
_PAIR = re.compile(r"(?<!cost )\b(slot )?(\d+) (:|=|->|--|-|\() (\d+)\b(?: \))?(?! , \d+(?:$| ,))")
_BARE_GROUP = re.compile(rf"(?m){_START}(\d+) (?::|->) (?=(?:slots? )?\d)")
_PRICED = words(r"costs?|costly|cheap\w*|expensive|pric\w+|low|medium|mid|moderate|high|penalty|movable")

_NOUN = "(?:(?:time )?slots?|ones?|options?|times?|choices?|suggestions?|proposals?|picks?|alternatives?|offers?)"
_YOURS = r"(?: (?:that )?you (?:have )?(?:[a-z]+ed|gave|said|sent)| (?:on|in|from) (?:the|your|my|that) list)?"
_POINTED_AT = rf"(?:those|these|them|the above)(?: \d+(?! ,| or| and))?(?: {_NOUN})?"
_THOSE = rf"(?:{_POINTED_AT}|(?:the|your)(?: \d+| [a-z]+ed)? {_NOUN}|the \d+|the whole list){_YOURS}"

# Some of the listed slots, by their place: "the second one", "the last 2 of those".
_NTH = "|".join(ORDINALS)
_ORDINAL = words(
    rf"(?<!\ba )(?<!\bour )(?<!\bwent )(?:(?P<article>the|your|that|my(?! \w+ (?:choice|pick))) (?:very )?)?"
    rf"(?P<word>(?:{_NTH}|next)(?: to| from)? last|penultimate|{_NTH}|last|former|latter|middle|"
    rf"(?:final|earlie(?:r|st)|late(?:r|st)|top|bottom)(?= {_NOUN}| \d| is| works|$))"
    rf"(?: (?P<count>\d+)(?! ,? ?\d))?(?P<noun> {_NOUN})?(?: of {_THOSE})?{_YOURS}"
    r"(?! (?:round|meeting|sweep|place|thing|of all|minute|resort|week|thoughts?|half|agent|message|answer|question|"
    r"preference|part|of the (?:day|week))\b)"
)
_OPTION = words("(?<!first )(?<!second )(?<!third )(?:option|choice) ([1-9])(?! [:=])")
_BUT_THAT = words(f"(?:but|{EXCEPT}) (?:that|then|this)(?: {_NOUN})?(?=$| ,)")
_NEIGHBOUR = words(r"the (?:(?:one|slot) (?:right )?(?:(before)|after)(?: that| it|(?! \d| slot))|next (?:one|slot))")
_LETS_MEET = words(r"lets meet(?= (?:in|at) (?:slot )?(\d+))")
_GOES_ON = "is|are|works?|does|would|looks|sounds|costs|and|or|please|only|yes|no"
_STANDS_ALONE = re.compile(rf" (?:{_GOES_ON}|:|, (?:{_NTH}|last|please))\b|$")

# All the listed slots, or none: "either is fine", "none of those", "they all work".
_PREDICATE = f"(?:is|are|would|will|should|can|do|does|(?:work|suit|sound|look|seem|cost)s?|fine|good|ok|{EXCEPT}|but)"
_NOT_AFTER_PEOPLE = "".join(rf"(?<!\b{word} )" for word in ("at", "we", "us", "you", "hi", "hello", "thanks", "work"))
_EVERY = words(
    rf"(?!(?<=thanks , )all$)(?:{_NOT_AFTER_PEOPLE}|(?=\w+ (?:one )?of {_THOSE}))"
    r"(?:(?P<partly>not (?:all|both|every))|(?P<none>none|neither|not (?:a single|one|1)|nothing(?= works| there))"
    rf"(?! works better)|all|any|either|both|each|every(?: single)?|(?:any|every)thing{_YOURS})"
    rf"(?:(?: one| 1)? (?:of )?{_THOSE}| \d+(?: {_NOUN}| of {_THOSE})?| (?:one|option|way|there)|"
    rf"(?= {_PREDICATE}\b| [,;]|$))"
    rf"(?P<but> (?:, )?but(?= (?:for )?(?:slots? )?\d[^a-z]*(?:$|(?:or|and) [^a-z]*$)| slots? \d+ {_PREDICATE}))?"
)
_SUITS_YOU = r"(?:you|suits|works|is (?:best|eas\w+))(?: (?!and|but|except)[a-z]+){0,3}"
_YOU_PICK = r"(?:take )?your (?:pick|call|choice)|up to you|(?<!\bif )you (?:can )?(?:pick|choose|decide)(?=$| ,)"
_NO_MATTER = "no preference|(?:it )?does not matter(?: to me)?(?: which)?|i am (?:easy|flexible)(?=$| ,)"
_INDIFFERENT = words(f"(?:whichever|whatever)(?: one)?(?: {_SUITS_YOU}|$)|{_YOU_PICK}|{_NO_MATTER}")
_AMONG = re.compile(rf"^(?:out of|of|among|from|between) {_THOSE} (?:, )?")
_THE_LIST = rf"(?:(?=those|these|the whole)|(?=your \w+s\b)){_THOSE}(?! (?:costs|days|are my)\b)"
_PLURAL = words(f"(?<!thanks for )(?<!thank you for ){_THE_LIST}|they(?: all| both)?|them(?: all)?")
_OTHERS = words(
    rf"(?:(?:all|any|either|both) (?:of )?)?(?:the )?(?:others|the rest|remainder|(?<=the )(?:other|remaining)"
    rf"(?: \d+)?(?: {_NOUN})?)(?: of {_THOSE})?(?![a-z ]* (?:at|in|on|do|make) (?:slots? )?\d)"
    r"(?! (?:meeting|errand|participant|people|day|way|hand|side))|any other(?: one)?"
)

# Words that are values only in a list, and what they mean there.
_TERSE = {
    **dict.fromkeys(["can not", "n", "x", "bad", "locked", "fixed", "meeting"], "blocked"),
    **dict.fromkeys(["can", "y", "none", "nothing"], "fine"),
    **{"low": "cheap", "small": "cheap", "mid": "moderate", "high": "costly", "big": "costly"},
}
_GRADE = "|".join([*(cue.pattern for cue in (HARD, EASY, MIDDLING, CANNOT, CAN)), *_TERSE, "no", "maybe"])
_DEGREE = f"(?:a|not|{MILDLY.pattern}|{STRONGLY.pattern})"
_VALUE = words(rf"(?:{_DEGREE} ){{0,4}}(?P<grade>{_GRADE})(?: errand| cost| to (?:move|clear))?|\d+")
_SEPARATOR = words("[,;/|-]|and|then")
_UNNAMED = _VALUE.pattern.replace("?P<grade>", "?:")
_VALUES = words(rf"{_UNNAMED}(?: (?:(?:[,;/|-]|and|then) )*{_UNNAMED})+")


def plain_sentences(lines: Sequence[str], topic: Topic, num_slots: int) -> Iterator[Sentence]:
    """Rewrite lines of tokens. No number that may be a slot is lost, since the pricer charges for what is left."""
    text = "\n".join(lines)
    if "slot , cost" in text:
        text = re.sub(r"(?m)(?:^|\( )(\d+) , (\d+)(?: \)|$)", r"slot \1 costs \2 ;", text)
    # "1: 4, 11" gives a cost first only in a message that says so, and has more than pairs.
    if "by cost" in text and re.search(r"\d (?::|->) (?:slots? )?\d+ , \d+(?! [:-])", text):
        text = _BARE_GROUP.sub(r"cost \1 : ", text)
    text = _GROUP.sub(_cost_group, _PLAINER(_MOVED_MEETING(text) if "meeting" in text else text))
    sentences = list(sentences_of(_without_tables(text.split("\n"))))
    in_pairs = any(_COST_HEADING.search(each.words) for each in sentences)
    decides = topic.own and not re.search(r"\?|let me know", text)  # It follows its own offer, and asks nothing.
    named = False  # Once the message has named slots, "those" means them.
    for sentence in _join_values(sentences):
        text = sentence.words
        if in_pairs and not re.search(MOVES + r".{0,40} ->", text):
            text = _PAIR.sub(partial(_cost_pair, num_slots=num_slots), text)
        if topic.asked and not sentence.question:
            text = _INDIFFERENT.sub("otherwise fine", _AMONG.sub("", text))
        if decides:
            text = _LETS_MEET.sub(lambda found: "we will meet" if int(found[1]) in topic.own else found[0], text)
        if topic.listed:
            text = _OPTION.sub(lambda found: f"the {ORDINALS[int(found[1]) - 1]}", text)
            text = _ORDINAL.sub(partial(_ordinal, listed=topic.listed), text)
        if len(topic.listed) == 1:
            text = _BUT_THAT.sub(f"except slot {topic.listed[0]}", text)
            text = _NEIGHBOUR.sub(lambda found: f"slot {topic.listed[0] + (-1 if found[1] else 1)}", text)
        text = _values_in_order(text, topic.listed, num_slots)
        if (topic.asked or topic.listed) and "agent" not in text:
            text = _OTHERS.sub("the REST", text)
        if len(topic.listed) > 1 and not named:
            text = _name_all(text, topic.listed)
        named = named or bool(_SLOT_NUMBER.search(text))
        yield sentence._replace(words=text)


def _without_tables(lines: Sequence[str]) -> Iterator[str]:
    """Rewrite each table as a list of claims. One whose headers are not understood keeps its rows."""
    about_costs = any(map(_COST_WORD.search, lines))
    for is_table, group in groupby(lines, lambda line: "|" in line):
        block = list(group)
        rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in block if line.strip("-:| ")]
        if is_table and len(rows) > 1 and len({len(row) for row in rows}) == 1:
            slots_run_across = all(map(re.compile(_LIST).fullmatch, rows[0][1:]))
            headers, *body = map(list, zip(*rows, strict=True)) if slots_run_across else rows
            if any("slot" in header for header in headers) and not any(map(_SLOT_NUMBER.search, headers)):
                block = [claim for row in body for claim in _claims(list(zip(headers, row, strict=True)), about_costs)]
        yield from (f"- {line.strip('| ').replace('|', ':')}" if re.match(r"\|.*\|", line) else line for line in block)


def _claims(row: list[tuple[str, str]], about_costs: bool) -> Iterator[str]:
    """Yield a row's claim for each person. Being blocked overrides a cost, and a cost overrides any other status."""
    owner = next((re.sub(r"^(?=\d)", "agent ", cell) for header, cell in row if header in _OWNER_HEADERS), "")
    slots = " , ".join(re.sub("slots? ", "", cell) for header, cell in row if _SLOT_HEADER.fullmatch(header))
    statuses, costs, blocked = (dict[str, str]() for _ in range(3))
    for header, cell in row:
        person = _PERSON.search(owner or header)
        whose = person[0] if person and person[0].startswith("agent") else "me"
        only_a_name = _PERSON.fullmatch(header.partition(" (")[0])
        priced = _COST_WORD.search(header) or (only_a_name and about_costs)
        amount = _AMOUNT.fullmatch(cell) if priced else None
        if not amount and _SLOT_NUMBER.search(cell):
            if header not in _OWNER_HEADERS and not _SLOT_HEADER.fullmatch(header):
                yield f"- {whose} : slots {slots} : {header} {cell}"
        elif _NOT_ONE_PERSONS.search(header) or (owner and not person):
            continue
        elif amount:
            costs[whose] = f"- slots {slots} cost {whose} {amount[1]}"
        elif cell.strip("-") and (priced or only_a_name or _STATUS.search(header)):
            claims, status = (blocked, "blocked") if _BLOCKED.match(cell) else (statuses, cell)
            claims.setdefault(whose, f"- {whose} : slots {slots} : {status}")
    yield from (statuses | costs | blocked).values() or [f"- unsure of slots {slots}"]


def _cost_group(found: re.Match[str]) -> str:
    """Mark the heading's number as a cost, unless it may be something else, as in "cheap slots (2): 3, 6"."""
    label, cost = found["label"], found["cost"]
    counts = int(cost) == len(re.findall(r"\d+", found["slots"])) and re.search("slots|options|errands|ones", label)
    priced = found["open"] and ((_PRICED.search(label) and not counts) or (cost == "0" and "free" in label))
    return f"{label}cost C{cost} :" if found["named"] or found["unit"] or priced else found[0]


def _cost_pair(found: re.Match[str], num_slots: int) -> str:
    one_slot, slot, link, cost = found.groups()
    is_range = link == "-" and not one_slot and int(slot) < int(cost) < num_slots
    return found[0] if is_range else f"slot {slot} costs {cost}"


def _ordinal(found: re.Match[str], listed: tuple[int, ...]) -> str:
    word, count = found["word"], int(found["count"] or 1)
    if not (found["article"] or found["noun"] or found["count"] or _STANDS_ALONE.match(found.string, found.end())):
        return found[0]
    if not found["article"] and re.search("choice|pick|time|earl|late|final", found[0]) and "one" not in found[0]:
        return found[0]  # As in "first choice: 3" or "last time".
    if word.startswith(("earl", "late")):
        listed = tuple(sorted(listed))
    if word == "middle":
        start = (len(listed) - count) // 2 if (len(listed) - count) % 2 == 0 else -1
    elif word == "penultimate" or " " in word:
        start = len(listed) - 1 - (ORDINALS.index(word.split()[0]) if word.split()[0] in ORDINALS else 1)
    elif word.startswith(("la", "final", "bottom")):
        start = len(listed) - count
    else:
        start = ORDINALS.index(word) if word in ORDINALS else 0
    if not 0 <= start <= len(listed) - count or not count:
        return found[0]
    return ("slots " if count > 1 else "slot ") + " and ".join(map(str, listed[start : start + count]))


def _name_all(text: str, listed: tuple[int, ...]) -> str:
    """Name the listed slots at the first word that means them all, unless the sentence has named some before it."""
    found = _EVERY.search(text)
    plural = _PLURAL.search(text)
    if plural and not ("agent" in text and plural[0].startswith(("they", "them"))):
        found = found if found and found.start() <= plural.start() else plural
    if not found or re.search(r"(?<!agent )\b\d+ (?!of\b)", text[: found.start()]):
        return text
    kinds = found.groupdict()
    before = "some of " if kinds.get("partly") else "none of " if kinds.get("none") else ""
    after = " except" if kinds.get("but") else ""
    return f"{text[: found.start()]}{before}slots {' and '.join(map(str, listed))}{after}{text[found.end() :]}"


def _join_values(sentences: Iterable[Sentence]) -> Iterator[Sentence]:
    """Make one sentence of three or more values that have a line or a full stop each."""
    for alone, group in groupby(sentences, lambda sentence: bool(_VALUE.fullmatch(sentence.words))):
        run = list(group)
        if alone and len(run) > 2 and not any(each.words.isdigit() and each.listed for each in run):
            run = [Sentence(" , ".join(each.words for each in run), False, False)]
        yield from run


def _values_in_order(text: str, listed: tuple[int, ...], num_slots: int) -> str:
    """Pair a run of values, as in "cheap, free and 100", with as many slots: those just listed, or the calendar's."""
    for run in _VALUES.finditer(text):
        values = [_TERSE.get(value["grade"], value[0]) for value in _VALUE.finditer(run[0])]
        before, after = text[: run.start()], text[run.end() :]
        numbers = [int(value) for value in values if value.isdigit()]
        if len(values) == num_slots > 3 and not re.search("agent|you", before):
            slots = tuple(range(num_slots))
            # Numbers that never repeat are slots, and zeros and ones may stand for no and yes.
            priced = 0 < len(numbers) < len(values) or (len(set(numbers)) < len(numbers) and max(numbers) > 1)
        elif len(values) > 1 + len(_SEPARATOR.findall(run[0])) and not {*values} <= {"yes", "no", "ok", "free", "busy"}:
            continue  # As in "no objections", which is one value.
        elif len(values) == len(listed) and not re.search(r"\d|agent|for you", before + after):
            if numbers and (set(numbers) <= set(listed) or before.endswith("slots ")):
                continue  # These are the slots themselves.
            slots, priced = listed, "respectively" in after or max(numbers, default=0) >= num_slots
        elif after.strip(" ,") == "respectively" and "agent" not in before:
            slots, priced = tuple(map(int, re.findall(r"\d+", before))), False
        else:
            continue
        priced |= bool(re.search(r"\b(?:costs?|prices?)\b(?!.*:.*[a-z])", before))
        if len(slots) == len(values) and (priced or not numbers):
            pairs = zip(slots, values, strict=True)
            claims = (f"slot {slot} {'costs' if value.isdigit() else 'is'} {value}" for slot, value in pairs)
            return f"{' ; '.join(claims)}{after.replace('respectively', '')} ; {before}"
    return text
