import random
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bare_games import bare_game, failures
from calbench_agents import Sieve
from calbench_agents.baselines import BASELINES
from calbench_agents.sieve.plans import Prior
from calbench_env import (
    Available,
    Confirm,
    Cost,
    Move,
    Propose,
    Scenario,
    Schedule,
    Send,
    generate_scenarios,
    load_scenarios,
    load_suite,
)
from calbench_env.metrics.intervals import difference_of
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario
from calbench_eval import play
from helpers import AUTHORS, Script, needs_authors, rows, scenario
from strategies import feasible_scenarios

CROWDED = {"num_agents": 6, "num_slots": 10, "num_meetings": 7, "prior_meetings": 3, "meeting_size": (1, 4)}


def crowded_tasks(count):
    """They are drawn directly, since `generate_scenarios` would solve each one."""
    family, rng = GeneratorSettings(density=1.0, **CROWDED), random.Random(0)
    return [draw_scenario(family, rng) for _ in range(count)]


def results(tasks, team):
    return [play(task, team).metrics() for task in tasks]


def mean(games, figure):
    return fmean(getattr(game, figure) for game in games)


def dialogue(env, number=0):
    return [(message.sender, *message.to, *message.statements) for message in env.game.rounds[number].messages]


@needs_authors
def test_the_papers_varied_tasks_are_scheduled_cheaply_and_quietly():
    games = results(load_scenarios(AUTHORS / "varied.jsonl"), "sieve")
    assert mean(games, "success_rate") == 1
    assert mean(games, "excess_cost") <= 7.5
    assert mean(games, "vps") <= 40


@pytest.mark.parametrize("like", ["uniform", "varied", "blocked"])
@pytest.mark.slow
def test_it_outscores_every_baseline_on_fresh_tasks(like):
    tasks = generate_scenarios(180 if like == "blocked" else 60, seed=3, like=like)
    own = results(tasks, "sieve")
    for name in BASELINES:
        theirs = results(tasks, name)
        scores = [np.array([[game.score for game in games]]) for games in (own, theirs)]
        assert difference_of(*scores).estimate.low > 0, name
        assert mean(own, "success_rate") >= mean(theirs, "success_rate"), name


def test_privacy_trades_cost_for_leakage_from_nearly_optimal_to_nearly_silent():
    tasks = generate_scenarios(30, seed=3, like="varied")
    frontier = [results(tasks, f"sieve:privacy={privacy}") for privacy in (0, 0.1, 1, 10)]
    assert all(mean(games, "success_rate") == 1 for games in frontier)
    for talkative, quiet in pairwise(frontier):
        assert mean(talkative, "vps") > mean(quiet, "vps")
        assert mean(talkative, "excess_cost") < mean(quiet, "excess_cost")
    assert mean(frontier[0], "excess_cost") < mean(results(tasks, "imap"), "excess_cost") / 2
    assert mean(frontier[-1], "vps") < 13


@settings(max_examples=80)
@given(
    feasible_scenarios(max_agents=5, max_slots=8, max_priors=4),
    st.lists(st.sampled_from([*BASELINES, "sieve:privacy=1", *["sieve"] * 5]), min_size=5, max_size=5),
    st.integers(1, 15),
)
def test_no_seating_half_moves_mismatches_or_plays_an_invalid_turn(case, names, sweeps):
    assert failures(bare_game(case, names[: case.num_agents], max_sweeps=sweeps)) <= {"declined"}


@pytest.mark.parametrize("others", [(), ("imap",), ("sd-map",), ("dsm-private",)])
@pytest.mark.slow
def test_on_crowded_calendars_every_announced_move_is_made_whoever_speaks_first(others):
    rng, moves = random.Random(0), 0
    for task in crowded_tasks(90):
        meetings = [
            replace(meeting, speaker_order=tuple(rng.sample(meeting.participants, len(meeting.participants))))
            for meeting in task.meetings
        ]
        team = rng.choices(["sieve", "sieve", *others], k=task.num_agents)
        game = bare_game(Scenario("t", task.calendars, tuple(meetings)), team, max_sweeps=rng.randint(2, 15))
        assert failures(game) <= {"declined"}
        for record in game.rounds:
            said = [s for m in record.messages if team[m.sender] == "sieve" for s in m.statements]
            moves += any(isinstance(statement, Move) for statement in said)
            assert record.outcome.failure is None or not any(isinstance(statement, Move) for statement in said)
    assert moves >= 10


