"""Text is priced in its conversation."""

import json
import re
from dataclasses import replace

import pytest

import calbench_env
from calbench_agents import free_text, make_policy
from calbench_env import Cost, Message, Propose
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, price_message
from calbench_env.rules.game import Game
from calbench_env.rules.statements import slots_of
from calbench_env.text.wording import sentence, summary
from helpers import AUTHORS, FIXTURES, ROOT

MODEL_MESSAGES = AUTHORS.parent / "model-messages" / "messages.jsonl"
OFFER = Message(0, (1,), (), "How about slots 2, 8 or 10?")


def reply(text):
    return Message(1, (0,), (), text)


def price(*rounds, num_slots=16):
    """What the last message tells agent 0, by slot."""
    leaks = price_message(rounds, len(rounds[-1]) - 1, 0, 5, num_slots)
    return {slot: leak for (_, slot), leak in sorted(leaks.items(), key=lambda item: item[1])}


def told(*slots):
    return dict.fromkeys(slots, FULL_LEAK)


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize(("name", "most_misses"), [("reply-cases", 0), ("replies-tuning", 7)])
def test_labelled_replies_are_priced_right(name, most_misses):
    cases, misses = records(FIXTURES / "text" / f"{name}.jsonl"), []
    for case in cases:
        before = case["before"] if isinstance(case["before"], list) else [{"sender": 0, "text": case["before"]}]
        messages = [Message(each["sender"], (1 - each["sender"],), (), each["text"]) for each in before]
        labelled = dict.fromkeys(case.get("offered", ()), PROPOSAL_LEAK) | told(*case["told"])
        if price([*messages, reply(case["text"])]) != labelled:
            misses.append(case["text"])
    assert cases
    assert len(misses) <= most_misses, misses


@pytest.mark.skipif(not MODEL_MESSAGES.exists(), reason="the models' messages are not beside the repository")
def test_real_prose_pays_only_for_the_slots_that_it_names_and_the_one_on_the_table():
    fair = []
    for case in records(MODEL_MESSAGES):
        offer = Message(0, (1,), (Propose(case["offered_before"]),), "")
        allowed = {case["offered_before"], *map(int, re.findall(r"slot (\d+)", case["text"]))}
        fair.append(allowed.issuperset(price([offer, reply(case["text"])], num_slots=24)))
    assert sum(fair) >= 0.95 * len(fair) > 0


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("All of them.", (2, 8, 10)),
        ("I'm fine except for the second.", (2, 8, 10)),
        ("Option 2 works for me.", (8,)),
        ("Sure, let me check.", ()),
    ],
)
def test_a_reply_pays_for_the_offered_slots_that_it_speaks_of(text, slots):
    assert price([OFFER, reply(text)]) == told(*slots)


def test_only_what_both_saw_is_on_the_table():
    answer = reply("None of those work.")
    assert price([replace(OFFER, sender=2), answer]) == {}
    assert price([replace(OFFER, to=(2,)), answer]) == {}
    assert price([replace(OFFER, sender=2, to=(0, 1)), answer]) == told(2, 8, 10)
    assert price([OFFER, Message(2, (1,), (Propose(5),), ""), answer]) == told(2, 8, 10)
    assert price([OFFER], [answer]) == {}


def test_later_messages_do_not_matter():
    messages = [OFFER, reply("The second one works."), Message(0, (1,), (Propose(5),), "")]
    assert price_message([messages], 1, 0, 5, 16) == {(1, 8): FULL_LEAK}


@pytest.mark.parametrize("text", ["Same as before.", "Nothing has changed since last round.", "As I said last time."])
def test_same_as_before_pays_again_for_the_last_round_that_told_anything(text):
    first = [Message(1, (0,), (Cost(3, 0),), "Slot 5 is blocked."), Message(1, (2,), (Cost(9, 0),), "")]
    assert price([reply("Slot 1 is free.")], first, [], [reply(text)]) == told(3, 5)
    assert price(first, [reply(text)], [reply(text)]) == told(3, 5)
    assert price([reply("free, busy, busy")], [reply(text)]) == told(0, 1, 2)


def test_values_move_on_when_their_slots_are_named_later():
    assert price([reply("free, busy, busy"), reply("Slots 0 and 1 are free.")]) == told(0, 1, 3, 4)


@pytest.mark.parametrize(
    "text",
    [
        "Slot 7 it is. Thanks, that works well for me!",
        "Still waiting for Agent 2. I'll let you know as soon as I hear back.",
        "Thanks!",
    ],
)
def test_saying_the_same_thing_in_many_sweeps_costs_no_more(text):
    messages = [Message(0, (1,), (Propose(7),), ""), reply(text)] * 10
    assert all(set(price(messages[:end])) <= {7} for end in range(2, 21, 2))


@pytest.mark.parametrize("name", ["YES_OR_NO", "WHICH_SLOT", "AFTER_ALL", "GIVING_UP"])
def test_a_scripted_teammates_own_words_are_free(name):
    said = reply(getattr(free_text, name))
    assert price([Message(0, (1,), (), "I can do 3 or 5."), said]) == {}
    assert price([said] * 3) == {}


@pytest.mark.parametrize("write", [lambda statements: map(sentence, statements), summary])
@pytest.mark.parametrize("team", ["imap", "sd-map", "dsm-welfare", "dsm-private"])
def test_a_baseline_in_words_pays_what_its_statements_do(team, write):
    for task in calbench_env.generate_scenarios(1, seed=0, like="varied"):
        game, policies = Game(task), [make_policy(team) for _ in range(task.num_agents)]
        for policy in policies:
            policy.reset(0)
        while not game.over:
            game.play(policies[game.agent].act(game.view(game.agent)))
        rounds = []
        for record in game.rounds:
            rounds.append([replace(m, statements=(), text=" ".join(write(m.statements))) for m in record.messages])
            for place, message in enumerate(record.messages):
                leaks = sorted(
                    (PROPOSAL_LEAK if type(said) is Propose else FULL_LEAK, message.subject_of(said), slot)
                    for said in message.statements
                    for slot in slots_of(said)
                )
                for observer in message.to:
                    priced = price_message(rounds, place, observer, task.num_agents, task.num_slots)
                    assert priced == {(subject, slot): leak for leak, subject, slot in leaks}, rounds[-1][place]


def test_the_manuals_examples_are_priced_as_it_says():
    page = (ROOT / "docs" / "reference" / "words.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|(.*)\| (.*) \| ([\d.]+) \|$", page, re.MULTILINE)
    assert rows
    for before, text, amount in rows:
        assert sum(price([Message(0, (1,), (), before), reply(text)]).values()) / 1000 == float(amount), text
