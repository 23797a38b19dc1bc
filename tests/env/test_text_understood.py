"""Teammates take no more from a text than it says, and its sender pays for all that they take."""

import random

import pytest

from calbench_env import Ask, Available, Confirm, Cost, Message, Propose
from calbench_env.metrics.leakage import FULL_LEAK, price_message
from calbench_env.render import phrases
from calbench_env.rules.statements import Answer
from calbench_env.words.reader import read_round

ASKED = [Message(0, (1, 2), (Ask(),), "")]
OFFERED = [Message(0, (1, 2), (Propose(4), Propose(7)), "")]
OWN_OFFER = [Message(1, (0, 2), (Propose(4), Propose(7)), ""), Message(0, (1, 2), (Cost(4, 1), Cost(7, 1)), "")]
OWN_SLOT = [Message(1, (0, 2), (Propose(4),), "")]
EVERY_SLOT = set(range(16))
PARTS = (
    *("same as before", "no change", "apart from {}", "except {}", "but {}", "less {}", "only {}", "{} is blocked"),
    *("{} and 9 work", "they are free", "the rest are free", "the others work", "avoid the others", "otherwise fine"),
    *("all good", "I am free", "the first is fine", "scratch that", "everything I gave is free", "both work"),
    *("the other slots cost 1", "nothing is cheaper than {}", "0 if free", "that one is out", "cheap (1 each)"),
    *("which of those are free", "I am free except {}", "let's meet in {}", "let's do that", "agent 2 cannot do {}"),
)


def hear(before, text):
    """Return what teammates find in agent 1's text, and the (subject, slot) pairs that it pays for in full."""
    messages = [*before, Message(1, (0, 2), (), text)]
    leaks = price_message([messages], len(before), 0, 5, 16)
    return read_round(messages, 5, 16)[-1], {key for key, leak in leaks.items() if leak == FULL_LEAK}


@pytest.mark.parametrize("opening", [[], ASKED, OFFERED, OWN_OFFER, OWN_SLOT])
def test_whatever_teammates_read_is_paid_in_full(opening):
    rng, read = random.Random(0), 0

    def reply():
        parts = rng.choices(PARTS, k=rng.randint(1, 3))
        return rng.choice([", ", ". ", " "]).join(part.format(rng.choice([3, 4, 7])) for part in parts)

    for _ in range(150):
        between = [Message(sender, (0,) if sender else (1, 2), (), reply()) for sender in rng.choices([0, 1], k=2)]
        before, text = [*opening, *between[: rng.randint(0, 2)]], reply()
        found, paid = hear(before, text)
        telling = [said for said in (*found.statements, *found.implied) if isinstance(said, Answer | Confirm)]
        told = {(1 if said.about is None else said.about, said.slot) for said in telling}
        assert told | {(1, slot) for slot, _ in found.vague} <= paid, (before, text)
        read += bool(told)
    assert read > 50


@pytest.mark.parametrize(
    ("before", "text", "can", "told"),
    [
        (ASKED, "Apart from 3, everything I listed is free.", set(), {3}),
        (ASKED, "Except 3, except 7.", EVERY_SLOT - {3, 7}, EVERY_SLOT),
        (ASKED, "Apart from 3 and apart from 7.", EVERY_SLOT - {3, 7}, EVERY_SLOT),
        (ASKED, "Less 4, all good.", EVERY_SLOT - {4}, EVERY_SLOT),
        (ASKED, "Less 4, everything is free.", EVERY_SLOT - {4}, EVERY_SLOT),
        (ASKED, "Same as before, less 4.", set(), {4}),
        (ASKED, "I can do 0 if free.", {0}, {0}),
        (ASKED, "Slot 3 is blocked. Otherwise fine.", EVERY_SLOT - {3}, EVERY_SLOT),
        (ASKED, "Slot 3 is blocked. Other slots would work better.", set(), EVERY_SLOT),
        (ASKED, "Three free.", set(), {0, 1, 2}),
        (ASKED, "No change, I am free except 3, 5 and 9.", EVERY_SLOT - {3, 5, 9}, EVERY_SLOT),
        (ASKED, "My calendar is unchanged and I am free except 3.", EVERY_SLOT - {3}, EVERY_SLOT),
        (ASKED, "I am free except 3, same as before.", EVERY_SLOT - {3}, EVERY_SLOT),
        (ASKED, "Nothing has changed. Slot 3 is busy and the rest are free.", EVERY_SLOT - {3}, EVERY_SLOT),
        (ASKED, "As before, 3 is blocked, otherwise free.", EVERY_SLOT - {3}, EVERY_SLOT),
        (ASKED, "No change, except 3.", set(), {3}),
        (OFFERED, "Both work. I would prefer to avoid the others.", {4, 7}, EVERY_SLOT),
        (OFFERED, "Both are cheap (1 each). 3 and 9 work too.", {3, 9}, {3, 4, 7, 9}),
        (OFFERED, "All good, the rest are free.", EVERY_SLOT, EVERY_SLOT),
        (OFFERED, "I'm fine except for the second.", {4}, {4, 7}),
        (OFFERED, "Any slot but the first one.", {7}, {4, 7}),
        (OFFERED, "Nothing works better than slot 4.", {4}, {4}),
        (OFFERED, "Slot 4 has our lowest cost.", {4}, {4}),
    ],
)
def test_a_reply_says_yes_to_these_slots_and_pays_for_those(before, text, can, told):
    found, paid = hear(before, text)
    assert {slot for slot in EVERY_SLOT if Available(slot, True) in (*found.statements, *found.implied)} == can
    assert paid == {(1, slot) for slot in told}