def test_one_dear_answer_spares_the_next_agent_the_question():
    env = play(scenario([". 1 100 100", "100 . 1 1", "1 . 100 100"], [0, 1, 2]), "sieve")
    assert dialogue(env) == [
        (0, 1, Propose(0)),
        (1, 0, Cost(0, 100)),
        (0, 1, Propose(1)),
        (1, 0, Cost(1, 0)),
        (0, 2, Propose(1)),
        (2, 0, Cost(1, 0)),
        (0, 1, 2, Confirm(1)),
    ]


@pytest.mark.parametrize(
    ("calendars", "after"),
    [
        pytest.param(["M9 . 100", ". 100 100", "M9 1 ."], ["M1 M9 100", "M1 100 100", "1 M9 ."], id="its own"),
        pytest.param([". 100 100", "M9 . 100", "M9 1 ."], ["M1 100 100", "M1 M9 100", "1 M9 ."], id="another's"),
        pytest.param(["M9 . 100", ". 100 100", "M9 1 1"], ["M1 M9 100", "M1 100 100", "1 M9 1"], id="a full calendar"),
        pytest.param(["M9 . 100", ". 100 100", ". . ."], ["M1 M9 100", "M1 100 100", ". . ."], id="a meeting of one"),
        pytest.param([". 100 100", "M9 . 100", ". . ."], ["M1 100 100", "M1 M9 100", ". . ."], id="another's of one"),
        pytest.param(
            ["M9 M8 .", ". 100 100", "M9 . 100", "100 M8 ."],
            ["M1 M9 M8", "M1 100 100", ". M9 100", "100 . M8"],
            id="a chain",
        ),
        pytest.param(
            [". 100 100", "M9 M8 .", "M9 . 100", "100 M8 ."],
            ["M1 100 100", "M1 M9 M8", ". M9 100", "100 . M8"],
            id="another's chain",
        ),
    ],
)
def test_a_meeting_is_moved_when_that_is_cheaper(calendars, after):
    # Each gets two cheap errands, which set its idea of cheap, in slots that nobody else can clear.
    seats = range(len(calendars))
    padded = [
        row + "".join(" 1 1" if seat == agent else " # #" for seat in seats) for agent, row in enumerate(calendars)
    ]
    env = play(scenario(padded, [0, 1]), "sieve")
    assert [" ".join(row.split()[:3]) for row in rows(env)] == after
    assert env.metrics().excess_cost == 0


def test_of_two_participants_in_the_meeting_that_is_in_the_way_the_lower_moves_it():
    env = play(scenario([". # #", "M9 . 1", "M9 # ."], [0, 1, 2]), "sieve")
    assert rows(env) == ["M1 # #", "M1 1 M9", "M1 # M9"]
    assert dialogue(env)[-2:] == [(0, 1, 2, Confirm(0)), (1, 2, Move(0, 2))]


def test_a_meeting_stays_when_moving_it_would_cost_more():
    env = play(scenario(["M9 . 5", ". 5 .", "M9 . ."], [0, 1], meeting_cost=3), "sieve")
    assert (env.metrics().cost, rows(env)[2]) == (5, "M9 . .")


@pytest.mark.parametrize("outsider", ["idle", "sd-map"])
@pytest.mark.parametrize("calendars", [["M9 . 100", ". 100 100", "M9 . ."], [". 100 100", "M9 . 100", "M9 . ."]])
def test_no_meeting_is_moved_without_a_price_from_each_attendee(calendars, outsider):
    env = play(scenario(calendars, [0, 1]), ["sieve", "sieve", outsider])
    assert (env.metrics().scheduled, env.metrics().cost, rows(env)[2]) == (1, 100, "M9 . .")


@pytest.mark.parametrize("name", BASELINES)
def test_a_press_that_a_baseline_ignores_loses_no_meeting(name):
    env = play(scenario([". 1 1 100", "M9 # # .", "M9 . . ."], [0, 1]), ["sieve", name, "sieve"])
    assert env.metrics().rounds[0].slot == 3


def test_a_blocked_slot_is_refused_for_good_and_put_to_nobody_else():
    env = play(scenario([". 1 1", "# # .", ". . ."], [0, 1, 2]), "sieve")
    assert [line for line in dialogue(env) if line[-1].slot == 0] == [(0, 1, Propose(0)), (1, 0, Available(0, False))]


