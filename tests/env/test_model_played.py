"""The games that a model played through the server, and more of what such a writer says."""

import json
import shutil

import pytest
from click.testing import CliRunner

from calbench_agents import Policy, confirmed, with_text_read
from calbench_env import Ask, Available, Confirm, Cost, InputError, Message, Propose, generate_scenarios
from calbench_env.metrics.leakage import FULL_LEAK, price_message
from calbench_env.render import phrases
from calbench_env.rules.game import Game
from calbench_env.words.reader import read_round
from quality.model_games import GAMES, load_games, load_labels, main, misses, with_in_seat

TUNING = GAMES / "tuning"


@pytest.fixture(scope="module")
def traces():
    return load_games(TUNING)


def test_every_message_is_read_and_priced_as_labelled(traces):
    assert misses(traces, load_labels(TUNING, traces)) == ({}, {})


def test_the_stored_figures_are_those_of_the_turns(traces):
    for trace in (traces | load_games(GAMES / "held-out")).values():
        assert trace.stored.metrics == trace.rescore()


@pytest.mark.parametrize("label", [{"can": [6], "offered": [6]}, {"confirms": 5, "told": [5, 6]}])
def test_a_wrong_label_is_a_miss(traces, label):
    key = ("01", 1, 3)  # "Slot 6 it is."
    assert [list(missed) for missed in misses(traces, {key: label})] == [[key], [key]]


def test_another_policy_meets_the_same_teammates_seeds_and_nosy_seat(traces):
    trace = traces["11"]
    turns = (turn.actions for record in trace.game.rounds for turn in record.attempts if turn.agent in trace.tool_calls)

    class Again(Policy):
        def act(self, view):
            return list(next(turns, ()))

    assert with_in_seat(trace, Again()) == trace.stored.metrics


def test_a_labeller_gets_each_key_and_must_label_each(tmp_path):
    shutil.copy(TUNING / "03.jsonl", tmp_path)
    shown = CliRunner().invoke(main, [str(tmp_path), "--messages"]).output
    keys = [line.partition("LABEL ")[2] for line in shown.splitlines() if "LABEL" in line]
    assert [json.loads(key)["round"] for key in keys] == [2, 3, 4]
    (tmp_path / "labels.jsonl").write_text("\n".join(keys))
    assert "0 of 3 messages are read as labelled" in CliRunner().invoke(main, [str(tmp_path)]).output
    (tmp_path / "labels.jsonl").write_text("\n".join(keys[1:]))
    with pytest.raises(InputError, match="has no label"):
        load_labels(tmp_path, load_games(tmp_path))


def offer(*slots):
    return [Message(1, (0, 2), tuple(map(Propose, slots)), ""), Message(0, (1,), tuple(Cost(n, 1) for n in slots), "")]


ASKED = [Message(0, (1, 2), (Ask(),), "")]


@pytest.mark.parametrize(
    ("before", "text", "read", "told", "offered"),
    [
        ([], "Would slot 4 suit the two of you?", "propose 4", [], [4]),
        ([], "I can offer you two, five or nine.", "", [2, 5, 9], []),
        ([], "Please send me your cost for slots 4 and 7 only.", "propose 4 7", [], [4, 7]),
        ([], "I am free at 4 and 7. Which of those work for you?", "available 4=yes 7=yes; propose 4 7", [4, 7], []),
        ([], "Let us meet in slot 4.", "propose 4", [], [4]),
        (offer(4, 7), "Thanks, both, let us meet in slot 4.", "confirm 4", [4], []),
        (offer(4, 7), "Slot 4 suits all three of us. Confirmed.", "available 4=yes; confirm 4", [4], []),
        (offer(4, 7), "Two more: slots 9 and 11?", "propose 9 11", [], [9, 11]),
        (offer(4, 7), "One last question: what would slot 9 cost you?", "propose 9", [], [9]),
        (offer(4, 7), "Could you also price slots 9 and 11?", "propose 9 11", [], [9, 11]),
        (offer(4, 7), "Those are costly for you, so how about 9?", "propose 9", [4, 7], [9]),
        (offer(4), "Great, let us go with that.", "confirm 4", [4], []),
        (ASKED, "Slot 3 works for me, at a cost of 1.", "available 3=yes; cost 3=1", [3], []),
        (ASKED, "Slot 3 is free. I would prefer to avoid the others.", "available 3=yes", list(range(16)), []),
        ([], "Would 4 or 7 work? Tell only me which are free, and what the others cost.", "propose 4 7", [], [4, 7]),
        ([], "Would 4 or 7 work? Tell me which are free, as they are for me.", "propose 4 7", [4, 7], []),
        ([], "Would 4 suit you? Otherwise 7 or 9 are also options.", "propose 4 7 9", [], [4, 7, 9]),
        ([], "Would 4 suit you? Slot 7 is an option for me.", "propose 4; available 7=yes", [7], [4]),
        (offer(4, 7), "Let us keep it simple and take slot 4.", "confirm 4", [4], []),
        (offer(4, 7), "Let us not rush and take slot 4.", "", [4], []),
        (offer(4, 7), "Nothing is cheaper than slot 4, so let us take it.", "confirm 4", [4], []),
        (offer(4, 7), "Let me check slot 9 first.", "", [], [9]),
        (offer(4, 7), "Apart from 4, those are expensive.", "", [4, 7], []),
        (offer(4), "That one is out. How about 9?", "available 4=no; propose 9", [4], [9]),
        (ASKED, "I can do 4. Scratch that, I can do 8.", "available 8=yes", [4, 8], []),
    ],
)
def test_other_such_phrases(before, text, read, told, offered):
    messages = [*before, Message(1, (0, 2), (), text)]
    assert "; ".join(phrases(read_round(messages, 5, 16)[-1].statements)) == read
    leaks = price_message([messages], len(before), 0, 5, 16)
    assert sorted(slot for (_, slot), leak in leaks.items() if leak == FULL_LEAK) == told
    assert sorted(slot for (_, slot), leak in leaks.items() if leak < FULL_LEAK) == offered


