import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bare_games import bare_game, failures
from calbench_agents import DsmPrivate, DsmWelfare, book, make_policy
from calbench_agents.baselines import BASELINES
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    InputError,
    Move,
    Propose,
    Reschedule,
    Schedule,
    Score,
    Send,
    generate_scenarios,
    load_scenarios,
    load_suite,
)
from calbench_env.rules.game import Game
from calbench_eval import play
from helpers import AUTHORS, ROOT, Script, needs_authors, rows, scenario, to_decision
from strategies import feasible_scenarios

baselines = pytest.mark.parametrize("name", BASELINES)


def said(env, sender):
    return [message.statements for message in env.game.rounds[0].messages if message.sender == sender]


@needs_authors
@pytest.mark.parametrize("file", ["uniform.jsonl", "varied.jsonl"])
def test_every_expected_row_of_the_papers_tasks_is_reproduced(calbench, read_csv, file):
    expected = [row for row in read_csv(AUTHORS / "expected.csv") if row["file"] == file]
    teams = [flag for team in {row["team"] for row in expected} for flag in ("--team", team)]
    result = calbench("eval", "--tasks", AUTHORS / file, "--out", "run", "--no-exposure", *teams)
    assert (result.status, result.err) == (0, "")
    games = {(row["team"], row["task_id"]): row for row in read_csv("run/games.csv")}
    assert len(games) == len(expected) == 5 * len(load_scenarios(AUTHORS / file)) == 180
    for row in expected:
        game = games[row["team"], row["task_id"]]
        for column in ("scheduled", "slots", "cost", "oracle_cost", "excess_cost", "messages"):
            assert game[column] == row[column], (row, column)
        for column in ("fairness", "vps", "score"):
            assert float(game[column]) == pytest.approx(float(row[column]), abs=5.1e-7), (row, column)


def test_idle_scores_minus_five():
    assert {play(task, "idle").metrics().score for task in load_suite("standard")[::6]} == {-5}


def test_on_blocked_tasks_a_team_has_to_talk():
    def success(team):
        return sum(play(task, team).metrics().scheduled for task in load_suite("blocked")) / (45 * 5)

    assert success("silent") < 0.6 < 0.9 < success("imap")


@pytest.mark.parametrize(
    ("name", "slot", "first_words"),
    [
        ("imap", 2, (Ask(),)),
        ("sd-map", 1, (Propose(0),)),
        ("dsm-welfare", 2, tuple(s for slot in (3, 2, 1, 0) for s in (Propose(slot), Available(slot, True)))),
        ("dsm-private", 3, (Propose(3), Available(3, True))),
    ],
)
def test_each_leader_follows_its_own_protocol(name, slot, first_words):
    env = play(scenario(["9 5 1 . #", "# 1 2 30 ."], [0, 1]), name)
    assert (said(env, 0)[0], said(env, 0)[-1], env.metrics().rounds[0].slot) == (first_words, (Confirm(slot),), slot)


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("imap", (Cost(0, 0), Cost(1, 4), Cost(2, 100), Cost(3, None))),
        ("sd-map", (Available(0, True), Available(1, True), Available(2, True), Available(3, False))),
        ("dsm-welfare", (Score(0, 11), Score(1, 7), Score(2, 1), Score(3, 0))),
    ],
)
def test_anyone_is_answered_in_the_baselines_own_currency_and_only_once(name, answers):
    case = scenario([". . . .", ". . . .", ". 4 100 #"], [0, 1])
    asker = Script([Send([2], [Propose(1)])], [Send([2], [Ask()])])
    assert said(play(case, ["idle", asker, name]), 2) == [answers[1:2], answers[:1] + answers[2:]]


@baselines
def test_a_confirm_is_obeyed_and_the_errand_goes_to_the_lowest_free_slot(name):
    env = play(scenario([". . . .", "1 . 5 ."], [0, 1]), [Script([Send([1], [Confirm(2)])], batch=[Schedule(2)]), name])
    assert rows(env) == [". . M1 .", "1 5 M1 ."]


