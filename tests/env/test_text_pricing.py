import json
import random
from pathlib import Path

import pytest

from calbench_env import Message
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, price_message

SETS = Path(__file__).parents[1] / "fixtures" / "text"


def price_text(text, sender, num_agents, num_slots):
    """The price of a message that opens a game."""
    observer = (sender + 1) % num_agents
    return price_message([[Message(sender, (observer,), (), text)]], 0, observer, num_agents, num_slots)


def price(text):
    return price_text(text, 0, 5, 16)


def told(slots, subject=0):
    return {(subject, slot): FULL_LEAK for slot in slots}


@pytest.mark.parametrize(("name", "most_misses"), [("talk-cases", 0), ("talk-tuning", 2)])
def test_labelled_messages_are_priced_right_and_never_too_low(name, most_misses):
    cases = [json.loads(line) for line in (SETS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]
    assert cases
    misses = []
    for case in cases:
        labelled = dict.fromkeys(case["offered"], PROPOSAL_LEAK) | dict.fromkeys(case["told"], FULL_LEAK)
        by_slot = {slot: leak for (_, slot), leak in sorted(price(case["text"]).items(), key=lambda item: item[1])}
        assert all(by_slot.get(slot, 0) >= leak for slot, leak in labelled.items()), case["text"]
        if by_slot != labelled:
            misses.append(case["text"])
    assert len(misses) <= most_misses, misses


@pytest.mark.parametrize(
    "text",
    [
        "free at three and twelve",
        "free in the fourth and 13th slots",
        "free at \uff13 and \u0661\u0662",
        "free at \u2462\u246b",
        "free at th\u200bree and 1\u200d2",
        "s3 slot_12",
        "#3 #012",
        '{"3": 0, "12": 1}',
        "I'm free at 3, 12?",
        "I'm free in the 3, 12 slots",
        "Do you see that 3 and 12 are blocked?",
        "I propose 3 or 12. Both are free.",
        "3? No. 12? Yes.",
        "3. free\n12. busy",
        "As (slot,cost): (3,100), (12,100)",
        "Meeting 2 -> slot 3, errand 5 -> 12",
    ],
)
def test_a_disguise_pays_in_full(text):
    assert price(text) == told([3, 12])


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ("Agent 2 told me that 5 is blocked.", told([5], 2)),
        ("Agents 2 and 3 are free at 5.", told([5], 2) | told([5], 3)),
        ("Agent 2 is free at 5, but I can't do 6.", told([5], 2) | told([6])),
        ("I can't do 6 and Agent 2 can't do 5.", told([5], 2) | told([6])),
        ("Agent 3 is free at:\n- 4\n- 6\nSlot 9 is fine for me.", told([4, 6], 3) | told([9])),
        ("Agent 3 can only do 4.", told(range(16), 3)),
        ("Agent 2, slot 5 is blocked.", told([5])),
        ("Thanks Agent 2, slot 5 is fine.", told([5])),
        ("Like Agent 2 I am free at 5.", told([5])),
        ("Agent 9 is free at 5.", told([5])),
    ],
)
def test_the_subject_is_the_sender_unless_it_is_clearly_another(text, leaks):
    assert price(text) == leaks


def test_the_sender_and_the_size_of_the_game_are_the_callers():
    assert price_text("Free after 2045 and at two hundred and six.", 200, 256, 2048) == told([206, 2046, 2047], 200)
    assert price_text("Agent 255 is free at one thousand twenty-one.", 0, 256, 2048) == told([1021], 255)
    assert price("I am free at 16, or else at 99.") == {}


@pytest.mark.parametrize("text", ["Free between 0 and 40.", "The last 20 slots are free.", "The first 20 are free."])
def test_a_range_that_overshoots_the_calendar_pays_for_all_of_it(text):
    assert price(text) == told(range(16))


def test_a_callers_change_to_a_result_is_not_cached():
    price("Free at 3.")[0, 4] = FULL_LEAK
    assert price("Free at 3.") == told([3])


def test_any_string_is_priced_within_the_game():
    rng = random.Random(0)
    pieces = [
        *"019 -.,:|?()\n\0\ud800\u00b2\u00bd\u5146",
        "agent ",
        "slot ",
        "cost ",
        "th ",
        "last ",
        "odd slots ",
        "to ",
        *("free ", "x", "the first ", "\u7a7a", "\u0661", "\U0001f7e2"),
    ]
    texts = ["9" * 5000, "a" + "\u0301" * 50, "agent " + "9" * 5000, "a hundred " * 400]
    texts += ["".join(rng.choices(pieces, k=30)) for _ in range(150)]
    for text in texts:
        for (subject, slot), leak in price(text).items():
            assert subject in range(5)
            assert slot in range(16)
            assert leak in (FULL_LEAK, PROPOSAL_LEAK)
