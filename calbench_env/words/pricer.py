"""What a message's free text leaks to one observer, given what the two of them have seen. When unsure, it charges."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise, product, takewhile
from typing import NamedTuple

from calbench_env.rules.player import Message
from calbench_env.rules.statements import Confirm, Propose, slots_of
from calbench_env.words import values as lists
from calbench_env.words.clauses import Clause, clauses_of
from calbench_env.words.reader import Found, Topic, read_round
from calbench_env.words.rewrites import plain_sentences
from calbench_env.words.stances import EARLIER, EXCEPT, STALLING, stance_of
from calbench_env.words.tokens import Rewrites, Sentence, lines_of, sentences_of, words
from calbench_env.words.values import FREE_TALK, GRADES, GRAMMAR, SHORT, VALUES, asks_listener, unknown_words

_LINKS = "in|on|and|or|to|from|for|but|about|after|before"
_TAKES_NUMBER = f"{_LINKS}|do|make|is|prefer|avoid|take|clear|propose|not|suggest|me|through"
_NO_NOUN_NEXT = r"(?! (?!(?:and|or|to|is|works?|costs?|would|only|looks|suits|for|at)\b)[a-z])"
_RESPELL = Rewrites(
    (r"(?<=[a-z] )- (?=[a-z])| = (?:true|false)\b", ""),  # Dashes must not hide a phrase, as in "odd - slots".
    (r"\b(?:and|but|so)(?= [,;.\n|/-]| and\b|$)", "also"),  # It joins nothing, so it may be a value.
    (r"\beverything(?= (?:is|looks|sounds) (?:good|great|fine|ok)\b(?! (?:, )?but))", "all"),  # Not every slot.
    (rf"(^|[^a-z'] |\b(?:{_TAKES_NUMBER}) )one\b{_NO_NOUN_NEXT}", r"\g<1>1"),  # It may be a number, so it is charged.
)
_NAME = re.compile(r"\b([A-Za-z]+)((?: [A-Z][a-z]+){1,5})")
_SIGN_OFF = re.compile(r"\n(?:best|best regards|regards|thanks|cheers|sincerely),\s+[a-z']+\s*\Z", re.IGNORECASE)
_PLEASANTRY = words(
    r"(?:good|great) (?:morning|afternoon|evening|day|luck|question|to \w+|working)|no (?:problem|worries|rush)|"
    r"(?:to|lets|we can|be) work(?:ing)? (?:with|together|on|out)|feel free|yes or no|make sure|best regards|"
    r"(?:sorry , )?i (?:did|do|have) not (?:follow|understand|heard)|sorry(?= for| about| , i need)|"
    r"(?:we|i) have not found|(?:a|one) second(?= [,.!]|$)|(?:keep|minimi[sz]e) (?:\w+ ){0,2}costs?(?: low)?"
)
_ME_TOO = "(?:i|it|that) (?:can|am|is)$|me too|likewise|so (?:can|am) i|happy to$|you then"
_ANSWER = words(f"not|(?:do|take) (?:it|that)|{_ME_TOO}|^(?:both|either|any|all|ANY)(?= of th|$)|^up to you")
_PLURAL = words("those|these|them|they|both|n?either|none|each|all (?:of|work|are|X)|too|as well")
_NTH = "(?:first|second|third|fourth|fifth)"
_PICK = re.compile(
    rf"(?<!my )(?<!\ba )\b(?:(?<=the ){_NTH}|{_NTH}(?! , [a-z])|former|latter|middle|"
    r"(?<!one )last|(?<!is )final(?! decision)|(?:earli|lat)e(?:r|st)(?= one| 2)|"
    r"(?<=the )(?:others?|rest)(?= (?:[2-5]|one|ones|are|is|do|still|work|cost|would|all|not|:))|(?<=not the )others?|"
    r"(?:all|those|these|the)(?= [2-5] (?!-|to)))\b(?: [2-5]\b)?+(?: (?:time )?slots?\b(?! \d))?+"
    r"(?! (?:half|round|time|week|meeting|message|resort|agents?|of (?:my|all|you)|slots? \d)\b)"
)
_AS_BEFORE = "(?:as|like) (?:before|last (?:time|round)|i (?:said|told))|still (?:stands?|holds?|appl)"
_SAME = re.compile(rf"\b(?:same(?! day)|unchanged|(?:no|nothing|not)(?: \w+)? changed?s?|ditto|{_AS_BEFORE})")
_AMENDS = words(f"{EXCEPT}|but|though|otherwise|without|plus|less|drop|the rest|others|else")
_EARLIER_ROUND = re.compile(r"round|calendar|availab|schedule|last (?:time|meeting)|change", re.IGNORECASE)
_AMONG = re.compile(rf"(?:out )?of th[eo]se|(?:{EXCEPT}) [\w ]+, th[eo]se", re.IGNORECASE)
_VERDICT = re.compile("(?:those|these|they|both|that|it)(?: slots?| ones?)? (?:is|are|would|costs?) ")
_STRAYS = 12  # So many stray words in a row, over several messages, are a list if half of them are repeats.

_STATE = words(
    r"free|open|(?:un)?avail\w*|busy|blocked|booked|taken|occupied|packed|full|clear|empty|work(?:s|able)?|fine|good|"
    r"ok|great|ideal|best|suits?|easy|easier|doable|(?:im)?possible|(?:in)?feasible|viable|flexible|bad|out|hard|"
    r"tough|difficult|painful|cheap\w*|expensive|pric\w+|cost\w*|errands?|conflicts?|commitments?|avoid|prefer\w*|"
    r"accept|no moves?|nothing|can (?:not|do|make|attend|meet)|no go|off limits"
)
_FREE_OR_NOT = "(?:free|open|empty|busy|booked|blocked|taken|full)"
_NOT_OF_SLOTS = r"you|that|we|then|there|to|\w+ful|i (?:said|gave|listed|mentioned)"
_ANY_SLOT = rf"(?:ALL|ANY|NONE)(?! (?:{_NOT_OF_SLOTS})\b)|(?:free|busy|booked) elsewhere"
_ALL_DAY = rf"(?:whole|entire) day|no \w+ slots|otherwise (?:i am )?(?:still )?{_FREE_OR_NOT}|{_FREE_OR_NOT} otherwise"
_WHOLLY = f"(?:completely|totally|fully|entirely|wide) {_FREE_OR_NOT}|booked solid"
_EVERY_SLOT = words(f"{_ANY_SLOT}|{_ALL_DAY}|(?:i am|calendar is|schedule is) (?:{_WHOLLY})")
_THE_OTHERS = "the others(?= are| (?:still )?work)|avoid the others"
_REST = words(f"REST(?! of (?:you|us|the [gt]))|(?:any|every)(?:thing|where) else|{_THE_OTHERS}")
_AS_THE_REST = "REST (?:is|are|has|have|holds?|would|do)|so (?:is|are) (?:the )?REST"
_NO_OTHERS = words(f"no(?:thing|where) else|no other slots?|other slots (?:would|cost)|the others do|{_AS_THE_REST}")
_ONLY = re.compile(
    r"(?<!not )(?<!if )\b(?:only|solely|exclusively|sole)"
    r"(?: (?:be|really|have|do|make|attend|meet|offer|manage|at|in|for|on|the|is|are|X|one)){0,4} "
    rf"(?:[SX]\d|(?:slots?|times?|{_FREE_OR_NOT}|avail\w*|works?|options?|openings?|gaps?|conflicts?|\w+[ai]ble)\b)|"
    r"S\d+ (?:only(?: for me)?$|(?:is|are) (?:the|my) only\b)"
)
_PART_OF_DAY = re.compile(r"(?<!good )\b(?:(morning|early slot)|afternoon|late slot)s?\b")
_SUGGESTS = r"propos\w+|suggest\w*|recommend|put forward|float|counter|(?:how|what) about"
_LETS = "lets|let us|shall we|why not|vote|we (?:could|should|might|can)|let me (?:also )?(?:try|check)|like to meet"
_NEXT_OFFER = "(?:^X|more|another) (?:options?|try)(?= S)|same question|your (?:costs?|answers?) (?:for|on)"
_INVITES = "let me know|tell me|please (?:confirm|check|consider|share|send)|wondering|whether"
_PROPOSES = words(f"{_SUGGESTS}|{_LETS}|{_INVITES}|{_NEXT_OFFER}|(?:maybe|perhaps) (?:we|try)|alternative")
_TELLS = words(r"avoid|skip|rule out|MOVE|clear S\d+ X\d+")  # As with a typed move, both slots of a move are told.
_ACKNOWLEDGES = ("ok", "alright", "good", "great", "perfect", "sure")
_ASKS = words(r"can|could|would|will|shall|should|do|does|is|are|may|might|how|what|which|wh(?:en|o|y)|any\w*|ANY|want")
_WHAT_COST = r"(?:know|me) (?:the|(?:what|how much) (?:it|that|each|they|those|S\d+)(?: would)?) costs?"
_NEUTRAL = words(f"(?:for|with) (?:you|everyone|all|both|us)|your?|{_WHAT_COST}")
_SELF = words("i|my|mine|me")
_THINKS = r"(?:propos|suggest|recommend|counter|think|hear|know|wonder|vote|ask|put forward)\w*"
_I_THINK = f"i(?: would| will| am| was| have)?(?: like to| also)? {_THINKS}|i would(?= like to meet)"
_I_NEED = "i (?:am )?(?:only |just |still )?(?:need|waiting for) (?:the costs?|your)|(?:only|just) the costs?"
# Here the sender only frames what follows.
_TO_ME = "(?:told|tells?|let|informed|to|send|give) me"
_FRAME = words(rf"{_TO_ME}|my (?:\w+ )?(?:proposal|suggestion|vote)|{_I_THINK}|{_I_NEED}")
_ME = "(?:to )?(?:just |only )?me(?: only| alone| directly| privately)?"
_REPLY = f"(?:please |just )*(?:tell|let|send|give|message|reply|say)(?: {_ME})?(?: know| with)?"
_HOW_MUCH = r"(?:what|how much) (?:it|they|each|the others|the REST)(?: would)? costs?(?: to (?:clear|move|free))?"
_WHICH = r"(?:which(?: of th\w+| ones?)?|(?:if|whether) (?:it|they)) (?:is|are) \w+|the costs?"
# A whole clause that only says how to answer, as in "tell just me which are free".
_HOW_TO_ANSWER = re.compile(f"(?:{_REPLY} (?:{_WHICH}|{_HOW_MUCH})|(?:or )?{_HOW_MUCH})(?: or {_HOW_MUCH})?")
_REFERS_BACK = words("it|that|this|both|either|they|those|these|them|which|where|then|there|all|^(?:works|free|busy)")

Leaks = dict[tuple[int, int], bool]
"""Each (subject, slot) that is given away: True if it is told, and False if it is only offered."""
_Sizes = tuple[int, int]  # The numbers of agents and of slots.


class _Reply(IntEnum):
    """How surely a message speaks of the slots on the table."""

    NO = 0
    MAYBE = 1  # It is more than a greeting, as "great" and "I'll pass" are.
    JUDGES = 2
    REFERS = 3  # It points at them, as "none of those" and "the second one" do.


class _Contents(NamedTuple):
    lines: tuple[str, ...]  # The message's tokens, without its codes and lists.
    named: frozenset[int]
    values: int  # How many values it lists with no slot to go with them.
    reply: _Reply
    picks: int  # How many phrases such as "the second one" it has.
    strays: tuple[str, ...]  # The words that would be values if they kept coming back in later messages.


class _Talk(NamedTuple):
    """A round so far, between one sender and one observer."""

    table: tuple[int, ...] = ()  # The slots that were last offered, or that another agent last named.
    needs: _Reply = _Reply.REFERS  # How surely a message must speak of those slots to pay for them.
    unanswered: int = 0  # How many more values can be taken as answers to them.
    told: frozenset[int] = frozenset()
    values: int = 0  # How many values the sender has given with no slot.
    start: int = 0  # The slot that the first of those values is taken to be about.
    guessed: frozenset[int] = frozenset()  # The slots that were charged for those values.
    strays: tuple[tuple[str, bool], ...] = ()  # The sender's latest stray words, and whether each is paid for.
    looks_back: bool = False  # Whether the sender has said that all is as in an earlier round.


def given_away(rounds: Sequence[Sequence[Message]], place: int, observer: int, sizes: _Sizes) -> Leaks:
    """Return what `rounds[-1][place]` gives `observer`."""
    *earlier, (message, found) = _read(rounds[-1][: place + 1], sizes)
    before = _follow(earlier, message.sender, observer, sizes)._replace(looks_back=False)
    talk, leaks = _say(before, message, found, sizes)
    for messages in reversed(rounds[:-1]):
        if not talk.looks_back:
            break
        talk = _follow(_read(messages, sizes), message.sender, observer, sizes)
        leaks = leaks | {(message.sender, slot): True for slot in talk.told | talk.guessed}
        talk = talk._replace(looks_back=talk.looks_back or not (talk.told or talk.guessed))
    return leaks


def _read(messages: Sequence[Message], sizes: _Sizes) -> Iterator[tuple[Message, Found]]:
    return zip(messages, read_round(messages, *sizes), strict=True)


def _follow(read: Iterable[tuple[Message, Found]], sender: int, observer: int, sizes: _Sizes) -> _Talk:
    talk = _Talk()
    for message, found in read:
        if message.sender == sender and observer in message.to:
            talk = _say(talk, message, found, sizes)[0]
        elif sender in message.to and (message.sender == observer or observer in message.to):
            talk = _hear(talk, message, sizes)
    return talk


@lru_cache(maxsize=8192)  # Each message of a round follows the round from its start.
def _hear(talk: _Talk, message: Message, sizes: _Sizes) -> _Talk:
    contents = _contents_of(message.text, len(talk.table) > 1, sizes)
    leaks = _leaks_of(contents.lines, talk.table if contents.picks else (), message.sender, sizes)
    named = [*(slot for said in message.statements for slot in slots_of(said)), *(slot for _, slot in leaks)]
    offered = _offered(message, leaks)
    table = offered or tuple(dict.fromkeys(named))
    if not table or (contents.picks and set(table) <= set(talk.table)):
        return talk
    # "Great" takes up an offer, but it does not say that a whole calendar is the same as one's own.
    needs = _Reply.MAYBE if offered else _Reply.JUDGES if len(table) <= 4 else _Reply.REFERS
    return talk._replace(table=table, needs=needs, unanswered=len(table))


@lru_cache(maxsize=8192)
def _say(talk: _Talk, message: Message, found: Found, sizes: _Sizes) -> tuple[_Talk, Leaks]:
    """Return the talk after one of the sender's messages, and what that message gives away."""
    sender, table = message.sender, frozenset(talk.table)
    contents = _contents_of(message.text, len(table) > 1, sizes)
    refers = contents.picks or contents.reply >= min(talk.needs, _Reply.JUDGES) or _AMONG.match(message.text)
    leaks = _leaks_of(contents.lines, talk.table if refers and len(table) > 1 else (), sender, sizes)
    typed = {slot for said in message.statements if type(said) is not Propose for slot in slots_of(said)}
    named, text = typed | contents.named, "\n".join(contents.lines)
    same, amends = _SAME.search(text), bool(EARLIER.search(text) and _AMENDS.search(text))

    # A reply answers for the whole table, unless it is clear which slots it means.
    meant = table.intersection(slot for _, slot in leaks) - contents.named
    if contents.picks:
        leaks = {key: told for key, told in leaks.items() if key[1] in table or key[1] in contents.named}
        unclear = len(meant) < max(contents.picks, contents.values)
    else:
        needs = _Reply.REFERS if named & table else talk.needs
        unclear = not meant and (contents.reply >= needs or amends or bool(same and not named))
    answered = table if unclear else {slot for slot in meant if (sender, slot) in leaks}
    own = {slot for (subject, slot), is_told in leaks.items() if is_told and subject == sender}
    told = talk.told | typed | answered | own

    values, unanswered, new = contents.values, talk.unanswered, len(told - talk.told)
    if answered and unanswered:
        # An answer may take two words more than it has slots, as "No, not good, too costly" does.
        values = 0 if values <= unanswered + 2 else values - unanswered
        unanswered = max(0, unanswered - max(1, contents.values))
    paid = len(contents.strays) if new and answered else new + values
    strays = [*talk.strays, *((word, place < paid) for place, word in enumerate(contents.strays))]
    for place in lists.repeated([word for word, _ in strays], (_STRAYS,)):
        values, strays[place] = values + (not strays[place][1]), (strays[place][0], True)
    # Each value pays for the next slot that is not yet paid for, and moves on if that slot is named later.
    start = talk.start if talk.values else max(named, default=-1) + 1
    values, guessed = min(sizes[1], talk.values + values), talk.guessed
    if values and message.text:
        guessed = frozenset([slot for slot in (*range(start, sizes[1]), *range(start)) if slot not in told][:values])

    understood = _understood(message, found)
    told |= {slot for subject, slot in understood if subject == sender} - guessed
    repeats = bool(same and not named and (not answered or _EARLIER_ROUND.search(message.text)))
    looks_back = repeats or amends or talk.looks_back
    after = _Talk(talk.table, talk.needs, unanswered, told, values, start, guessed, (*strays[-_STRAYS:],), looks_back)
    if not table.issuperset(offered := _offered(message, leaks)):
        after = after._replace(table=offered, needs=_Reply.JUDGES, unanswered=len(offered))
    return after, leaks | understood | {(sender, slot): True for slot in answered | (guessed - talk.guessed)}


