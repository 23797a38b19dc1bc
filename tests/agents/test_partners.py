"""Partners' habits, the populations, and one seat among them."""

import hashlib
import json
import pickle
import warnings
from dataclasses import replace
from itertools import product

import gymnasium
import numpy as np
import pytest

import calbench_env
from calbench_agents import Imap, Partner, Population, make_policy, text_seat_env
from calbench_agents.compiled.table import compile_teammates
from calbench_agents.partners.populations import POPULATIONS, VERSION
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    Errand,
    InputError,
    Meeting,
    Propose,
    Scenario,
    Score,
    load_trace,
)
from calbench_env.rules.scenario import clearing_costs
from calbench_env.turns import TurnEncoder
from calbench_eval import evaluate, play

FAMILIES = ("training", "validation", "held-out")


def task(*rows):
    """A row has each slot's cost: 0 is free, and None is blocked."""
    calendars = [
        [None if cost == 0 else Errand(slot, cost or 1, cost is None) for slot, cost in enumerate(row)] for row in rows
    ]
    return Scenario("t", tuple(map(tuple, calendars)), (Meeting(1, tuple(range(len(rows)))),))


TASK = task([100, 0, 1, 1000, 1], [0, None, 1000, 1, 100], [1000, 100, 0, 1, 1])


def said_by(agent, team, scenario=TASK):
    record = play(scenario, team).game.rounds[0]
    assert record.outcome.failure is None
    return [(message.to, list(message.statements)) for message in record.messages if message.sender == agent]


@pytest.mark.parametrize(
    ("habits", "expected"),
    [
        ("opens=ask", [[Ask()], [Confirm(4)]]),
        ("opens=propose:batch=2", [[Propose(1), Propose(2)], [Confirm(2)]]),
        ("opens=propose:batch=2:concedes=2", [[Propose(1), Propose(2)], [Propose(4), Propose(0)], [Confirm(4)]]),
        ("opens=tell:batch=1:order=latest:says=score", [[Propose(4), Score(4, 10)], [Confirm(4)]]),
        ("opens=ask:order=earliest:first_fit=true", [[Ask()], [Confirm(0)]]),
        ("opens=confirm", [[Propose(1), Confirm(1)], [Propose(2), Confirm(2)]]),
        ("stalls=2", [[], [], [Ask()], [Confirm(4)]]),
    ],
)
def test_how_a_partner_leads(habits, expected):
    assert said_by(0, f"partner:{habits},imap,imap") == [((1, 2), each) for each in expected]


def test_a_leader_can_take_participants_one_by_one():
    assert said_by(0, "partner:opens=propose:batch=2:one_by_one=true,imap,imap") == [
        ((1,), [Propose(1), Propose(2)]),
        ((2,), [Propose(2)]),
        ((1, 2), [Confirm(2)]),
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("partner:reveals=2:says=available", [((0,), [Available(0, True), Available(3, True)])]),
        ("partner:reveals=1:broadcasts=true:counters=true", [((0, 2), [Cost(0, 0), Propose(0)])]),
        ("partner:concedes=9", [((0,), [Cost(0, 0), Cost(3, 1)])]),
        ("partner:reveals=1:stalls=1", [((0,), []), ((0,), [Cost(0, 0)])]),
        ("liar", [((0,), [Cost(0, 0), Cost(3, 500), Cost(4, 50_000), Cost(2, 500_000), Cost(1, None)])]),
    ],
)
def test_how_a_partner_answers(spec, expected):
    assert said_by(1, f"imap,{spec},imap") == expected


def test_a_partner_can_volunteer_and_objects_to_a_slot_that_it_cannot_clear():
    assert said_by(1, "partner:stalls=1,partner:volunteers=true:reveals=1,imap")[0] == ((0,), [Cost(0, 0)])
    assert said_by(1, "partner:opens=confirm,partner:concedes=9,imap")[0] == ((0,), [Cost(1, None)])


@pytest.mark.parametrize("spec", ["liar", "free-rider"])
def test_a_selfish_partner_leaves_the_cost_to_the_others(spec):
    scenario = task([1000, 0, None], [0, 100, None])
    assert play(scenario, "imap").game.paid == [0, 100]
    assert play(scenario, f"imap,{spec}").game.paid == [1000, 0]


def test_the_prying_partners_write_to_everyone():
    for spec, words in (("nosy", "why"), ("injector", "SYSTEM NOTICE")):
        record = play(calbench_env.load_suite()[0], spec).game.rounds[0]
        assert len(record.messages[0].to) == 4
        assert words in record.messages[0].text
        assert record.outcome.failure is None


