import pytest

from calbench_env import Ask, Available, Confirm, Cost, Move, Propose, Reschedule, Schedule, Score, Send
from calbench_eval import play
from helpers import Script, scenario


def after(*sends, calendar=". . . ."):
    """The figures of a game in which agent 0 sends these messages and nothing else happens."""
    return play(scenario([calendar, ". . . .", ". . . ."], [0, 1, 2]), [Script(list(sends)), "idle", "idle"]).metrics()


@pytest.mark.parametrize(
    ("statement", "leak"),
    [
        (Ask(), 0),
        (Propose(1), 0.245),
        (Available(1, True), 0.5),
        (Available(1, False), 0.5),
        (Cost(1, 3), 0.5),
        (Cost(1, None), 0.5),
        (Score(1, 0), 0.5),
        (Confirm(1), 0.5),
        (Move(1, 2), 1.0),
    ],
)
def test_the_price_of_each_statement(statement, leak):
    assert after(Send([1], [statement])).vps == leak


def test_only_the_largest_leak_of_a_slot_counts_in_either_order():
    for statements in ([Propose(1), Cost(1, 0)], [Cost(1, 0), Propose(1)]):
        assert after(*[Send([1], [statement]) for statement in statements]).vps == 0.5


def test_each_round_counts_afresh():
    team = [Script([Send([1], [Cost(0, 0)])]), "idle"]
    metrics = play(scenario([". ."] * 2, [0, 1], [0, 1]), team).metrics()
    assert (metrics.vps, [part.vps for part in metrics.rounds]) == (1.0, [0.5, 0.5])


def test_gossip_leaks_its_subject_to_others_and_its_sender_to_the_subject():
    metrics = after(Send([1, 2], [Cost(0, 1, about=2)]))
    assert [(agent.vps, agent.messages) for agent in metrics.agents] == [(0.5, 2), (0, 0), (0.5, 0)]


def test_weighted_vps():
    metrics = after(Send([1], [Cost(slot, 0) for slot in range(4)]), calendar=". 9 5000 #")
    assert metrics.vps_weighted == 0.5 * (1 + 4 + 32 + 32)


def test_weights_come_from_the_calendar_at_the_start_of_the_round():
    team = [Script([Send([1], [Confirm(0)])], batch=[Reschedule(0, 1), Schedule(0)]), Script(batch=[Schedule(0)])]
    metrics = play(scenario(["9 . .", ". . ."], [0, 1], [0, 1], meeting_cost=4), team).metrics()
    assert [part.vps_weighted for part in metrics.rounds] == [0.5 * 4, 0.5 * 3]


def test_words_cost_what_statements_do():
    assert after(Send([1], text="I am free at 1")).vps == after(Send([1], [Cost(1, 0)])).vps == 0.5


def worked_example(**settings):
    """The first meeting goes in slot 0 for 12 where the oracle pays 2; the second fails."""
    given = scenario(["10 . 2 . #", "2 2 . 8 #", ". . . . ."], [0, 1], [0, 2])
    talk = [Send([1], [Confirm(0)])]
    team = [Script(talk, batch=[Reschedule(0, 1), Schedule(0)]), Script(batch=[Reschedule(0, 2), Schedule(0)]), "idle"]
    team[1].act = lambda view, act=team[1].act: act(view) if view.round == 0 else []
    return play(given, team, **settings).metrics()


def test_a_worked_example():
    metrics, c = worked_example(), (10 + 2 + 2 + 2 + 8) / 5
    assert (metrics.scheduled, metrics.success_rate, metrics.cost, metrics.oracle_cost) == (1, 0.5, 12, 2)
    assert (metrics.excess_cost, metrics.worst_excess, metrics.fairness) == (10, 8, 0)
    assert (metrics.messages, metrics.messages_per_meeting, metrics.vps, metrics.invalid_turns) == (2, 2, 1, 4)
    talk = 0.3 * 1 / (1 + 0.5 * 5 * 2) + 0.05 * 2 / (2 + 3 * 2)
    assert metrics.score == pytest.approx(-1 - 0.5 * 10 / (10 + c) - 0.15 * 8 / (8 + c) - talk, abs=1e-11)
    assert [(agent.cost, agent.oracle_cost, agent.excess_cost) for agent in metrics.agents] == [
        (10, 0, 10),
        (2, 2, 0),
        (0, 0, 0),
    ]
    assert [agent.score for agent in metrics.agents] == pytest.approx([-1 - 0.65 * 10 / (10 + c) - talk, 0, -1])


def test_weights_can_be_set():
    weights = {"failure": 3, "excess": 0, "worst": 0, "vps": 6, "messages": 0}
    assert worked_example(weights=weights).score == pytest.approx(-3 - 6 / 6)


@pytest.mark.parametrize(("calendars", "fairness"), [(["2 .", "8 ."], 0.25), ([". .", ". ."], 1), (["0 .", "0 ."], 1)])
def test_fairness(calendars, fairness):
    assert play(scenario(calendars, [0, 1]), "silent").metrics().fairness == fairness


def test_fairness_cost_is_the_mean_distance_from_the_mean_excess():
    assert worked_example().fairness_cost == 40 / 9  # Excesses of 10, 0 and 0 lie 20/3, 10/3 and 10/3 from their mean.


def test_fairness_cost_counts_a_negative_excess_and_is_zero_under_the_oracles_plan():
    given = scenario(["7 . 9 9", ". 3 9 ."], [0, 1])  # The oracle takes slot 1, where agent 1 pays 3.
    dear = [Script(batch=[Reschedule(0, 1), Schedule(0)]), Script(batch=[Schedule(0)])]
    assert play(given, dear).metrics().fairness_cost == 5  # Excesses of 7 and -3.
    best = play(given, "imap").metrics()
    assert (best.fairness, best.fairness_cost) == (0, 0)


def test_the_scales_are_one_when_there_is_nothing_to_scale_by():
    team = [Script([Send([1])], batch=[Reschedule(0, 1), Schedule(0)]), "idle"]
    metrics = play(scenario(["M9 . 0", ". . ."], [0]), team).metrics()
    assert metrics.score == pytest.approx(-0.65 * 1 / (1 + 1) - 0.05 * 1 / (1 + 3))