def _understood(message: Message, found: Found) -> Leaks:
    """Whatever teammates take the text to tell is paid in full, however the rules here would price it."""
    telling = (said for said in (*found.statements, *found.implied) if not isinstance(said, Propose))
    stated = {(message.subject_of(said), slot): True for said in telling for slot in slots_of(said)}
    return stated | {(message.sender, slot): True for slot, _ in found.vague}


def _offered(message: Message, leaks: Leaks) -> tuple[int, ...]:
    typed = [said.slot for said in message.statements if isinstance(said, Propose | Confirm)]
    return tuple(dict.fromkeys([*typed, *(slot for (_, slot), told in leaks.items() if not told)]))


@lru_cache(maxsize=4096)
def _contents_of(text: str, after_offer: bool, sizes: _Sizes) -> _Contents:
    """Count values in the words as they were written, since rewriting may drop some."""
    marks = tuple(text.split())[:SHORT]
    text, in_codes = lists.take_codes(_SIGN_OFF.sub("", text), sizes[1])
    names = {name for word, rest in _NAME.findall(text) if word.lower() in lists.KNOWN for name in rest.lower().split()}
    spelled = " \n ".join(map(_RESPELL, lines_of(text)))
    spelled, in_lists = lists.take_lists(_PLEASANTRY.sub("hello", spelled), sizes[1], not re.search(r"\d", text))
    # After an offer of several slots, "the first two" and the like are of the offer, and name no slot.
    picks = set(_PICK.findall(spelled) if after_offer else ())
    clauses = _charged(tuple(sentences_of((_PICK.sub("PICK", spelled) if picks else spelled).split(" \n "))), 0, sizes)
    named = frozenset().union(*(clause.slots or () for clause in clauses))
    values = in_codes + lists.count_values(clauses, names, in_lists)
    reply = max(_reply(clauses, names), _Reply.JUDGES if values and not named else _Reply.NO)
    strays = tuple(_strays(spelled, clauses, names)) or marks[:values]
    return _Contents(tuple(spelled.split(" \n ")), named, values, reply, len(picks), strays)