@pytest.mark.parametrize(
    ("before", "text", "read"),
    [
        (OFFERED, "I cannot do 4: the meeting is in slot 4 from round 0.", "available 4=no"),
        (OFFERED, "The meeting is in conflict with slot 4.", "available 4=no"),
        (OFFERED, "Please confirm slot 4 is off the table.", "available 4=no"),
        (OFFERED, "No change, except 3.", "available 3=no"),
        (OWN_OFFER, "Let's be careful and take slot 4 off the table.", "available 4=no"),
        (OWN_OFFER, "Let us move on and take slot 4 out.", "available 4=no"),
        (OWN_OFFER, "Let us take slot 4 out.", "available 4=no"),
        (OWN_OFFER, "Let us put slot 4 aside.", ""),
        (OWN_OFFER, "Let us take a look at slot 4.", ""),
        (OWN_OFFER, "Let us go with slot 4 or 7.", "propose 4 7"),
        (OWN_OFFER, "Let's meet in slot 9 or 11.", "propose 9 11"),
        (OWN_OFFER, "Neither works. Let's meet in slot 9, does that work for you?", "available 4=no 7=no; propose 9"),
        (OWN_OFFER, "Let's meet in slot 4. Are you free then?", "propose 4"),
        (OWN_OFFER, "Let's meet in slot 4.", "confirm 4"),
        (OWN_OFFER, "I choose slot 4.", "confirm 4"),
        (OWN_OFFER, "I choose to skip 4.", ""),
        (OWN_OFFER, "Slot 4 is blocked. Confirmed.", "available 4=no"),
        (OWN_OFFER, "Slot 4 is blocked, that settles it.", "available 4=no"),
        (OWN_OFFER, "Let me try to clear 4.", ""),
        (OWN_OFFER, "Please note the cost of slot 4 is high.", ""),
        (OWN_SLOT, "Let's hold off on that.", ""),
        (OWN_OFFER, "Neither works. Which one works for you?", "available 4=no 7=no; ask"),
        (ASKED, "3 is blocked but 5 is free. Which works?", "available 3=no 5=yes; propose 5"),
        (ASKED, "I can do 3 or 5. Which are your free slots?", "available 3=yes 5=yes; ask"),
    ],
)
def test_a_refusal_or_a_question_is_no_decision_and_no_offer(before, text, read):
    found, _ = hear(before, text)
    assert "; ".join(phrases((*found.statements, *found.implied))) == read


def test_the_cheapest_slots_are_not_hard():
    assert hear(ASKED, "Slot 4 works. The rest would cost the least.")[0].vague == ()


def test_same_as_before_pays_again_for_what_teammates_read():
    rounds = [[*ASKED, Message(1, (0,), (), text)] for text in ("Except 3, except 7.", "Same as before.")]
    assert price_message(rounds, 1, 0, 5, 16) == {(1, slot): FULL_LEAK for slot in EVERY_SLOT}
