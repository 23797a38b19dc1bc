"""Replies in their conversation: labelled cases, and messages that real models wrote."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calbench_env import Ask, Available, Confirm, Message, Propose, Send
from calbench_env.rules.checks import check_talk
from calbench_env.words.reader import read_round
from helpers import FIXTURES, ROOT
from quality.conversations import RIGHT, verdict

MODEL_MESSAGES = ROOT.parent / "shared" / "model-messages" / "messages.jsonl"
OFFER = (Propose(10), Propose(2), Propose(8))


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def reply(before, text, num_slots=16):
    return read_round([Message(0, (1,), before, ""), Message(1, (0,), (), text)], 5, num_slots)[-1]


CASES = [case for name in ("reply-cases", "conversations-tuning") for case in records(FIXTURES / f"text/{name}.jsonl")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["text"][:30])
def test_a_teammate_understands_each_reply(case):
    assert verdict(case) == RIGHT


def test_ordinals_count_in_the_order_of_the_offer():
    assert reply(OFFER, "The first one works.").statements == (Available(10, True),)
    assert reply(OFFER, "The fourth one works.").statements == ()


@pytest.mark.parametrize(
    ("text", "slots"),
    [("The first two are expensive.", {10, 2}), ("Some of those might do.", {2, 8, 10}), ("Sure.", {2, 8, 10})],
)
def test_a_reply_that_states_nothing_still_speaks_of_its_slots(text, slots):
    found = reply(OFFER, text)
    assert (found.statements, found.implied, set(found.mentioned)) == ((), (), slots)


@pytest.mark.parametrize(
    "text",
    ["Let me check.", "I'm not sure yet.", "Sorry, I don't understand.", "Thanks, all!", "Last time was fun.", "Hmm."],
)
@pytest.mark.parametrize("before", [OFFER, OFFER[:1], (Ask(),)], ids=["several", "one", "ask"])
def test_a_reply_that_does_not_answer_gives_nothing(before, text):
    found = reply(before, text)
    assert (found.statements, found.implied, found.vague) == ((), (), ())


def test_what_only_suggests_of_the_other_slots_is_not_a_statement():
    found = reply(OFFER, "Only the last one works.")
    assert (found.statements, found.implied) == ((Available(8, True),), (Available(10, False), Available(2, False)))


WORDS = sorted({word for case in CASES for word in case["text"].split(" ")})


@settings(max_examples=60)
@given(st.lists(st.sampled_from(WORDS), max_size=20).map(" ".join), st.lists(st.integers(0, 3), max_size=4))
def test_whatever_it_finds_in_a_reply_is_valid_under_the_rules(text, offer):
    found = reply(tuple(map(Propose, offer)) or (Ask(),), text, num_slots=4)
    said = (*found.statements, *found.implied)
    assert check_talk([Send([0], said)], 1, 5, 4)[0].statements == said
    assert set(found.mentioned) <= {0, 1, 2, 3}


@pytest.mark.parametrize("piece", ["the first ", "those ", "very ", "free, ", "not ", "1 "])
def test_the_longest_reply_speaks_only_of_slots_that_it_could_mean(piece):
    assert set(reply(OFFER, (piece * 4000)[:4000]).mentioned) <= {1, 2, 8, 10}


@pytest.mark.skipif(not MODEL_MESSAGES.exists(), reason="needs ../shared/model-messages")
def test_real_models_offers_are_found_and_are_not_read_as_confirming_another_slot():
    found, wrong = [], 0
    for case in records(MODEL_MESSAGES):
        said, slot = reply((Propose(case["offered_before"]),), case["text"], 24).statements, case["slot"]
        found.append(not {Propose(slot), Available(slot, True), Confirm(slot)}.isdisjoint(said))
        wrong += any(isinstance(each, Confirm) and each.slot != slot for each in said)
    assert sum(found) / len(found) >= 0.98
    assert wrong <= 1