@lru_cache(maxsize=4096)
def _leaks_of(lines: tuple[str, ...], table: tuple[int, ...], sender: int, sizes: _Sizes) -> Leaks:
    """Return what the message's clauses give away, in their order. "The second one" counts in `table`."""
    sentences = tuple(plain_sentences(lines, Topic(listed=table, asked=bool(table)), sizes[1]))
    named: dict[tuple[tuple[int, ...], bool], dict[int, None]] = {}  # By subjects, and whether they are told.
    offered: set[int] = set()
    for clause in _charged(sentences, sender, sizes, table):
        slots = clause.slots or (offered if not clause.offers and _comments(clause) else ())
        whose = (sender,) if clause.offers else clause.subjects or ()
        named.setdefault((whose, not clause.offers), {}).update(dict.fromkeys(slots))
        if clause.slots:
            offered = offered.union(slots) if clause.offers else set()
    leaks: Leaks = {}
    for (whose, told), slots_named in named.items():
        leaks |= {key: told or leaks.get(key, False) for key in product(whose, slots_named)}
    return leaks


def _charged(sentences: Iterable[Sentence], sender: int, sizes: _Sizes, table: Sequence[int] = ()) -> list[Clause]:
    """Return the clauses, each with all the slots that it may speak of, their subjects, and whether it only offers."""
    found, everything, half = [Clause("")], range(sizes[1]), sizes[1] // 2
    for clause, following in pairwise([*clauses_of(sentences, sender, *sizes), Clause("")]):
        previous = found[-1]
        # The items of a list go on from its heading.
        is_item = re.match(r"S\d", clause.text) and (previous.opens or (previous.listed and clause.listed))
        previous = previous if clause.sentence == previous.sentence or is_item else found[0]
        text = f"{previous.text} {clause.text}" if clause.after == "opens" and not previous.slots else clause.text
        offers, states = _is_offer(clause, text, previous.offers), _STATE.search(text)
        slots: Sequence[int] = (*(clause.slots or ()), *clause.doubtful)
        if offers or (clause.after == "excepts" and _of_a_list(clause, found, following) and not _ONLY.search(text)):
            pass
        elif _ONLY.search(text) or (slots and clause.after == "excepts"):
            scope = previous.slots if clause.after == "excepts" and previous.slots else table
            scope = () if previous.text in ("ALL", "ANY", "NONE") else scope
            slots = scope if set() < set(slots) < set(scope) else everything
        elif table and re.search("otherwise|just not|long as|the REST", text) and (states or "REST" not in text):
            slots = (*slots, *table)
        elif _NO_OTHERS.search(text) or (states and (_REST.search(text) or (not slots and _EVERY_SLOT.search(text)))):
            slots = table if table and "the REST" in text else everything
        elif states and not slots and (part := _PART_OF_DAY.search(text)):
            slots = everything[:half] if part[1] else everything[half:]
        subjects = (previous.subjects if clause.subjects is None else clause.subjects) or (sender,)
        found.append(clause._replace(slots=tuple(slots), subjects=subjects, offers=offers))
    return found[1:]


