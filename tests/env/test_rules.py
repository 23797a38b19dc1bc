import copy
import dataclasses
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    InputError,
    Move,
    Phase,
    Propose,
    Reschedule,
    Schedule,
    Score,
    Send,
    parse_scenario,
)
from calbench_env.render import cell
from calbench_env.rules.game import Game, Outcome, Rules
from helpers import play_round, scenario, task, to_decision


def rows(game):
    return [" ".join(map(cell, calendar)) for calendar in game.calendars]


def turns(game):
    return [(attempt.phase.value, attempt.sweep, attempt.agent) for attempt in game.rounds[0].attempts]


def test_a_silent_sweep_ends_talk():
    game = Game(scenario([". ."] * 3, [2, 0]))
    play_round(game)
    assert turns(game) == [("talk", 0, 0), ("talk", 0, 2), ("decision", 0, 0), ("decision", 0, 2)]


def test_contacted_agents_join_the_same_sweep_at_its_end_and_get_the_voluntary_phase():
    game = Game(scenario([". ."] * 5, {"participants": [1, 3], "speaker_order": [3, 1]}))
    play_round(game, talk={3: [Send([4])], 4: [Send([0, 1])]})
    sweep = [3, 1, 4, 0]
    assert turns(game) == [
        *[("talk", number, agent) for number in (0, 1) for agent in sweep],
        *[("voluntary", 1, 4), ("voluntary", 1, 0), ("decision", 1, 3), ("decision", 1, 1)],
    ]


@pytest.mark.parametrize(("rules", "sweeps"), [(Rules(), 15), (Rules(max_sweeps=2), 2)])
def test_talk_stops_after_max_sweeps(rules, sweeps):
    game, left = Game(scenario([". ."] * 2, [0, 1]), rules), []
    while game.phase is Phase.TALK:
        left.append(game.view(game.agent).sweeps_left)
        game.play([Send([1 - game.agent])])
    assert left[::2] == list(range(sweeps, 0, -1))
    assert len(game.view(0).inbox) == 1  # The last word still arrives before the decision.


def test_a_message_reaches_its_recipients_at_once_and_nobody_else():
    game = Game(scenario([". ."] * 3, [0, 1, 2]))
    game.play([Send([1], [Propose(1)], "hello")])
    (message,) = game.view(1).inbox
    assert (message.sender, message.to, message.statements, message.text) == (0, (1,), (Propose(1),), "hello")
    assert (game.view(0).messages, game.view(0).inbox, game.view(2).messages) == ((message,), (), ())
    game.play([])
    assert (game.view(1).messages, game.view(1).inbox) == ((message,), ())


def test_a_successful_round_applies_and_charges_every_batch():
    game = Game(scenario(["5 . .", ". 9 .", "4 . ."], [0, 1]))
    batches = {0: [Schedule(0), Reschedule(0, 2)], 1: [Schedule(0)], 2: [Reschedule(0, 1)]}
    assert play_round(game, {0: [Send([2])]}, batches) == Outcome(0)
    assert (rows(game), game.paid) == (["M1 . 5", "M1 9 .", ". 4 ."], [5, 0, 4])


@pytest.mark.parametrize("order", [1, -1])
def test_swaps_and_chains_work_in_any_order(order):
    game = Game(scenario(["1 2 3 4 ."], [0]))
    batch = [Reschedule(0, 1), Reschedule(1, 0), Reschedule(2, 3), Reschedule(3, 4), Schedule(2)]
    play_round(game, batches={0: batch[::order]})
    assert (rows(game), game.paid) == (["2 1 M1 3 4"], [10])


def test_a_meeting_moves_if_all_its_attendees_move_it_and_each_pays():
    game = Game(scenario(["M9 . .", ". . .", "M9 . ."], [0, 1], meeting_cost=3))
    play_round(game, {0: [Send([2])]}, {0: [Reschedule(0, 2), Schedule(0)], 1: [Schedule(0)], 2: [Reschedule(0, 2)]})
    assert (rows(game), game.paid) == (["M1 . M9", "M1 . .", ". . M9"], [3, 0, 3])


