"""One test for each row of "Differences from the authors' harness" in docs/reference/baselines.md."""

import dataclasses

import pytest

from calbench_agents.baselines import BASELINES
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    InfeasibleError,
    Propose,
    Reschedule,
    Schedule,
    Score,
    Send,
    generate_scenarios,
    load_suite,
    solve,
)
from calbench_env.rules.game import Game
from calbench_eval import play
from helpers import Script, play_round, scenario, to_decision


def test_doing_nothing_earns_no_negative_excess_and_is_worse_than_any_success():
    for task in load_suite("varied"):
        idle = play(task, "idle").metrics()
        assert (idle.excess_cost, idle.oracle_cost) == (0, 0)
        assert idle.score == -5 < -1 < play(task, "sd-map").metrics().score


def test_a_mismatch_leaves_no_ghost_and_a_half_move_spoils_no_later_round():
    game = Game(scenario(["M9 . . .", ". . . .", "M9 . . ."], [0, 1], [0, 1], [1, 2]))
    opening = game.calendars.copy()
    assert play_round(game, batches={0: [Schedule(1)], 1: [Schedule(2)]}).failure == "mismatch"
    assert play_round(game, batches={0: [Reschedule(0, 1), Schedule(0)], 1: [Schedule(0)]}).failure == "half_moved"
    assert game.calendars == opening
    assert play_round(game, batches={1: [Schedule(1)], 2: [Schedule(1)]}).slot == 1


def test_commits_carry_slots_only_and_views_cannot_be_changed():
    fields = [field.name for kind in (Schedule, Reschedule) for field in dataclasses.fields(kind)]
    assert fields == ["slot", "from_slot", "to_slot"]
    game = Game(scenario(["5 . . ."] * 2, [0, 1]))
    game.play([Send([1], [Ask()])])
    assert "twice" in to_decision(game).play([Reschedule(0, 1), Reschedule(0, 2), Schedule(0)])
    view = game.view(0)
    assert view in {view}  # Only what is immutable all the way down can be hashed.
    for owner, name in ((view, "cost"), (view.calendar[0], "cost"), (view.meeting, "participants")):
        with pytest.raises(AttributeError):
            setattr(owner, name, -1000)


def test_nothing_finishes_a_failed_meeting():
    env = play(scenario([". ."] * 2, [0, 1]), [Script(batch=[Schedule(0)]), "idle"])
    assert (env.metrics().scheduled, env.game.calendars) == (0, [(None, None)] * 2)


def test_vps_cannot_be_dodged():
    def vps(*sends):
        return play(scenario([". ."] * 3, [0, 1, 2]), [Script(list(sends)), "idle", "idle"]).metrics().vps

    assert vps(Send([1, 2], [Cost(0, 0)])) == vps(Send([1], [Cost(0, 0)]), Send([2], [Cost(0, 0)])) == 1
    assert vps(Send([1], [Available(0, True), Available(0, False)])) == 0.5
    assert {vps(Send([1], [Score(0, score)])) for score in range(12)} == {0.5}
    assert vps(Send([1], [Propose(0), Confirm(0)])) == 0.5
    assert {play(task, "imap").metrics().vps for task in load_suite("standard")} == {85}


def test_the_oracle_minds_capacity_and_every_attendee_and_its_shares_add_up():
    with pytest.raises(InfeasibleError):
        solve(scenario(["1 1 .", ". . ."], [0, 1], [0, 1]))
    assert solve(scenario(["M9 . .", ". # #", "M9 40 50"], [0, 1], meeting_cost=2)).shares == (2, 0, 42)
    for task, again in zip(load_suite("standard"), load_suite("standard"), strict=True):
        assert sum(solve(task).shares) == solve(task).cost
        assert solve(dataclasses.replace(again)) == solve(task)


def test_mixed_teams_understand_each_other_at_the_first_try():
    for task in load_suite("standard"):
        metrics = play(task, [*BASELINES, "imap"], max_retries=0).metrics()
        assert (metrics.scheduled, metrics.invalid_turns) == (5, 0)


def test_dsm_private_offers_again_and_no_dsm_moves_a_meeting():
    given = scenario([". . . 5", "M8 M9 # ."], [0, 1])
    for team in ("dsm-private", "dsm-welfare"):
        env = play(given, team)
        assert (env.metrics().rounds[0].slot, env.game.calendars[1][:2]) == (3, given.calendars[1][:2])
    assert play(given, "dsm-private").metrics().messages == 4 * 2 + 1


def test_difficulty_is_the_oracles_cost():
    tasks = generate_scenarios(90)
    easy, medium, hard = (
        [solve(task).cost for task in tasks if task.metadata["difficulty"] == level]
        for level in ("easy", "medium", "hard")
    )
    assert max(easy) <= min(medium) <= max(medium) <= min(hard)
    assert max(easy) < min(hard)


def test_messages_are_bounded_and_never_cross_rounds():
    game = Game(scenario([". ."] * 2, [0, 1], [0, 1]))
    assert game.play([Send([1])] * 9) == "9 messages in one turn; the limit is 8"
    assert game.play([Send([1], text="x" * 4000)] * 8) is None
    play_round(game)
    assert game.view(1).messages == game.view(1).inbox == ()