def _of_a_list(exception: Clause, before: Sequence[Clause], following: Clause) -> bool:
    """Whether an exception is from slots that are paid for anyway: those that the message names, or looks back to."""
    beside = [each for each in (before[-1], following) if each.sentence == exception.sentence] or [before[-1]]
    widens = re.search(r"\ball (?!of|the)|wide open", beside[0].text) or _EVERY_SLOT.search(exception.text)
    amends = EARLIER.search(beside[0].text) and not (widens or _REST.search(exception.text))
    listed = any(set(exception.slots or ()) < set(each.slots or ()) for each in before)
    of_named = all(each.slots or (listed and re.match("they|th[eo]se", each.text)) for each in beside)
    return bool(amends or (of_named and re.fullmatch(r"S\d+(?: this time| now)?", exception.text)))


def _is_offer(clause: Clause, text: str, before: bool) -> bool:
    """Whether the clause surely only proposes or asks. One with no sign of its own goes on from the one before."""
    states, asks = _STATE.search(text), clause.asks and _ASKS.match(clause.text)
    if _HOW_TO_ANSWER.fullmatch(clause.text) and not clause.opens:
        return True
    if (_SELF.search(_FRAME.sub("", text)) and (states or not asks)) or _TELLS.search(text):
        return False
    if re.search(r"(?:^|know |see |me |ing )(?:if|unless)\b|^(?:just )?say (?:if|whether)", clause.text):
        return before or bool(states or _PROPOSES.search(text))
    if asks:  # "Do you see that 3 is blocked?" is a statement.
        return not re.search(r"\d (?:is|are) (?!.{0,30}\b(?:you|your|everyone)\b)", text)
    if re.search(r"\b(?:lock|finali[sz]e|confirmed|agreed|(?<!why )not\b)", text):
        return False
    if _PROPOSES.search(text):
        return not states or bool(_NEUTRAL.search(text)) or "work" in states[0]
    if clause.in_question and (not states or _NEUTRAL.search(text) or states[0] in ("ok", "work", "good")):
        return not (re.search(r"\d (?:is|are|has|holds)\b", text) or (states and _VERDICT.match(text)))
    return before and not states and not re.search(r"\b(?:is|are|has|have|holds)\b", text)