@pytest.mark.parametrize(
    ("batches", "failure", "culprits"),
    [
        ({0: [Schedule(1)]}, "declined", (1,)),
        ({}, "declined", (0, 1)),
        ({0: [Schedule(1)], 1: [Schedule(2)]}, "mismatch", (0, 1)),
        ({0: [Reschedule(0, 2), Schedule(1)], 1: [Schedule(1)]}, "half_moved", (2,)),
        ({0: [Schedule(1)], 1: [Schedule(1)], 2: [Reschedule(0, 2)]}, "half_moved", (0,)),
        ({0: [Reschedule(0, 2), Schedule(1)], 1: [Schedule(1)], 2: [Reschedule(0, 1)]}, "half_moved", (0, 2)),
    ],
)
def test_a_failed_round_records_why_and_who(batches, failure, culprits):
    game = Game(scenario(["M9 . .", "5 . .", "M9 . ."], [0, 1]))
    assert play_round(game, {0: [Send([2])]}, batches) == Outcome(None, failure, culprits)
    assert (rows(game), game.paid) == (["M9 . .", "5 . .", "M9 . ."], [0, 0, 0])


def test_only_active_agents_are_told_the_result():
    game = Game(scenario([". . ."] * 4, [0, 1], [0, 3]))
    play_round(game, {0: [Send([2])]}, {0: [Schedule(0)], 1: [Schedule(0)]})
    play_round(game)
    assert [game.view(agent).results for agent in range(4)] == [
        (True, False),
        (True, None),
        (True, None),
        (None, False),
    ]


def test_batches_are_sealed():
    views = []
    for batch in ([], [Schedule(1)], [Reschedule(0, 1), Schedule(0)]):
        game = to_decision(Game(scenario(["5 .", ". ."], [0, 1])))
        game.play(batch)
        views.append(game.view(1))
    assert views[0] == views[1] == views[2]


@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        ([Schedule(5)], "out of range"),
        ([Schedule(-1)], "out of range"),
        ([Schedule(10**5000)], "out of range"),
        ([Schedule(True)], "must be an integer"),
        ([Schedule(np.True_)], "must be an integer"),
        ([Schedule(3.0)], "must be an integer"),
        ([Schedule("3")], "must be an integer"),
        ([Reschedule(3, 4), Schedule(3)], "empty"),
        ([Reschedule(2, 4), Schedule(2)], "blocked"),
        ([Reschedule(0, 3), Reschedule(0, 4), Schedule(0)], "moved twice"),
        ([Reschedule(0, 0), Schedule(3)], "own slot"),
        ([Reschedule(0, 3), Reschedule(1, 3), Schedule(0)], "two items"),
        ([Reschedule(0, 3), Schedule(3)], "two items"),
        ([Reschedule(0, 1), Schedule(0)], "occupied"),
        ([Schedule(2)], "occupied"),
        ([Reschedule(0, 3)], "exactly one schedule"),
        ([Schedule(3), Schedule(4)], "exactly one schedule"),
        ([Send([1])], "not allowed in the decision phase"),
        ([{"type": "schedule", "slot": 3}], "not dict"),
    ],
)
def test_an_invalid_batch_comes_back_with_its_reason(batch, reason):
    game = to_decision(Game(scenario(["1 2 # . .", ". . . . ."], [0, 1])))
    before = game.view(0)
    given = game.play(batch)
    assert reason in given
    assert game.view(0) == before._replace(rejection=given, retries_left=2)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (Send([0]), "own sender"),
        (Send([]), "needs a recipient"),
        (Send([3]), "out of range"),
        (Send([1, 1]), "twice"),
        (Send(1), "must be a list"),
        (Send([1], Ask()), "must be a list"),
        (Send([1], ["ask"]), "not str"),
        (Send([1], text=None), "must be a string"),
        (Send([1], text="x" * 4001), "the limit is 4,000"),
        (Send([1], [Propose(2)]), "out of range"),
        (Send([1], [Move(0, 2)]), "out of range"),
        (Send([1], [Confirm(None)]), "must be an integer"),
        (Send([1], [Cost(0, -1)]), "out of range"),
        (Send([1], [Cost(0, 10**9 + 1)]), "out of range"),
        (Send([1], [Score(0, 12)]), "out of range"),
        (Send([1], [Score(0, None)]), "must be an integer"),
        (Send([1], [Available(0, "no")]), "true or false"),
        (Send([1], [Ask(about=3)]), "out of range"),
        (Schedule(0), "not allowed in the talk phase"),
    ],
)
def test_one_bad_message_stops_the_whole_turn(action, reason):
    game = Game(scenario([". ."] * 3, [0, 1]))
    assert reason in game.play([Send([2], [Ask()]), action])
    assert (game.agent, game.active, game.view(2).messages) == (0, [0, 1], ())