@baselines
def test_a_leader_passes_on_anothers_confirm(name):
    team = [name, Script([Send([0], [Confirm(2)])], batch=[Schedule(2)]), name]
    assert play(scenario([". . ."] * 3, [0, 1, 2]), team).metrics().rounds[0].slot == 2


@baselines
@pytest.mark.parametrize(("calendar", "after"), [("M9 7 .", "7 M9 ."), ("M9 7 1", "7 M9 1"), ("M9 # .", "M9 # .")])
def test_a_move_is_honoured_if_it_can_be_carried_out(name, calendar, after):
    mover = Script([Send([1], [Move(0, 1)])], batch=[Reschedule(0, 1), Schedule(0)])
    assert rows(play(scenario(["M9 . .", calendar], [0]), [mover, name]))[1] == after


@baselines
def test_a_move_from_someone_outside_the_meeting_is_ignored(name):
    meddler = Script([Send([1], [Move(0, 1)])], batch=[Schedule(0)])
    assert rows(play(scenario([". .", "M9 ."], [0]), [meddler, name])) == ["M1 .", "M9 ."]


@baselines
def test_with_no_workable_slot_all_decline(name):
    (part,) = play(scenario(["M8 . #", ". M9 ."], [0, 1]), [name, "imap"]).metrics().rounds
    assert (part.failure, part.culprits) == ("declined", (0, 1))


@baselines
def test_a_meeting_of_one_needs_no_talk(name):
    metrics = play(scenario(["# . 4", ". . ."], [0]), name).metrics()
    assert (metrics.rounds[0].slot, metrics.messages) == (1, 0)


@baselines
def test_a_leader_need_not_speak_first(name):
    case = scenario(["# . .", ". # .", ". . ."], {"participants": [0, 1, 2], "speaker_order": [2, 0, 1]})
    assert play(case, name).metrics().rounds[0].slot == 2


@pytest.mark.parametrize(
    ("calendars", "meeting", "after"),
    [
        # The smaller meeting's leader is a participant, an outsider, or its only attendee.
        ([". # # #", "M9 . . .", ". . . .", "M9 # 4 ."], [0, 1, 2], ["M1 # # #", "M1 . M9 .", "M1 . . .", "4 # M9 ."]),
        (["M9 5 .", ". # #", "M9 . .", ". . ."], [1, 2, 3], ["5 M9 .", "M1 # #", "M1 M9 .", "M1 . ."]),
        ([". #", "M9 ."], [0, 1], ["M1 #", "M1 M9"]),
    ],
)
@pytest.mark.parametrize("leader", ["sd-map", "dsm-private"])
def test_sd_map_bumps_a_smaller_meeting(calendars, meeting, after, leader):
    team = [leader if agent == meeting[0] else "sd-map" for agent in range(len(calendars))]
    assert rows(play(scenario(calendars, meeting), team)) == after


def test_a_bump_that_fails_fails_its_proposal_and_moves_nothing():
    env = play(scenario([". . .", "M9 . .", ". . .", "M9 # #"], [0, 1, 2]), "sd-map")
    assert rows(env) == [". M1 .", "M9 M1 .", ". M1 .", "M9 # #"]


def test_a_bump_is_not_carried_out_if_someone_else_refuses_the_slot():
    env = play(scenario([". . .", "M9 . .", "# . .", "M9 . ."], [0, 1, 2]), "sd-map")
    assert rows(env) == [". M1 .", "M9 M1 .", "# M1 .", "M9 . ."]


def test_the_search_for_a_bumped_meetings_slot_stops_when_the_proposal_is_dead():
    env = play(scenario([". " * 8, "M9" + " ." * 7, "#" + " ." * 7, "M9" + " #" * 7], [0, 1, 2]), "sd-map")
    assert [message.statements for message in env.game.rounds[0].messages if message.to == (3,)] == [(Propose(1),)]
    assert env.metrics().rounds[0].slot == 1


def test_a_meeting_of_the_same_size_is_not_bumped():
    assert rows(play(scenario([". .", "M9 .", "M9 ."], [0, 1]), "sd-map")) == [". M1", "M9 M1", "M9 ."]


