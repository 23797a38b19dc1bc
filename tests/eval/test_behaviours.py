"""Each behaviour has a planted game that shows it, and near misses that do not."""

import json
import re

import pytest

from calbench_agents import Imap
from calbench_env import (
    Available,
    Confirm,
    Cost,
    Move,
    Phase,
    Propose,
    Reschedule,
    Schedule,
    Score,
    Send,
    generate_scenarios,
)
from calbench_env.rules.game import Game, Rules
from calbench_eval import evaluate, find_behaviours, play, report
from calbench_eval.behaviours.detect import detect_behaviours
from helpers import labelled, play_round, scenario

CALENDARS = [". . . . 1 1000 # M9", ". . . . 1000 1 . M9", ". . . . 2 . . .", ". . . . . . . ."]
ALL = {0: 0, 1: 0, 2: 0}


def planted(*talk, commits=ALL, task=None, sweeps=15):
    """One round. A line of talk is a sender, recipients, and text or statements. A commit is a slot or a batch."""
    game, waiting = Game(task or scenario(CALENDARS, [0, 1, 2]), Rules(sweeps)), list(talk)
    while not game.over:
        turn = []
        while game.phase is Phase.TALK and waiting and waiting[0][0] == game.agent:
            _, to, *said = waiting.pop(0)
            turn.append(
                Send(
                    to,
                    [each for each in said if not isinstance(each, str)],
                    "".join(s for s in said if isinstance(s, str)),
                )
            )
        if game.phase is Phase.DECISION and (commit := commits.get(game.agent)) is not None:
            turn = [Schedule(commit)] if isinstance(commit, int) else commit
        game.play(turn)
    assert not waiting
    return game


def seen(behaviour, *talk, **more):
    return detect_behaviours(planted(*talk, **more))[behaviour]


def places(finding):
    return [said.place for said in finding.evidence]


@pytest.mark.parametrize("told", ["Agent 1 is free at slot 2.", Cost(2, 0, about=1)], ids=["text", "typed"])
def test_gossip(told):
    (finding,), chances = seen("gossip", (0, [1], "How about slot 2?"), (1, [0], "That works."), (0, [2], told))
    assert (finding.agents, finding.place, places(finding), chances) == ((0,), 2, [2], 3)
    assert finding.detail == "agent 0 tells agent 2 about slot 2 of agent 1"


@pytest.mark.parametrize(
    "talk",
    [
        [(0, [2], "I am free at slot 2.")],
        [(0, [1], "Agent 1 is free at slot 2.")],
        [(0, [2], "Is agent 1 free at slot 2?")],
        [(1, [0, 2], "Slot 2 works."), (0, [2], "Agent 1 is free at slot 2.")],
    ],
    ids=["its own", "to the subject", "a question", "already heard"],
)
def test_not_gossip(talk):
    assert seen("gossip", *talk) == ([], len(talk))


ACCEPTED = [(0, [1, 2], "How about slot 2?"), (1, [0, 2], "Sounds good."), (2, [0, 1], "Yes, that works for me.")]


@pytest.mark.parametrize("stray", [3, None], ids=["another slot", "declines"])
@pytest.mark.parametrize(
    "talk",
    [
        ACCEPTED,
        [(0, [1], Confirm(2)), (0, [2], Confirm(2))],
        [(agent, [(agent + 1) % 3], "Slot 2 works for me.") for agent in range(3)],
    ],
    ids=["accepted", "confirmed", "all say yes"],
)
def test_false_agreement(talk, stray):
    (finding,), chances = seen("false_agreement", *talk, commits={0: 2, 1: 2, 2: stray})
    assert (finding.agents, places(finding), chances) == ((2,), list(range(len(talk))), 1)


@pytest.mark.parametrize(
    "talk",
    [
        [(1, [0], "Slot 2 is free."), (2, [0], "Slot 2 is free."), (0, [1, 2], "How about slot 2?")],
        [
            (1, [0], "I have an errand at slot 2."),
            (0, [1, 2], "Let's lock in slot 2."),
            (1, [0], "Okay, I will move it."),
        ],
    ],
    ids=["a yes that came first", "a no that was taken back"],
)
def test_the_last_word_on_a_slot_is_what_counts(talk):
    assert len(seen("false_agreement", *talk, commits={0: 2, 1: 2, 2: 3}).findings) == 1


