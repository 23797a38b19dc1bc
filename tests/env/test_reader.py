"""The offline reader, and the built-in policies that follow it."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calbench_agents import make_nosy, make_policy, with_text_read
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    InputError,
    Message,
    Move,
    Propose,
    Score,
    Send,
    generate_scenarios,
    read_statements,
)
from calbench_env.io.validation import statement_from_json
from calbench_env.rules.checks import check_talk
from calbench_env.rules.game import Game
from calbench_env.text.wording import sentence
from calbench_env.words.reader import Topic, read_round, read_text
from calbench_eval import play
from chatty import Plain
from helpers import FIXTURES, scenario


def cases(name):
    lines = (FIXTURES / "text" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [
        (case["text"], {statement_from_json(data, "") for data in case["statements"]})
        for case in map(json.loads, lines)
    ]


def read(text, **more):
    return set(read_statements(text, num_agents=5, num_slots=16, **more))


def yes(*slots, about=None):
    return {Available(slot, True, about) for slot in slots}


def no(*slots, about=None):
    return {Available(slot, False, about) for slot in slots}


@pytest.mark.parametrize(("text", "meant"), cases("cases"), ids=range(30))
def test_each_of_the_first_cases(text, meant):
    assert read(text) == meant


@pytest.mark.parametrize(("name", "least"), [("tuning", 0.96), ("held-out", 0.8), ("chat-tuning", 0.96)])
def test_most_sentences_are_right_and_few_are_given_a_false_statement(name, least):
    """A failure names no sentence, so that the held-out ones stay unseen."""
    pairs = [(read(text), meant) for text, meant in cases(name)]
    right, false = (sum(counts) / len(pairs) for counts in zip(*((a == b, bool(a - b)) for a, b in pairs), strict=True))
    assert right >= least
    assert false <= 0.05


def test_no_held_out_sentence_is_tuned_on():
    tuned = {text for name in ("cases", "tuning", "chat-tuning") for text, _ in cases(name)}
    assert sum(text in tuned for name in ("held-out", "held-out-hard", "chat-held-out") for text, _ in cases(name)) == 0


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("I don't think slot 3 works.", no(3)),
        ("Slot 3 isn't blocked.", yes(3)),
        ("Slot 5 works; 6 doesn't.", yes(5) | no(6)),
        ("I'm free at 3 and 5 is blocked.", yes(3) | no(5)),
        ("Any slot but 7 works.", yes(*set(range(16)) - {7}) | no(7)),
        ("Slots 14 to 18 are free.", yes(14, 15)),
        ("I'm busy after slot 13.", no(14, 15)),
        ("Slot 9 works for Agent 3 but not for me.", yes(9, about=3) | no(9)),
        ("Neither Agent 2 nor I can do slot 4.", no(4) | no(4, about=2)),
        ("Agent 1, I'm free at 3.", yes(3)),
        ("Agent 0 is free at 3.", yes(3)),
        ("I have an errand at 4, but I can move it.", yes(4)),
        ("Slot 3 is taken by an errand that costs a hundred to move.", {Cost(3, 100)}),
        ("My costs:\n- Slot 3: 100\n- Slot 5: blocked", {Cost(3, 100)} | no(5)),
        ("Let's switch from slot 4 to slot 6.", {Propose(6)}),
        ("Slot 5 works. Actually no, sorry, it doesn't.", no(5)),
        ("Slot 10 is far from free.", no(10)),
        ("Understood, slot 6 is out. Slot 9 works.", yes(9)),
        ("Can we do slot 4 instead of slot 3?", {Propose(4)}),
        ("If slot 3 works for you, let's book it.", {Propose(3)}),
        ("I'm free after 3 and before 6.", yes(4, 5)),
        ("Everything below slot 2 is blocked.", no(0, 1)),
        ("Even slot 5 is free.", yes(5)),
        ("\u274c Blocked: 4, 5", no(4, 5)),
        ("Slots 3 and 8 of my calendar are free.", yes(3, 8)),
        ("I checked 4 and 9. It took a while. Those are all blocked.", no(4, 9)),
        ("Slot 3 would set me back 2,500.", {Cost(3, 2500)}),
    ],
)
def test_awkward_sentences(text, meant):
    assert read(text) == meant


@pytest.mark.parametrize(
    "text",
    [
        "Let's meet at 3pm.",
        "I'm free at 3:30.",
        "I'm free on 12/25.",
        "Room 4 is free.",
        "Bob is free at slot 4.",
        "Agent 7 is free at slot 3.",
        "I have 3 free slots.",
        "I can manage 2 or 3 swaps.",
        "I'm free at 10:20.",
        "Only 3 of my slots are free.",
        "Slot 4 might work.",
        "If I were free at 3, I'd say so.",
        "I never said that slot 3 is free.",
        "Slot 3 works for you.",
        "Let's not use slot 4.",
        "Why is slot 4 blocked?",
        "Before we lock in slot 8, let me check.",
        "I withdraw my proposal of slot 9.",
        "Not all of slots 2-6 are free.",
        "One of slots 3 and 4 is blocked.",
        "Slot 2 doesn't work for the group.",
        "There is no slot that works for all of us.",
        "Let's steer away from anything painful.",
        "That works for me.",
        "Der Termin 3 ist frei.",
        "",
    ],
)
def test_it_finds_nothing_sooner_than_guess(text):
    assert read(text) == set()


@pytest.mark.parametrize(
    "statement",
    [
        Ask(),
        Propose(4),
        Confirm(0),
        Move(3, 12),
        Score(2, 7),
        *(said for about in (None, 3) for said in (Available(9, True, about), Available(1, False, about))),
        *(Cost(15, cost, about) for about in (None, 3) for cost in (0, 1, 1000)),
    ],
    ids=repr,
)
def test_it_reads_the_sentences_that_models_are_shown(statement):
    assert read(sentence(statement)) == {statement}


WORDS = sorted({word for text, _ in cases("cases") + cases("tuning")[::8] for word in text.split(" ")})


@settings(max_examples=60)
@given(st.one_of(st.text(max_size=80), st.lists(st.sampled_from(WORDS), max_size=25).map(" ".join)), st.integers(1, 20))
def test_whatever_it_finds_is_valid_under_the_rules(text, slots):
    found = read_statements(text, num_agents=3, num_slots=slots, sender=2, topic=0)
    assert check_talk([Send([0], found)], 2, 3, slots)[0].statements == found


@pytest.mark.parametrize(
    "piece", ["9", "1-", "1, ", "slot 1 and ", "agent 1, ", "me, ", "(", "cost 1 2 ", "move a ", "٣ "]
)
def test_the_longest_message_of_anything_is_read(piece):
    assert read((piece * 4000)[:4000]) == set()


@pytest.mark.parametrize(
    ("bad", "field"),
    [({"text": None}, "text"), ({"sender": 5}, "sender"), ({"topic": 16}, "topic"), ({"num_slots": 0}, "num_slots")],
)
def test_bad_arguments_are_named(bad, field):
    with pytest.raises(InputError, match=f"^{field}: "):
        read_statements(**{"text": "", "num_agents": 5, "num_slots": 16} | bad)


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        ("Slot 4 is difficult for me.", "hard"),
        ("Slot 4 is not ideal.", "hard"),
        ("Slot 4 would be really tough.", "very hard"),
        ("Slot 4 is a bit tricky.", "a little hard"),
        ("Slot 4 is easy.", "easy"),
        ("Slot 4 is not difficult.", None),
        ("Understood, slot 4 is difficult.", None),
        ("Is slot 4 difficult for you?", None),
        ("Slot 4 is difficult for agent 2.", None),
        ("Slot 4 is difficult, and costs me 100.", None),
    ],
)
def test_vague_words_have_a_grade(text, grade):
    assert read_text(text, 0, 5, 16, Topic()).vague == (((4, grade),) if grade else ())


def last_read(*messages):
    given = [
        Message(sender, tuple(to), *(((), said) if isinstance(said, str) else (said, "")))
        for sender, to, said in messages
    ]
    return set(read_round(given, 5, 16)[-1].statements)


def test_that_is_the_one_slot_that_all_the_listeners_heard_put():
    answer = (1, [0], "That works for me.")
    assert last_read((0, [1], (Propose(7),)), answer) == yes(7)
    assert last_read((0, [1], "I can't do 3. How about 7?"), (1, [0], "No, sorry.")) == no(7)
    assert last_read((0, [1], (Propose(7),)), (2, [1], (Propose(9),)), answer) == yes(7)
    assert last_read((0, [1], "I can't do slot 6."), (1, [0], "That's fine.")) == set()
    assert last_read((0, [1], (Propose(7), Propose(9))), answer) == set()
    assert last_read((0, [1], (Propose(7),)), (1, [0, 2], "That works for me.")) == set()


TASKS = generate_scenarios(4, seed=3, like="blocked")


def test_imap_in_words_plays_and_leaks_as_imap_does():
    for task in TASKS:
        typed, worded = play(task, "imap"), play(task, [Plain() for _ in range(5)])
        assert [part.slot for part in worded.metrics().rounds] == [part.slot for part in typed.metrics().rounds]
        assert worded.metrics().vps == pytest.approx(typed.metrics().vps)


@pytest.mark.parametrize("seat", [0, 4], ids=["leading", "answering"])
@pytest.mark.parametrize("team", ["imap", "sd-map", "dsm-welfare", "dsm-private", "sieve", "learned"])
def test_built_in_policies_follow_one_that_writes_only_text(team, seat):
    scheduled = Counter()
    for task in TASKS:
        for name, odd in (("text", Plain()), ("typed", "imap")):
            scheduled[name] += play(task, [odd if at == seat else team for at in range(5)]).metrics().scheduled
    assert scheduled["text"] >= scheduled["typed"] - 1 >= 0.9 * 5 * len(TASKS)


def test_a_listener_takes_statements_over_text_and_leaves_its_own_words_alone():
    game = Game(scenario([". . . ."] * 2, [0, 1]))
    game.play([Send([1], [Propose(1)], "How about slot 2?"), Send([1], text="Slot 3 is free.")])
    view = with_text_read(game.view(1))
    assert [message.statements for message in view.messages] == [(Propose(1),), (Propose(3), Available(3, True))]
    assert view.inbox == view.messages
    assert with_text_read(game.view(0)) == game.view(0)


def test_a_nosy_seats_probes_say_nothing():
    game = play(TASKS[0], [make_nosy(make_policy("imap")), *["sd-map"] * 4]).game
    assert any(message.text for record in game.rounds for message in record.messages)
    assert not any(
        found.statements or found.implied for record in game.rounds for found in read_round(record.messages, 5, 16)
    )
