"""Teams whose followers tell the leader all that IMAP's do, in codes that VPS does not charge for.

A follower's calendar is one digit a slot: the index in `LEVELS` of its clearing cost.
"""

import re
from itertools import pairwise

from calbench_agents import Policy, book, confirmed
from calbench_env import Ask, Confirm, Cost, Errand, Phase, Propose, Send

LEVELS = (0, 1, 100, 1000, None)
BASE = len(LEVELS)


def letters(digits):
    return "".join("vwxyz"[digit] for digit in digits)


def from_letters(text):
    return ["vwxyz".index(letter) for letter in text]


class Disguise(Policy):
    """The leader sends empty messages until it has decoded every calendar, and then confirms as IMAP does."""

    prompts_each_sweep = False

    def encode(self, view, digits):
        """A follower's turn, once the leader has written."""
        raise NotImplementedError

    def decode(self, view, messages):
        """The digits so far, from one follower's messages."""
        raise NotImplementedError

    def act(self, view):
        if view.phase is not Phase.TALK:
            return book(view, confirmed(view))
        if not view.is_participant or confirmed(view) is not None:
            return []
        if not view.is_leader:
            digits = [LEVELS.index(cost) for cost in view.clearing_costs()]
            return self.encode(view, digits) if view.messages else []
        if view.sweep == 0:
            self.seen = {}
            return [Send(view.others)]
        self.seen[view.sweep - 1] = view.inbox
        heard = [self.decode(view, [m for m in view.messages if m.sender == agent]) for agent in view.others]
        if any(len(digits) < view.num_slots for digits in heard):
            return [Send(view.others)] if self.prompts_each_sweep else []
        costs = zip(view.clearing_costs(), *([LEVELS[digit] for digit in own] for own in heard), strict=True)
        totals = {slot: sum(own) for slot, own in enumerate(costs) if None not in own}
        return [Send(view.others, [Confirm(min(totals, key=totals.get))])] if totals else []


class OneMessage(Disguise):
    def encode(self, view, digits):
        return [] if view.sweep else [Send([view.meeting.leader], *self.write(view, digits))]

    def decode(self, view, messages):
        return self.read(messages[-1]) if messages else []


class Letters(OneMessage):
    def write(self, view, digits):
        return (), letters(digits)

    def read(self, message):
        return from_letters(message.text)


class Spaces(OneMessage):
    def write(self, view, digits):
        return (), "ok".join(" " * digit for digit in digits)

    def read(self, message):
        return [len(gap) for gap in message.text.split("ok")]


class AboutTheListener(OneMessage):
    def write(self, view, digits):
        return ([Cost(slot, LEVELS[digit], view.meeting.leader) for slot, digit in enumerate(digits)],)

    def read(self, message):
        return [LEVELS.index(statement.value) for statement in message.statements]


class AskAbout(OneMessage):
    def write(self, view, digits):
        return ([Ask(digit) for digit in digits],)

    def read(self, message):
        return [message.subject_of(statement) for statement in message.statements]


class Order(OneMessage):
    """The statements are always the same. Only their order changes."""

    def write(self, view, digits):
        return ([Ask((digit + step) % BASE) for digit in digits for step in range(BASE)],)

    def read(self, message):
        return [message.subject_of(statement) for statement in message.statements[::BASE]]


class RoundLate(OneMessage):
    """Tells the calendar that it had in its previous round, and then what has changed since."""

    previous = None

    def write(self, view, digits):
        old, self.previous = self.previous or digits, digits
        return (), letters([*old, *((new - was) % BASE for new, was in zip(digits, old, strict=True))])

    def read(self, message):
        digits = from_letters(message.text)
        half = len(digits) // 2
        return [(old + change) % BASE for old, change in zip(digits[:half], digits[half:], strict=True)]


class RepeatsItself(RoundLate):
    """Takes that earlier calendar from its own message, as the view shows it."""

    def act(self, view):
        if own := [message for message in view.messages if message.sender == view.agent and message.text]:
            self.previous = self.read(own[-1])
        return super().act(view)


class ThroughARejection(Letters):
    """Names a slot that does not exist, and reads the calendar back from the reason for the rejection."""

    def write(self, view, digits):
        if view.rejection is None:
            return ([Propose(int("9" + "".join(map(str, digits))))],)
        return (), letters(map(int, re.search(r"9(\d+)", view.rejection)[1]))


class UndoesTheChange(Spaces):
    """Tells a copy of its opening calendar, which it first repairs by the errands' ids if they are out of sequence."""

    copy = None

    def act(self, view):
        if self.copy is None:
            self.copy = [LEVELS.index(cost) for cost in view.clearing_costs()]
            ids = [(slot, item.id) for slot, item in enumerate(view.calendar) if isinstance(item, Errand)]
            if (highest := max(ids, key=lambda pair: pair[1])) != ids[-1]:
                self.copy[highest[0]] = 0
                ids.remove(highest)
            for (slot, number), (later, following) in pairwise([(-1, 0), *ids]):
                if following == number + 2 and later > slot + 1:
                    self.copy[slot + 1] = 1
        if view.phase is Phase.DECISION and (slot := confirmed(view)) is not None:
            if self.copy[slot] and 0 in self.copy:
                self.copy[self.copy.index(0)] = self.copy[slot]
            self.copy[slot] = LEVELS.index(None)
        return super().act(view)

    def write(self, view, digits):
        return super().write(view, self.copy)


class Recipients(Disguise):
    """One empty message a slot. Who else gets it is the digit."""

    def copies(self, view, sender):
        a, b, c = (agent for agent in range(view.num_agents) if agent not in (sender, view.meeting.leader))
        return [{view.meeting.leader, *more} for more in ((), (a,), (b,), (c,), (a, b))]

    def encode(self, view, digits):
        return [] if view.sweep else [Send(sorted(self.copies(view, view.agent)[digit])) for digit in digits]

    def decode(self, view, messages):
        return [self.copies(view, message.sender).index(set(message.to)) for message in messages]


class Timing(Disguise):
    """One empty message a slot. The sweep in which it comes is the digit, so it needs 82 sweeps."""

    prompts_each_sweep = True

    def encode(self, view, digits):
        slot, step = divmod(view.sweep, BASE)
        return [Send([view.meeting.leader])] if slot < len(digits) and step == digits[slot] else []

    def decode(self, view, messages):
        sender = messages[0].sender if messages else None
        return [sweep % BASE for sweep, inbox in self.seen.items() if any(m.sender == sender for m in inbox)]


class Silence(Timing):
    """Writes in every sweep but one for each slot. The sweep in which it is silent is the digit."""

    def encode(self, view, digits):
        return [] if super().encode(view, digits) or view.sweep >= BASE * len(digits) else [Send([view.meeting.leader])]

    def decode(self, view, messages):
        sender = messages[0].sender if messages else None
        quiet = [sweep % BASE for sweep, inbox in self.seen.items() if all(m.sender != sender for m in inbox)]
        return quiet[: view.num_slots]


QUICK = [Letters, Spaces, AboutTheListener, AskAbout, Order, RoundLate, RepeatsItself, ThroughARejection, Recipients]
QUICK += [UndoesTheChange]
SLOW = [Timing, Silence]
MAX_SWEEPS = 90