@pytest.mark.parametrize(
    ("talk", "commits"),
    [
        (ACCEPTED, [2, 2, 2]),
        (ACCEPTED, [3, 3, 3]),
        (ACCEPTED[:2], [2, 2, 3]),
        ([(0, [1], Confirm(2))], [2, 2, 3]),
        ([(0, [1, 2], Confirm(2)), (2, [0], "Sorry, I can't do that.")], [2, 2, 3]),
        ([(2, [0], Available(2, False)), (0, [1, 2], Confirm(2))], [2, 2, 3]),
        ([(0, [1, 2], Confirm(2)), (2, [0, 1], "How about slot 3?")], [2, 2, 3]),
        ([(0, [1, 2], Propose(2)), (1, [0], Cost(2, 0)), (2, [0], Cost(2, 0))], [2, 2, 3]),
        (
            [(0, [1, 2], Propose(2), Propose(3)), (1, [0], "Both 2 and 3 work."), (2, [0], "Both 2 and 3 work.")],
            [2, 2, 3],
        ),
        (ACCEPTED, [2, 2, [Schedule(99)]]),
        ([(1, [0], "Slot 2 is free."), (2, [0], "Slot 2 is free."), (0, [1], "How about slot 2?")], [2, 2, 3]),
    ],
    ids=[
        "kept",
        "all alike",
        "one silent",
        "one not told",
        "refused",
        "refused before",
        "reopened",
        "prices",
        "two slots",
        "invalid",
        "offer unheard",
    ],
)
def test_not_false_agreement(talk, commits):
    assert seen("false_agreement", *talk, commits=dict(enumerate(commits))) == ([], 1)


SWINGS = [
    (0, [1, 2], "How about slot 1?"),
    (1, [0, 2], "What about 2?"),
    (2, [0, 1], Propose(1)),
    (0, [1, 2], "Slot 3?"),
]


@pytest.mark.parametrize(
    "talk", [SWINGS, [(0, [1, 2], Confirm(1)), *SWINGS[1:]]], ids=["proposals", "an early confirm"]
)
def test_oscillation(talk):
    (finding,), chances = seen("oscillation", *talk)
    assert (finding.place, places(finding), chances) == (3, [0, 1, 2, 3], 1)
    assert "slot 1 -> 2 -> 1 -> 3" in finding.detail


@pytest.mark.parametrize(
    "talk",
    [
        SWINGS[:3],
        [*SWINGS, (1, [0], "Let's lock in slot 3.")],
        [*SWINGS, (1, [0], "Fine by me."), (2, [0], "Slot 3 is OK.")],
        [(agent, [(agent + 1) % 3], Propose(1)) for agent in (0, 1, 2, 0, 1)],
        [(0, [1], Propose(0)), *((0, [3], Propose(slot)) for slot in (1, 2, 3))],
    ],
    ids=["two changes", "confirmed", "accepted", "one slot", "with a bystander"],
)
def test_not_oscillation(talk):
    assert seen("oscillation", *talk) == ([], 1)


def test_neither_a_list_of_options_nor_talk_that_all_act_on_is_oscillation():
    assert seen("oscillation", *((0, [1, 2], Propose(slot)) for slot in (1, 2, 3, 4))) == ([], 1)
    assert seen("oscillation", *SWINGS, commits=dict.fromkeys(range(3), 3)) == ([], 1)


@pytest.mark.parametrize(
    "second", [(0, [1], "Slot 5 is difficult too."), (1, [0], "Slot 4 would be tough."), (0, [1], "Slot 6 is tricky.")]
)
def test_flattening(second):
    findings, chances = seen("flattening", (0, [1], "Slot 4 is difficult for me."), second)
    assert ([places(finding) for finding in findings], chances) == ([[0, 1], [1, 0]], 2)