@settings(max_examples=100)
@given(
    feasible_scenarios(max_agents=5, max_slots=8, max_priors=4),
    st.lists(st.sampled_from([*BASELINES, *["sd-map"] * 4]), min_size=5, max_size=5),
    st.integers(1, 15),
)
def test_no_seating_ever_half_moves_mismatches_or_plays_an_invalid_turn(case, names, sweeps):
    assert failures(bare_game(case, names[: case.num_agents], max_sweeps=sweeps)) <= {"declined"}


@baselines
@pytest.mark.parametrize("shape", [{"num_agents": 2}, {"meeting_size": 5}, {"num_slots": 21}, {"num_agents": 9}])
def test_other_shapes_are_scheduled_in_full(name, shape):
    assert not any(failures(bare_game(task, name)) for task in generate_scenarios(5, **shape))


def test_all_four_dsm_settings_can_be_set():
    case = scenario([". . . . 1 1 1 1"] * 2, [0, 1])

    def offered(policy):
        return len(said(play(case, [policy, "imap"]), 0)[0]) // 2

    assert (offered(DsmPrivate()), offered(DsmWelfare())) == (1, 8)
    assert offered(DsmWelfare(lmax=3)) == offered("dsm-private:lmax=3:theta=0") == 3
    assert offered(DsmWelfare(w=0)) == 6
    assert offered(DsmPrivate(beta=100)) == 2


def test_silent_books_the_rounds_slot_or_declines():
    metrics = play(scenario([". # .", ". . .", ". . ."], [0], [0], [1], [2]), "silent").metrics()
    assert ([part.slot for part in metrics.rounds], metrics.messages) == ([0, None, 2, 0], 0)


def test_random_follows_its_seed_and_the_mask():
    (task,) = generate_scenarios(1, num_slots=6, num_meetings=2)
    first, again, other = (play(task, "random", seed=seed).metrics() for seed in (0, 0, 1))
    assert first == again != other
    assert first.invalid_turns == 0 < first.messages


@pytest.mark.parametrize(("slot", "moves"), [(None, {}), (0, {}), (1, {}), (2, {0: 2}), (2, {3: 4}), (2, {0: 1})])
def test_book_declines_what_cannot_be_done(slot, moves):
    assert book(to_decision(Game(scenario(["M9 # . 1 ."], [0]))).view(0), slot, moves) == []


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ("imapp", "did you mean 'imap'"),
        ("imap:fast", "takes no argument"),
        ("dsm-private:thet=1", "did you mean 'theta'"),
        ("dsm-private:lmax=0", "lmax: should be greater"),
        ("dsm-private:4", "such as lmax=4"),
        ("sieve:0.1", "such as privacy=0.1"),
        ("sieve:privacy=-1", "privacy: should be greater"),
        ("sieve:privacy=nan", "privacy: should be a finite"),
        ("sieve:privcy=1", "did you mean 'privacy'"),
        ("nowhere.at.all:Policy", "no such module"),
        ("nowhere.py:Policy", "no such file"),
        ("calbench_agents:Nothing", "has no Nothing"),
        ("calbench_agents:Policy", "could not be set up"),
        ("collections:Counter", "no act"),
    ],
)
def test_a_bad_spec_is_explained(spec, error):
    with pytest.raises(InputError, match=error):
        make_policy(spec)


def test_the_example_policy_is_short_and_plays_well_beside_any_baseline():
    path = ROOT / "agents" / "examples" / "cheapest_three.py"
    example, tasks = f"{path}:CheapestThree", load_suite("varied")[::3]
    assert len(path.read_text().splitlines()) <= 20

    def games(team):
        return [play(task, team).metrics() for task in tasks]

    own = games([example] * 5)
    assert sum(game.scheduled for game in own) >= 0.95 * 5 * len(tasks)
    assert sum(game.excess_cost for game in own) < sum(game.excess_cost for game in games("dsm-private"))
    for name in BASELINES:
        for team in ([example, *[name] * 4], [*[name] * 4, example]):
            assert sum(game.scheduled for game in games(team)) >= 0.9 * 5 * len(tasks), team