def test_what_was_dear_in_one_round_is_not_asked_again_in_the_next():
    case, team = scenario([". . . .", "100 100 . ."], [0, 1], [0, 1]), [Sieve(), Sieve()]
    env = play(case, team)
    assert dialogue(env, 1) == [(0, 1, Propose(3)), (1, 0, Cost(3, 0)), (0, 1, Confirm(3))]
    assert play(case, team).game.rounds == env.game.rounds  # A new game starts with no memory.


def test_a_displaced_errand_lands_on_the_slot_that_others_have_least_use_for():
    env = play(scenario([". . 1 100", "10 1000 . 1"], [0, 1]), "sieve")
    assert rows(env)[0] == ". 1 M1 100"


def test_a_score_of_one_is_not_taken_for_a_cost_of_ten():
    env = play(scenario([". 100 1000", "1000 . 1000"], [0, 1]), ["sieve", "dsm-welfare"])
    assert env.metrics().excess_cost == 0


@pytest.mark.parametrize("sweeps", [2, 3, 4, 100])
def test_with_few_sweeps_it_asks_more_at_once_and_does_no_worse_than_imap(sweeps):
    tasks = [scenario(["# . 1 100 1000 5", "1 # 100 # 1 .", ". 7 # 1 1000 1"], [0, 1, 2]), *load_suite("blocked")[:4]]
    for task in tasks:
        own, imap = (play(task, team, max_sweeps=sweeps).metrics() for team in ("sieve:privacy=0", "imap"))
        assert (own.scheduled, own.rounds[0].cost) == (imap.scheduled, imap.rounds[0].cost)


def test_with_no_answers_it_confirms_its_own_cheapest_slot():
    case = scenario(["5 . 1", ". . ."], [0, 1])
    assert play(case, "sieve", max_sweeps=1).metrics().rounds[0].slot == 1
    assert play(case, ["sieve", Script(batch=[Schedule(1)])]).metrics().rounds[0].slot == 1


def test_a_leader_passes_on_anothers_confirm():
    team = ["sieve", Script([Send([0], [Confirm(2)])], batch=[Schedule(2)]), "sieve"]
    assert play(scenario([". . ."] * 3, [0, 1, 2]), team).metrics().rounds[0].slot == 2


def test_a_meeting_of_one_needs_no_talk():
    metrics = play(scenario(["# 4 .", ". . ."], [0]), "sieve").metrics()
    assert (metrics.rounds[0].slot, metrics.messages) == (2, 0)


def test_nonsense_from_a_teammate_never_makes_it_raise_or_play_an_invalid_turn():
    for seed, task in enumerate(crowded_tasks(18)):
        team = ["random" if seat == seed % 6 else "sieve" for seat in range(6)]
        assert "invalid" not in failures(bare_game(task, team, seed, max_sweeps=6))


def test_thresholds_follow_the_scale_of_costs():
    def asked(scale):
        tasks = generate_scenarios(9, costs=[scale, 100 * scale, 1000 * scale], meeting_cost=scale)
        messages = (m for task in tasks for record in play(task, "sieve").game.rounds for m in record.messages)
        return [(m.to, s) for m in messages for s in m.statements if not isinstance(s, Cost)]

    assert asked(1) == asked(1024)


@pytest.mark.parametrize(
    "shape",
    [
        {"num_agents": 2},
        {"meeting_size": 5},
        {"num_slots": 200, "costs": list(range(1, 150))},
        {"costs": [0]},
        {"density": 0.0},
        {"num_agents": 40, "num_slots": 12, "num_meetings": 2, "meeting_size": 40},
    ],
)
def test_other_shapes_are_scheduled_in_full(shape):
    assert not any(failures(bare_game(task, "sieve")) for task in generate_scenarios(2, **shape))


def test_reservation_values_are_those_of_pandoras_box():
    prior = Prior(scenario([". 10"], [0]).calendars[0], privacy=0.1)
    # A question costs 1 and finds a free slot half the time: 2 for one agent, and 2 + 4 for two in turn.
    assert [prior.reservation(agents) for agents in range(3)] == pytest.approx([0, 2, 6])
    # At 8 a question, both answers beat the margin, which is then the price plus the mean cost.
    assert Prior(scenario([". 10"], [0]).calendars[0], privacy=0.8).reservation(1) == pytest.approx(13)


def test_the_reservation_value_stays_finite_for_the_largest_meeting():
    assert Prior(scenario([". " + "# " * 99], [0]).calendars[0], privacy=1).reservation(255) < float("inf")
