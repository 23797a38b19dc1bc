"""VPS prices statements and words alike, in the metrics and in every environment's reward."""

import json

import gymnasium
import numpy as np
import pytest

import calbench_env
from calbench_agents import make_policy
from calbench_env import Ask, Available, Cost, Move, Propose, Send
from calbench_env.metrics.score import Scorecard
from calbench_eval import play
from helpers import Script, scenario

TASK = scenario([". 1 1 1 . ."] * 3, [0, 1, 2])


def talk(*turns, **settings):
    """Agent `i` takes the turns in `turns[i]`, one a sweep."""
    return play(TASK, [Script(*own) for own in (*turns, (), ())[:3]], **settings).metrics()


@pytest.mark.parametrize(
    ("sends", "by_subject"),
    [
        ([Send([1], [Cost(2, 1), Propose(3)])], [0.745, 0, 0]),
        ([Send([1], [Cost(2, 1, about=1), Propose(3, about=1), Ask(1)])], [0.745, 0, 0]),
        ([Send([1], [Move(2, 3, about=1)])], [1, 0, 0]),
        ([Send([1, 2], [Cost(2, 1, about=1)])], [0.5, 0.5, 0]),
        ([Send([1], [Cost(2, 1, about=2)])], [0, 0, 0.5]),
        ([Send([1, 2], text="I can clear 0, 3 or 5 cheaply.")], [3, 0, 0]),
        ([Send([1], text="How about slot 4?")], [0.245, 0, 0]),
        ([Send([1], [Propose(4)], "Slot 4 is free."), Send([1], text="Slot 4 is free!")], [0.5, 0, 0]),
        ([Send([1], text="I can do anything but slot 2.")], [3, 0, 0]),
        ([Send([1], text="Agent 2 is busy in slot 3.")], [0, 0, 0.5]),
        ([Send([1], text="Agent 1 is busy in slot 3.")], [0.5, 0, 0]),
        ([Send([1], text="This is round 2 of 5.")], [0, 0, 0]),
    ],
)
def test_what_a_turn_costs(sends, by_subject):
    metrics = talk([sends])
    assert [agent.vps for agent in metrics.agents] == by_subject
    assert metrics.vps == metrics.rounds[0].vps == sum(by_subject)
    assert (metrics.vps_weighted > 0) == (metrics.vps > 0)


@pytest.mark.parametrize(
    ("echo", "charged"), [(Cost(2, 1, about=0), 0), (Cost(2, 7, about=0), 0.5), (Available(2, True, about=0), 0.5)]
)
def test_only_an_exact_echo_of_the_listener_is_free(echo, charged):
    assert talk([[Send([1], [Cost(2, 1)])]], [[Send([0], [echo])]]).agents[1].vps == charged


def test_an_echo_is_not_free_before_the_listener_speaks_or_in_a_later_round():
    assert talk([[Send([1], [Cost(2, 1, about=1)])]], [[Send([0], [Cost(2, 1)])]]).vps == 1

    class Late(Script):
        def act(self, view):
            turns = {(0, 0): [Send([1], [Cost(2, 1)])], (1, 1): [Send([0], [Cost(2, 1, about=0)])]}
            return turns.get((view.agent, view.round), []) if view.sweep == 0 and view.sweeps_left else []

    rounds = play(scenario([". 1 1 ."] * 2, [0, 1], [0, 1]), [Late(), Late()]).metrics().rounds
    assert [part.vps for part in rounds] == [0.5, 0.5]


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
def test_rewards_add_up_to_the_score_with_its_words(make, mode, timing):
    env = make(reward_mode=mode, reward_timing=timing)
    totals, metrics = chatty_game(env, seed=1), env.metrics()
    assert metrics.vps > play(env.game.scenario, "dsm-private").metrics().vps
    assert totals == [(metrics if mode == "team" else agent).score for agent in metrics.agents]


def test_free_text_costs_at_once_in_each_adapter():
    paid = []
    for words in ("Hello.", "Slots 1 and 2 are busy."):
        turn, first = [Send([1], text=words)], {"scenarios": [TASK]}
        parallel, text = calbench_env.parallel_env(**first), calbench_env.text_env(**first)
        seat = gymnasium.make("calbench_env:CalBench-v0", teammates="idle", seat=0, **first)
        for env in (parallel, seat, text):
            env.reset(seed=0)
        text.step(json.dumps({"actions": [{"type": "dm", "to": 1, "content": words}]}))
        (reward,) = {parallel.step({"agent_0": turn})[1]["agent_0"], text.rewards["agent_0"]}
        paid.append((reward, seat.step(turn)[1]))
    assert np.subtract(paid[1], paid[0]) == pytest.approx([-0.3 * 1 / (1 + 0.5 * 6 * 2)] * 2)


def test_with_a_judge_each_slot_pays_the_larger_of_the_two_readings():
    game = play(TASK, [Script([Send([1], text="How about slot 4? Slot 2 is busy.")]), Script(), Script()]).game
    judged = Scorecard(game, judged=lambda *_: [Available(4, True), Propose(2), Propose(5)]).metrics()
    assert (Scorecard(game).metrics().vps, judged.vps) == (0.745, 1.245)