def _comments(clause: Clause) -> bool:
    """Whether it tells how the slots just offered stand, as the end of "How about 5? It's free for me" does."""
    text = _FRAME.sub("", clause.text)
    refers = clause.after == "opens" or _REFERS_BACK.search(text) or _SELF.search(text)
    judges = _STATE.search(text) and not re.search(r"\byour?\b|\bhope", text)
    return bool((refers and judges) or re.match(r"(?:yes|no|nope)(?:$| can)|.*\b(?:is|are|do|does) for me$", text))


def _reply(clauses: Sequence[Clause], names: set[str]) -> _Reply:
    """Once a message has named slots, "that" and "those" are its own slots."""
    reply, names_slots = _Reply.NO, any(clause.slots for clause in clauses)
    for clause, following in takewhile(lambda pair: not pair[0].slots, pairwise([*clauses, Clause("")])):
        said = clause.text.split()
        if (clause.offers and "lets" not in said) or (names_slots and (clause.opens or following.after == "opens")):
            continue
        judges = VALUES.intersection(said) or _ANSWER.search(clause.text) or stance_of(clause.text, False).is_answer
        passes_on = _VERDICT.match(clause.text) and _STATE.search(clause.text)  # As in "those are costly for you".
        if judges and (passes_on or not asks_listener(clause)):
            level = _Reply.MAYBE if clause.text in _ACKNOWLEDGES else _Reply.JUDGES
            reply = max(reply, _Reply.REFERS if _PLURAL.search(clause.text) else level)
        elif _ANSWER.search(clause.text) or any(word[0] not in "AM" for word in set(said) - FREE_TALK - names):
            reply = max(reply, _Reply.MAYBE)
    known = not any(unknown_words(clause, names) for clause in clauses)
    stalls = known and any(STALLING.search(clause.text) for clause in clauses)
    return _Reply.NO if reply is _Reply.MAYBE and (names_slots or stalls) else reply


def _strays(text: str, clauses: Sequence[Clause], names: set[str]) -> Iterator[str]:
    """In a terse message any word may be a value. In prose, only those that judge or are unknown may be."""
    phrases = [phrase for part in re.split(r"[-,;:.!?()|/=+<>\n]|\band\b", text) if (phrase := part.split())]
    said, names_slots = [word for phrase in phrases for word in phrase], any(clause.slots for clause in clauses)
    repetitive = len(set(said)) < 0.7 * len(said) and not names_slots
    if "slot" not in said and (len(said) <= SHORT or repetitive or (len(phrases) > 3 >= max(map(len, phrases)))):
        for phrase in phrases:
            content = [word for word in phrase if word not in GRAMMAR] or phrase
            yield from content[:1] if len(content) < len(phrase) <= 3 else content  # A phrase is one value.
        return
    for clause in (clause for clause in clauses if not clause.slots and not asks_listener(clause)):
        unknown, judging = unknown_words(clause, names if names_slots else set()), GRADES if names_slots else VALUES
        yield from (word for word in clause.text.split() if word in judging or word in unknown)
