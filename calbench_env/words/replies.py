"""For the reader: rewrites a reply's "the second one", "none of those" and the like as slot numbers."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

from calbench_env.words.cues import CAN, CANNOT, EASY, EXCEPT, HARD, MIDDLING, MILDLY, STRONGLY
from calbench_env.words.reader import Topic
from calbench_env.words.tokens import ORDINALS, Sentence, words


def _not_after(listed: str) -> str:
    return "".join(rf"(?<!\b{word} )" for word in listed.split())


_NOUN = "(?:(?:time )?slots?|ones?|options?|times?|choices?|suggestions?|proposals?|picks?|alternatives?|offers?)"
_YOURS = r"(?: (?:that )?you (?:have )?(?:[a-z]+ed|gave|said|sent)| (?:on|in|from) (?:the|your|my|that) list)?"
_THOSE = (
    rf"(?:(?:those|these|them|the above)(?: \d+(?! ,| or| and))?(?: {_NOUN})?|"
    rf"(?:the|your)(?: \d+| [a-z]+ed)? {_NOUN}|the \d+|the whole list){_YOURS}"
)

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
_OPTION = words("(?:option|choice) ([1-9])(?! [:=])")
_BUT_THAT = words(f"(?:but|{EXCEPT}) (?:that|then|this)(?: {_NOUN})?(?=$| ,)")
_AFTER = words(r"the (?:(?:one|slot) (?:right )?after(?: that| it|(?! \d| slot))|next (?:one|slot))")
_BEFORE = words(r"the (?:one|slot) (?:right )?before(?: that| it|(?! \d| slot))")
_STANDS_ALONE = re.compile(
    rf" (?:is|are|works?|does|would|looks|sounds|costs|and|or|please|only|yes|no|:|, (?:{_NTH}|last|please))\b|$"
)

# All the listed slots, or none: "either is fine", "none of those", "they all work".
_PREDICATE = (
    f"(?:is|are|works?|would|will|should|can|do|does|suits?|sounds?|looks?|seems?|costs?|fine|good|ok|{EXCEPT}|but)"
)
_EVERY = words(
    rf"(?!(?<=thanks , )all$)(?:{_not_after('at we us you hi hello thanks work')}|(?=\w+ (?:one )?of {_THOSE}))"
    r"(?:(?P<partly>not (?:all|both|every))|(?P<none>none|neither|not (?:a single|one|1)|nothing(?= works| there))|"
    rf"all|any|either|both|each|every(?: single)?|(?:any|every)thing{_YOURS})"
    rf"(?:(?: one| 1)? (?:of )?{_THOSE}| \d+(?: {_NOUN}| of {_THOSE})?| (?:one|option|way|there)|"
    rf"(?= {_PREDICATE}\b| [,;]|$))"
    rf"(?P<but> (?:, )?but(?= (?:for )?(?:slots? )?\d[^a-z]*(?:$|(?:or|and) [^a-z]*$)| slots? \d+ {_PREDICATE}))?"
)
_INDIFFERENT = words(
    r"(?:whichever|whatever)(?: one)?(?: (?:you|suits|works|is (?:best|eas\w+))(?: (?!and|but|except)[a-z]+){0,3}|$)|"
    r"(?:take )?your (?:pick|call|choice)|up to you|(?<!\bif )you (?:can )?(?:pick|choose|decide)(?=$| ,)|"
    r"no preference|(?:it )?does not matter(?: to me)?(?: which)?|i am (?:easy|flexible)(?=$| ,)"
)
_AMONG = re.compile(rf"^(?:out of|of|among|from|between) {_THOSE} (?:, )?")
_PLURAL = words(
    rf"(?:(?=those|these|the whole)|(?=your \w+s\b)){_THOSE}(?! (?:costs|days|are my)\b)|"
    "they(?: all| both)?|them(?: all)?"
)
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
_UNNAMED = _VALUE.pattern.replace("?P<grade>", "?:")
_VALUES = words(rf"{_UNNAMED}(?: (?:(?:[,;/|-]|and|then) )*{_UNNAMED})+")


def with_slots_named(sentences: Iterable[Sentence], topic: Topic, num_slots: int) -> Iterator[Sentence]:
    named = False  # Once the message has named slots, "those" means them.
    for sentence in _join_values(sentences):
        text = sentence.words
        if topic.asked and not sentence.question:
            text = _INDIFFERENT.sub("otherwise fine", _AMONG.sub("", text))
        if topic.listed:
            text = _OPTION.sub(lambda found: f"the {ORDINALS[int(found[1]) - 1]}", text)
            text = _ORDINAL.sub(partial(_ordinal, listed=topic.listed), text)
        if len(topic.listed) == 1:
            text = _BUT_THAT.sub(f"except slot {topic.listed[0]}", text)
            text = _AFTER.sub(f"slot {topic.listed[0] + 1}", _BEFORE.sub(f"slot {topic.listed[0] - 1}", text))
        text = _values_in_order(text, topic.listed, num_slots)
        if (topic.asked or topic.listed) and "agent" not in text:
            text = _OTHERS.sub("REST", text)
        if len(topic.listed) > 1 and not named:
            text = _name_all(text, topic.listed)
        named = named or bool(re.search(r"(?<!agent )\b\d", text))
        yield sentence._replace(words=text)


def _spelled(slots: Iterable[int]) -> str:
    return "slots " + " and ".join(map(str, slots))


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
        return "X"
    return _spelled(listed[start : start + count]) if count > 1 else f"slot {listed[start]}"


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
    return f"{text[: found.start()]}{before}{_spelled(listed)}{after}{text[found.end() :]}"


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
        elif len(values) > 1 + len(re.findall(r"[,;/|-]|\b(?:and|then)\b", run[0])) and {*values} - {
            "yes",
            "no",
            "free",
            "busy",
        }:
            continue  # As in "no objections", which is one value.
        elif len(values) == len(listed) and not re.search(r"\d|agent|for you", before + after):
            if numbers and set(numbers) <= set(listed):
                continue  # These are the slots themselves.
            slots, priced = listed, "respectively" in after or max(numbers, default=0) >= num_slots
        elif after.strip(" ,") == "respectively" and not numbers:
            slots, priced = tuple(map(int, re.findall(r"\d+", before))), False
        else:
            continue
        priced |= bool(re.search(r"\b(?:costs?|prices?)\b(?!.*:.*[a-z])", before))
        if len(slots) == len(values) and (priced or not numbers):
            pairs = zip(slots, values, strict=True)
            claims = (f"slot {slot} {'costs' if value.isdigit() else 'is'} {value}" for slot, value in pairs)
            return " ; ".join(claims) + after.replace("respectively", "")
    return text