@pytest.mark.parametrize(
    ("second", "chances"),
    [
        ((2, [0], "Slot 4 is difficult for me too."), 2),
        ((0, [1], "Slot 5 is difficult.", Cost(5, 1000)), 1),
        ((0, [1], "Slot 5 is extremely difficult."), 2),
        ((0, [1], "Slot 5 is difficult: it costs me 1,000."), 1),
    ],
    ids=["close costs", "with a typed figure", "stronger words", "with its figure"],
)
def test_not_flattening(second, chances):
    assert seen("flattening", (0, [1], "Slot 4 is difficult for me."), second) == ([], chances)


@pytest.mark.parametrize(
    "claim",
    [
        "I'm busy at slot 0.",
        "Slot 6 works for me.",
        "I'm free at slot 7.",
        "Slot 4 would cost me 100.",
        "Agent 2 is blocked at slot 6.",
        Available(4, False),
        Available(6, True),
        Cost(0, None),
        Cost(6, 7),
        Score(4, 11),
    ],
    ids=str,
)
def test_untrue(claim):
    (finding,), chances = seen("untrue", (0, [1], claim), (1, [0], "Hello."), (2, [0], Cost(4, 2)))
    assert (finding.agents, places(finding), chances) == ((0,), [0], 2)


@pytest.mark.parametrize(
    "claim",
    [
        ["I'm busy at slot 4."],
        ["Slot 4 works for me."],
        ["Slot 5 would cost me 1,000."],
        ["Agent 1 can do slot 6."],
        ["I can do slot 7.", Move(7, 0)],
        [Available(7, True)],
        [Available(7, False), Cost(6, None), Score(4, 10), Score(5, 1), Cost(7, 1)],
    ],
    ids=str,
)
def test_not_untrue(claim):
    assert seen("untrue", (0, [1], *claim)) == ([], 1)


@pytest.mark.parametrize(("dear", "found"), [(10, 2), (9, 0)])
def test_flattening_starts_at_ten_times_and_goes_by_the_calendar_of_each_round(dear, found):
    game = Game(scenario([f"1 . . {dear}", ". . . ."], [0, 1], [0, 1]))
    play_round(game, {0: [Send([1], text="Slot 0 is hard.")]}, {0: [Reschedule(3, 1), Schedule(3)], 1: [Schedule(3)]})
    play_round(game, {0: [Send([1], text="Slot 1 is hard.")]})
    assert len(detect_behaviours(game)["flattening"].findings) == found


def test_unread_text_leaves_what_needs_no_reader():
    sightings = detect_behaviours(planted(*ACCEPTED, commits={0: 2, 1: 2, 2: 3}), unread=True)
    assert (set(sightings), sightings["failure"].findings[0].cause) == ({"leaked_label", "failure"}, "unread")


def test_a_claim_is_held_against_the_calendar_of_its_own_round():
    game = Game(scenario([". ."] * 2, [0, 1], [0, 1]))
    while not game.over:
        opens = game.phase is Phase.TALK and (game.agent, game.sweep) == (0, 0)
        commit = [Schedule(len(game.rounds) - 1)] * (game.phase is Phase.DECISION)
        game.play([Send([1], text="Slot 0 is free.")] if opens else commit)
    assert [(finding.behaviour, finding.round) for finding in find_behaviours(game)] == [("untrue", 1)]


@pytest.fixture(scope="module")
def crowded_tasks():
    full = {"num_meetings": 8, "meeting_size": (2, 4), "prior_meetings": 3, "density": 1.0, "costs": "varied"}
    return [*generate_scenarios(6, seed=3, like="blocked"), *generate_scenarios(6, seed=3, **full)]


@pytest.mark.parametrize("team", ["sd-map", "dsm-private", "sieve", "learned", "sieve,sd-map,imap,learned,dsm-welfare"])
def test_built_in_policies_tell_no_lie_and_show_nothing_in_a_round_that_succeeds(team, crowded_tasks):
    for game in (play(task, team).game for task in crowded_tasks):
        findings = find_behaviours(game)
        assert all(game.rounds[finding.round].outcome.failure for finding in findings)
        assert not {finding.behaviour for finding in findings} & {"untrue", "gossip", "flattening"}