def test_a_non_participant_cannot_schedule():
    game = Game(scenario([". ."] * 2, [0]))
    for turn in ([Send([1])], [], [], []):
        game.play(turn)
    assert game.play([Schedule(0)]) == "schedule is not allowed in the voluntary phase"


def test_numpy_values_are_taken_and_made_plain():
    game = Game(scenario([". ."] * 2, [0, 1]))
    game.play([Send(np.array([1]), [Available(np.int64(1), np.True_), Cost(np.uint8(0), np.int32(4), about=0)])])
    assert repr(game.view(1).inbox[0].statements) == repr((Available(1, True), Cost(0, 4)))
    assert to_decision(game).play([Schedule(np.int64(1))]) is None


@pytest.mark.parametrize("retries", [0, 3])
def test_a_turn_counts_as_empty_once_its_retries_are_spent(retries):
    game = to_decision(Game(scenario([". ."] * 2, [0, 1]), Rules(max_retries=retries)))
    for _ in range(1 + retries):
        assert game.agent == 0
        game.play([Schedule(9)])
    game.play([Schedule(0)])
    assert game.rounds[0].outcome == Outcome(None, "invalid", (0,))


def test_a_valid_retry_clears_the_rejection():
    game = Game(scenario([". ."] * 2, [0, 1]))
    game.play([Send([0])])
    game.play([Send([1])])
    assert (game.view(0).rejection, game.view(1).retries_left) == (None, 3)


def test_clearing_costs():
    game = Game(scenario([". 5 # M9", "0 5 # M9"], [0]))
    assert game.view(0).clearing_costs() == (0, 5, None, None)
    assert game.view(1).clearing_costs() == (None,) * 4


def test_a_view_shows_no_future_meeting_and_none_of_a_files_errand_ids():
    plain, other = task(["1 2 .", ". . ."], [0, 1], [0]), task(["1 2 .", ". . ."], [0, 1], [1])
    other["calendars"][0][0]["errand_id"] = 77
    assert Game(parse_scenario(plain)).view(0) == Game(parse_scenario(other)).view(0)


def test_a_label_moves_with_its_errand():
    data = task(["1 ."], [0])
    data["calendars"][0][0]["label"] = "dentist"
    game = Game(parse_scenario(data))
    play_round(game, batches={0: [Reschedule(0, 1), Schedule(0)]})
    assert game.view(0).calendar[1].label == "dentist"


def test_a_sent_message_cannot_be_changed_afterwards():
    game, statements = Game(scenario([". ."] * 2, [0, 1])), [Propose(0)]
    game.play([Send([1], statements)])
    statements.append(Confirm(1))
    assert game.view(1).inbox[0].statements == (Propose(0),)
    with pytest.raises(dataclasses.FrozenInstanceError):
        game.view(1).inbox[0].statements[0].slot = 1


@pytest.mark.parametrize("clone", [Game.copy, copy.deepcopy])
def test_a_copy_is_independent(clone):
    game = Game(scenario(["5 .", ". ."], [0, 1]))
    copied = clone(game)
    play_round(copied, batches={0: [Reschedule(0, 1), Schedule(0)], 1: [Schedule(0)]})
    assert (copied.over, copied.paid, game.over, game.paid, game.rounds[0].attempts) == (
        True,
        [5, 0],
        False,
        [0, 0],
        [],
    )
    with pytest.raises(InputError, match="over"):
        copied.play([])


def is_immutable(value):
    if is_dataclass(value):
        parts = [getattr(value, field.name) for field in fields(value)]
        return value.__dataclass_params__.frozen and not hasattr(value, "__dict__") and all(map(is_immutable, parts))
    if isinstance(value, tuple):
        return all(map(is_immutable, value))
    return type(value) in (int, bool, str, Phase, type(None))


def test_a_view_holds_nothing_mutable_whatever_was_sent():
    game = Game(scenario(["5 . M9 #", "1 . M9 ."], {"participants": [0, 1], "speaker_order": [0, 1]}, [0, 1]))
    to, said = [1], [Ask(), Cost(np.int64(0), np.int64(5)), Available(1, np.array(True)), Move(2, 1, about=1)]
    assert game.play([Send(to, said, "Hello."), Send(np.array([1]), [Propose(1)])]) is None
    before = game.view(1)
    to.clear(), said.clear()
    assert (game.view(1), len(before.inbox[0].statements)) == (before, 4)
    while not game.over:
        assert all(is_immutable(game.view(agent)) for agent in range(2))
        game.play([Schedule(1)])