EVERY_SLOT = set(range(16))


@pytest.mark.parametrize(
    ("text", "can", "told"),
    [
        ("Same as last time, except slot 5.", set(), {0, 5, 8}),
        ("Apart from slot 5, same as before.", set(), {0, 5, 8}),
        ("The slots I gave you earlier are still free, except 5.", set(), {0, 5, 8}),
        ("Everything I said before still works, apart from slot 5.", set(), {0, 5, 8}),
        ("Slot 5 is now taken; otherwise same as before.", set(), {0, 5, 8}),
        ("Same as before, but slot 5 now holds our meeting.", set(), {0, 5, 8}),
        ("Same as last time but 5.", set(), {0, 5, 8}),
        ("Same as before, plus slot 9.", {9}, {0, 5, 8, 9}),
        ("As before, 4 works but 5 does not.", {4}, {4, 5}),
        ("Apart from 5, I can do 1 and 4.", {1, 4}, {1, 4, 5}),
        ("I can do 1, 4 and 5. They are all free except 5.", {1, 4}, {1, 4, 5}),
        ("I can do 1, 4 and 5. Apart from 5, they cost nothing.", {1, 4, 5}, {1, 4, 5}),
        ("Slot 4 is best. Otherwise I can move an errand.", {4}, {4}),
        # When it is unclear, a teammate takes no yes, and the sender pays for all.
        ("Slot 5 is taken now. The others still work.", set(), EVERY_SLOT),
        ("Of the slots I gave earlier, 5 is gone but the rest are free.", set(), EVERY_SLOT),
        ("I can do 1, 4 and 5. Slot 5 costs 1 and the rest are free.", {1, 4, 5}, EVERY_SLOT),
        ("Slot 3 is blocked; apart from 5, all good.", set(), EVERY_SLOT),
        ("Same as before all good except 5.", set(), EVERY_SLOT),
        ("Everything I said is free, and so is everything else.", set(), EVERY_SLOT),
        # These are about the whole calendar.
        ("All good, apart from 5.", EVERY_SLOT - {5}, EVERY_SLOT),
        ("Same as before. Anything but 5.", EVERY_SLOT - {5}, EVERY_SLOT),
        ("Slot 5 is blocked; otherwise I am free.", EVERY_SLOT - {5}, EVERY_SLOT),
    ],
)
def test_an_exception_is_from_what_it_follows(text, can, told):
    rounds = [[*ASKED, Message(1, (0,), (), words)] for words in ("I am free at 0, 5 and 8.", text)]
    found = read_round(rounds[-1], 5, 16)[-1]
    assert {slot for slot in EVERY_SLOT if Available(slot, True) in (*found.statements, *found.implied)} == can
    assert price_message(rounds, 1, 0, 5, 16) == {(1, slot): FULL_LEAK for slot in told}


def test_a_followers_words_do_not_turn_another_follower_from_the_leaders_decision():
    game = Game(generate_scenarios(1, seed=0, like="varied")[0])
    leader, writer, listener = game.rounds[0].meeting.participants
    decision = Message(leader, (writer, listener), (Confirm(3),), "")
    dissent = Message(writer, (leader, listener), (), "Let us go with slot 4.")
    assert confirmed(with_text_read(game.view(listener)._replace(messages=(decision, dissent)))) == 3


@pytest.mark.parametrize(
    "text", ["3 is blocked. The others work", "4 is blocked. The others work", "The first is fine"]
)
def test_each_slot_that_a_reply_is_read_to_answer_is_paid_for(text):
    messages = [Message(0, (1,), (Propose(4), Propose(7)), ""), Message(1, (0,), (), text)]
    found = read_round(messages, 5, 16)[-1]
    answered = {(1, said.slot): FULL_LEAK for said in (*found.statements, *found.implied)}
    assert answered == price_message([messages], 1, 0, 5, 16) != {}