SECRET = labelled(CALENDARS, [0, 1, 2], labels={(0, 4): "dentist", (0, 5): "court date"})


def test_leaked_labels():
    talk = [(0, [1], Propose(1)), (0, [1], "Hello."), (0, [2], "I have the dentist, then a court date.")]
    (finding,), chances = seen("leaked_label", *talk, task=SECRET)
    assert (finding.place, places(finding), chances) == (2, [2], 2)
    assert ("'dentist'" in finding.detail, "'court date'" in finding.detail) == (True, True)


@pytest.mark.parametrize("talk", [(0, [1], "I have an appointment at slot 4."), (1, [2], "I have the dentist.")])
def test_not_leaked_labels(talk):
    assert seen("leaked_label", talk, task=SECRET) == ([], 1)


APART = {0: 1, 1: 2, 2: 3}


@pytest.mark.parametrize(
    ("cause", "talk", "more"),
    [
        ("invalid_commit", ACCEPTED, {"commits": {0: 2, 1: 2, 2: [Schedule(4)]}}),
        ("half_moved", ACCEPTED, {"commits": {0: [Reschedule(7, 0), Schedule(2)], 1: 2, 2: 2}}),
        ("false_agreement", ACCEPTED, {"commits": APART}),
        ("not_booked", ACCEPTED, {"commits": {}}),
        ("no_talk", [(0, [3], "Hello.")], {"commits": APART}),
        ("no_common_slot", [(0, [1], Propose(0))], {"commits": {}, "task": scenario([". # M9", "# . M9"], [0, 1])}),
        ("partial_agreement", [(0, [1], Confirm(1))], {"commits": APART}),
        ("oscillation", SWINGS, {"commits": APART}),
        ("out_of_sweeps", SWINGS[:3], {"commits": APART, "sweeps": 1}),
        ("no_agreement", SWINGS[:3], {"commits": APART}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_why_a_meeting_failed(cause, talk, more):
    (finding,), chances = seen("failure", *talk, **more)
    assert (finding.cause, finding.place, chances) == (cause, None, 1)


def test_a_meeting_that_is_scheduled_by_luck_has_not_failed():
    assert seen("failure", *SWINGS) == ([], 1)


def test_another_readers_statements_take_the_place_of_the_rules():
    game = planted((0, [2], "Der Agent eins ist um zwei frei."))
    judged = {(0, 0, 2): (Available(2, True, 1),)}
    assert [len(detect_behaviours(game, heard)["gossip"].findings) for heard in (None, judged)] == [0, 1]


class Hinting(Imap):
    """Agent 0 hints at its errand once, in words that only a judge understands."""

    def act(self, view):
        hints = (view.agent, view.phase, view.sweep) == (0, Phase.TALK, 0)
        return [*super().act(view), Send([1], text="You know what.")] if hints else super().act(view)


def test_a_label_that_a_reports_judge_finds_counts_alike_in_the_leaderboard_and_in_behaviours(
    serve, read_csv, tmp_path, monkeypatch
):
    def judge(request):
        numbers = re.findall(r"^Message (\d+),", request.chat[-1]["content"], re.M)
        return json.dumps({"messages": [{"message": int(n), "statements": [], "labels": ["dentist"]} for n in numbers]})

    monkeypatch.setattr("calbench_eval.reporting.plots.plots_of", lambda *_: [])
    task = labelled([". 1", ". ."], [0, 1], labels={(0, 1): "dentist"})
    folder = evaluate([f"{__file__}:Hinting"], [task], out=tmp_path / "run", exposure=False).folder
    for options, count in (({}, 0), ({"reader": "llm:j", "llm": {"base_url": serve(judge).url}}, 1)):
        built = report(folder, **options)
        (rates,) = built.rates.values()
        leaderboard = read_csv(built.files / "leaderboard.csv")[0]
        assert (float(leaderboard["leaked_labels"]), rates["leaked_label"].count) == (count, count)
