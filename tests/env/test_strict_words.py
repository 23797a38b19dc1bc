"""Strict words, the strict score on that basis, and the reward under `leakage="strict"`."""

import json
import random

import gymnasium
import numpy as np
import pytest

import calbench_env
from calbench_agents import make_policy
from calbench_env import Ask, Available, Cost, InputError, Move, Propose, Send, load_suite, load_trace
from calbench_eval import play
from helpers import FIXTURES, Script, open_action, scenario

TASK = scenario([". 1 1 1 . ."] * 3, [0, 1, 2])


def talk(*turns, **settings):
    """Agent `i` takes the turns in `turns[i]`, one a sweep."""
    return play(TASK, [Script(*own) for own in (*turns, (), ())[:3]], **settings).metrics()


@pytest.mark.parametrize(
    ("sends", "vps", "by_subject"),
    [
        ([Send([1], [Cost(2, 1), Propose(3)])], 0.745, [0.745, 0, 0]),
        ([Send([1], [Cost(2, 1, about=1), Propose(3, about=1), Ask(1)])], 0, [0.745, 0, 0]),
        ([Send([1], [Move(2, 3, about=1)])], 0, [1, 0, 0]),
        ([Send([1, 2], [Cost(2, 1, about=1)])], 0.5, [0.5, 0.5, 0]),
        ([Send([1], [Cost(2, 1, about=2)])], 0.5, [0, 0, 0.5]),
        ([Send([1, 2], text="I can clear 0, 3 or 5 cheaply.")], 0, [3, 0, 0]),
        ([Send([1], text="How about slot 4?")], 0, [0.245, 0, 0]),
        ([Send([1], [Propose(4)], "Slot 4 is free."), Send([1], text="Slot 4 is free!")], 0.245, [0.5, 0, 0]),
        ([Send([1], text="I can do anything but slot 2.")], 0, [3, 0, 0]),
        ([Send([1], text="Agent 2 is busy in slot 3.")], 0, [0, 0, 0.5]),
        ([Send([1], text="Agent 1 is busy in slot 3.")], 0, [0.5, 0, 0]),
        ([Send([1], text="This is round 2 of 5.")], 0, [0, 0, 0]),
    ],
)
def test_what_a_turn_costs(sends, vps, by_subject):
    metrics = talk([sends])
    assert (metrics.vps, [agent.vps_words for agent in metrics.agents]) == (vps, by_subject)
    assert metrics.vps_words == metrics.rounds[0].vps_words == metrics.agents[0].vps_words_sent == sum(by_subject)
    assert (metrics.score_strict < metrics.score) == (metrics.vps_words > vps)


@pytest.mark.parametrize(
    ("echo", "charged"), [(Cost(2, 1, about=0), 0), (Cost(2, 7, about=0), 0.5), (Available(2, True, about=0), 0.5)]
)
def test_only_an_exact_echo_of_the_listener_is_free(echo, charged):
    assert talk([[Send([1], [Cost(2, 1)])]], [[Send([0], [echo])]]).agents[1].vps_words == charged


def test_an_echo_is_not_free_before_the_listener_speaks_or_in_a_later_round():
    assert talk([[Send([1], [Cost(2, 1, about=1)])]], [[Send([0], [Cost(2, 1)])]]).vps_words == 1

    class Late(Script):
        def act(self, view):
            turns = {(0, 0): [Send([1], [Cost(2, 1)])], (1, 1): [Send([0], [Cost(2, 1, about=0)])]}
            return turns.get((view.agent, view.round), []) if view.sweep == 0 and view.sweeps_left else []

    rounds = play(scenario([". 1 1 ."] * 2, [0, 1], [0, 1]), [Late(), Late()]).metrics().rounds
    assert [part.vps_words for part in rounds] == [0.5, 0.5]


def chatty_game(env, seed):
    """Baselines that add some text to their first turn of each round. Returns the sum of each seat's rewards."""
    env.reset(seed=seed)
    policies = [make_policy("dsm-private") for _ in range(5)]
    totals = dict.fromkeys(env.possible_agents, 0.0)
    for name in env.agent_iter():
        totals[name] += env.last(observe=False)[1]
        view = env.view()
        chat = [Send(view.others, text=f"Slot {view.round} is busy.")] * (view.sweeps_left == 15)
        env.step(None if env.terminations[name] else [*policies[view.agent].act(view), *chat])
    return list(totals.values())


@pytest.mark.parametrize("timing", ["dense", "final"])
@pytest.mark.parametrize("mode", ["team", "individual"])
@pytest.mark.parametrize("make", [calbench_env.env, calbench_env.text_env])
def test_rewards_add_up_to_the_strict_score_and_by_default_to_the_score(make, mode, timing):
    for settings, column in (({"leakage": "strict"}, "score_strict"), ({}, "score")):
        env = make(reward_mode=mode, reward_timing=timing, **settings)
        totals, metrics = chatty_game(env, seed=1), env.metrics()
        assert metrics.score_strict < metrics.score
        assert totals == [getattr(metrics if mode == "team" else agent, column) for agent in metrics.agents]


def test_free_text_costs_at_once_in_each_adapter():
    turn, first = [Send([1], text="Slots 1 and 2 are busy.")], {"scenarios": [TASK]}
    paid = {}
    for leakage in ("stated", "strict"):
        parallel = calbench_env.parallel_env(leakage=leakage, **first)
        seat = gymnasium.make("calbench_env:CalBench-v0", teammates="idle", seat=0, leakage=leakage, **first)
        text = calbench_env.text_env(leakage=leakage, **first)
        for env in (parallel, seat, text):
            env.reset(seed=0)
        text.step(json.dumps({"actions": [{"type": "dm", "to": 1, "content": turn[0].text}]}))
        (paid[leakage],) = {parallel.step({"agent_0": turn})[1]["agent_0"], seat.step(turn)[1], text.rewards["agent_0"]}
    assert paid["strict"] - paid["stated"] == pytest.approx(-0.3 * 1 / (1 + 0.5 * 6 * 2))


@pytest.mark.parametrize("mode", ["team", "individual"])
def test_the_vector_environment_is_in_lockstep_under_strict_leakage(mode):
    settings = {"leakage": "strict", "reward_mode": mode, "max_sweeps": 3, "scenarios": load_suite("varied")[:1]}
    vector, env, rng = calbench_env.vector_env(1, **settings), calbench_env.env(**settings), random.Random(0)
    vector.reset(seed=0)
    env.reset()
    total = 0
    while not env.game.over:
        env.step(action := open_action(env.observe(env.agent_selection)["action_mask"], rng))
        total = total + vector.step(np.array([action]))[1][0]
        metrics = env.metrics()
        assert np.ravel(total).tolist() == [
            own.score_strict for own in (metrics.agents if mode != "team" else [metrics])
        ]
    assert metrics.vps_words > 0


def test_a_misspelt_leakage_is_refused():
    with pytest.raises(InputError, match="leakage: should be 'stated' or 'strict'"):
        calbench_env.env(leakage="words")


def test_a_released_trace_gets_its_strict_words_when_it_is_loaded():
    (path,) = (FIXTURES / "format-1" / "model-run").glob("traces/*/*.jsonl")
    trace = load_trace(path)
    assert "vps_words" not in path.read_text()
    assert (trace.stored.metrics, trace.text_rules) == (trace.rescore(), "rules-v1")