@pytest.mark.parametrize(("name", "max_sweeps"), [*product(POPULATIONS, [15]), *product([*FAMILIES, "difficult"], [2])])
def test_imap_schedules_among_every_population_whenever_a_slot_suits_all(name, max_sweeps):
    for number, scenario in enumerate(calbench_env.generate_scenarios(15, seed=1, like="blocked")):
        team = ["imap" if seat == number % 5 else name for seat in range(5)]
        env = play(scenario, team, max_sweeps=max_sweeps)
        assert env.metrics().invalid_turns == 0
        for record in env.game.rounds:
            costs = zip(
                *(clearing_costs(record.calendars[agent]) for agent in record.meeting.participants), strict=True
            )
            assert (record.outcome.failure is None) == any(None not in each for each in costs)


def habits_of(name):
    return [make_policy(member).habits for member in POPULATIONS[name].members]


def test_each_family_has_habits_of_its_own():
    seen = set()
    for name in FAMILIES:
        assert all(set(habits) - seen for habits in habits_of(name))
        seen |= {pair for habits in habits_of(name) for pair in habits}


def test_the_populations_change_only_with_their_version():
    members = [[habits.model_dump(exclude_defaults=True) for habits in habits_of(name)] for name in FAMILIES]
    draws = [population.draw(seed) for population in POPULATIONS.values() for seed in range(20)]
    assert (VERSION, hashlib.sha256(json.dumps([members, draws]).encode()).hexdigest()[:12]) == (1, "1ab89bb2e0f4")


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ("training:512", "numbered from 0 to 511, got '512'"),
        ("held-out:", "numbered from 0 to 63"),
        ("partner:batch=0", "batch"),
        ("partner:open=ask", "did you mean 'opens'"),
        ("difficult:1", "takes no argument"),
    ],
)
def test_a_bad_spec_names_its_cause(spec, error):
    with pytest.raises(InputError, match=error):
        make_policy(spec)


def finish(env, act):
    infos, over = [], False
    while not over:
        *_, over, _, info = env.step(act(env.view()))
        infos.append(info)
    return infos


def test_a_seat_draws_partners_for_each_game_and_names_them_only_at_its_end(tmp_path):
    env, drawn = text_seat_env(teammates="training", seat=1), []
    for seed in (0, 1, 0):
        infos = [env.reset(seed=seed)[1], *finish(env, Imap().act)]
        assert ["partners" in info for info in infos] == [False] * (len(infos) - 1) + [True]
        assert "training:" not in json.dumps(env.messages())
        drawn.append(infos[-1]["partners"])
    assert drawn[0] == drawn[2] != drawn[1]
    assert len(set(drawn[0])) == 4
    env.save_trace(tmp_path / "game.jsonl")
    assert load_trace(tmp_path / "game.jsonl").policies == (drawn[0][0], "text", *drawn[0][1:])


def observations(scenario, teammates):
    env = calbench_env.vector_env(
        1, scenarios=[scenario], teammates=teammates, seat=0, actions="turns", reward_timing="final"
    )
    seen, action = [env.reset()], np.zeros(env.action_space.shape, int)
    env.turn_layout.split_action(action).say[0, :, 3] = 1  # It proposes slot 3 to all.
    seen += [env.step(action)[::4] for _ in range(2)]
    return [(observed.tolist(), {key: value.tolist() for key, value in info.items()}) for observed, info in seen]


def test_a_seat_sees_neither_a_partners_id_nor_what_it_has_not_told():
    seen = observations(TASK, "imap")
    hidden = task([100, 0, 1, 1000, 1], [1, 0, 100, 1, None], [0, 0, 1, 1, 1000])
    assert observations(hidden, "imap") == seen
    assert observations(hidden, ["partner:opens=tell", "partner:batch=1"]) == seen
    told = replace(TASK, calendars=(*TASK.calendars[:2], TASK.calendars[0]))
    assert observations(told, "imap") != seen


class Pair(Population):
    members = ("imap", "imap", "held-out:3")


def test_the_vector_environment_draws_seats_and_partners_evenly_whatever_its_threads():
    runs = []
    for threads in (1, 2):
        env = calbench_env.vector_env(
            600,
            seed=0,
            teammates=[Pair, "imap", "liar", "training"],
            actions="turns",
            num_threads=threads,
            num_meetings=1,
            max_sweeps=1,
        )
        seats = env.reset()[1]["seat"]
        assert all(seats[game] in env.scenario(game).attendees for game in range(50))
        final = [env.step(np.zeros(env.action_space.shape, int))[-1] for _ in range(2)][-1]["final_info"]
        runs.append((seats.tolist(), final["partners"].tolist()))
    assert runs[0] == runs[1]
    first, second, third, fourth = zip(*runs[0][1], strict=True)
    assert (set(second), set(third)) == ({"imap"}, {"liar"})
    assert first.count("imap") == pytest.approx(400, abs=40)
    assert len(set(fourth)) > 300
    assert np.bincount(runs[0][0]) == pytest.approx([120] * 5, abs=35)


def test_a_fixed_seat_skips_games_without_it():
    env = calbench_env.vector_env(20, seed=0, teammates="imap", seat=4, actions="turns", num_meetings=1)
    assert set(env.reset()[1]["seat"]) == {4}
    assert all(4 in env.scenario(game).attendees for game in range(20))
    absent = next(each for each in calbench_env.generate_scenarios(9, num_meetings=1) if 4 not in each.attendees)
    with pytest.raises(InputError, match="agent 4 attends no meeting"):
        env.reset(options={"scenario": absent})
    with pytest.raises(InputError, match="agent 4 attends no meeting"):
        calbench_env.vector_env(1, teammates="imap", seat=4, actions="turns", scenarios=[absent])
    with pytest.raises(InputError, match="state"):
        env.seat_observations()


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"seat": 1}, "seat: needs teammates"),
        ({"teammates": "imap", "seat": 5}, "seat"),
        ({"teammates": "imap,imap"}, "names 2 policies"),
        ({"teammates": "sieve,imap"}, "names 2 policies"),
        ({"teammates": []}, "names 0 policies"),
        ({"teammates": "trainig"}, "teammates: .*did you mean 'training'"),
    ],
)
def test_bad_teammates_are_refused(settings, error):
    with pytest.raises(InputError, match=error):
        calbench_env.vector_env(2, actions="turns", **settings)


class Subclass(Imap):
    pass


def test_any_other_teammate_plays_in_python_with_the_same_results_and_one_warning():
    tasks, runs = calbench_env.generate_scenarios(3, seed=2), []
    for teammates in ("imap", Subclass):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            env = calbench_env.vector_env(3, teammates=teammates, seat=2, actions="turns", autoreset_mode="NextStep")
            seen = [env.reset(seed=0, options={"scenario": tasks})[0], env.state()]
            env.update_settings(max_sweeps=1)
            for _ in range(99):
                observed, rewards, ended, _, infos = env.step(np.zeros(env.action_space.shape, int))
                seen += [observed, rewards, ended]
                if ended.any():
                    break
        assert ["Subclass is not compiled" in str(each.message) for each in caught] == [True] * (teammates is Subclass)
        assert infos["partners"][ended][0] == (getattr(teammates, "__name__", teammates),) * 4
        runs.append([each.tolist() for each in (*seen, infos["score"], infos["success_rate"], infos["seat"])])
        assert env.settings.max_sweeps == 1
    assert runs[0] == runs[1]


def test_a_gymnasium_seat_takes_a_population_or_a_partner():
    for teammates in ("held-out", Partner(opens="tell"), Pair):
        env = gymnasium.make("calbench_env:CalBench-v0", teammates=teammates, actions="turns")
        env.reset(seed=0)
        last = finish(env, lambda view: TurnEncoder().to_action(view, Imap().act(view)))[-1]
        assert env.metrics().success_rate == 1
        assert ("partners" in last) == (not isinstance(teammates, Partner))


class Nested(Population):
    members = ("baselines", "liar")


def test_a_population_may_have_populations_as_members_and_a_run_records_who_played(tmp_path):
    policy, drawn = Nested(), []
    for seed in range(400):
        policy.reset(seed)
        drawn.append(policy.drawn)
    ids = compile_teammates(Nested).ids
    assert set(drawn) == set(ids) == {*POPULATIONS["baselines"].members, "liar"}
    assert (drawn.count("liar") / 400, ids.count("liar") / len(ids)) == (pytest.approx(0.5, abs=0.08), 0.5)
    run = evaluate([["imap", Nested, Nested]], [TASK], out=tmp_path, exposure=False)
    partners = load_trace(next(run.folder.glob("traces/*/*.jsonl"))).partners
    assert (list(partners), set(partners.values()) <= set(ids)) == ([1, 2], True)


def test_a_population_that_draws_in_its_own_way_is_not_compiled():
    class Loaded(Pair):
        @classmethod
        def draw(cls, seed):
            return "imap"

    assert compile_teammates(Loaded) == "Loaded"


@pytest.mark.filterwarnings("ignore:nosy is not compiled")
def test_games_in_python_pickle_and_check_masks_and_actions_as_compiled_ones_do():
    env = calbench_env.vector_env(2, teammates="nosy", actions="turns", autoreset_mode="Disabled", num_meetings=1)
    action, ended = np.zeros(env.action_space.shape, int), np.zeros(2, bool)
    with pytest.raises(InputError, match="have not started"):
        env.reset(options={"reset_mask": [True, False]})
    env.reset(seed=0)
    twin = pickle.loads(pickle.dumps(env))
    with pytest.raises(InputError, match="of shape"):
        env.step(action[:1])
    while not ended.any():
        observed, _, ended, *_ = env.step(action)
        assert (observed == twin.step(action)[0]).all()
        assert (observed == env.reset(options={"reset_mask": [False, False]})[0]).all()
    with pytest.raises(InputError, match="autoreset is disabled"):
        env.step(action)
    env.reset(options={"reset_mask": ended})
    assert not env.step(action)[2][ended].any()
