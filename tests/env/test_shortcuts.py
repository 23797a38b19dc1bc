"""Each quick path gives what the general one does."""

import json
import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

import calbench_env
from calbench_agents import make_policy
from calbench_env import Ask, Available, Confirm, Cost, Move, Propose, Score, Send, generate_scenarios, solve
from calbench_env.io.files import to_line
from calbench_env.io.validation import action_to_json
from calbench_env.rules.checks import InvalidTurnError, check_talk
from calbench_env.rules.game import Game, play_to_end
from calbench_env.scenarios.files import scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.traces.files import Result, trace_lines, turn_lines
from calbench_eval import play
from helpers import Script, scenario

TASKS = generate_scenarios(3, seed=2, costs=[1, 10, 100], blocked=2, prior_meetings=2, density=0.6)
EVERY_KIND = [Ask(), Propose(1), Confirm(1), Move(1, 0), Cost(1, 1), Cost(0, None), Score(1, 1), Available(1, True)]


def one_by_one(game):
    for index, record in enumerate(game.rounds):
        for agent, phase, sweep, actions, _ in record.attempts:
            when = {"type": "turn", "round": index, "phase": phase, "sweep": sweep, "agent": agent}
            yield to_line(when | {"actions": list(map(action_to_json, actions))})


@pytest.mark.parametrize("team", ["imap", "sd-map", "dsm-private", "sieve", "random"])
def test_turn_lines_are_those_of_the_general_encoder(team):
    for task in TASKS:
        game = play(task, team).game
        assert list(turn_lines(game, {})) == list(one_by_one(game))


@pytest.mark.parametrize("text", ["", 'a "word"'])
def test_turn_lines_hold_every_kind_of_statement(text):
    gossip = [replace(statement, about=2) for statement in EVERY_KIND]
    talk = [Send([2, 1], EVERY_KIND), Send([1], gossip, text), Send([2])]
    game = play(scenario([". ."] * 3, [0, 1]), [Script(talk), "idle", "idle"]).game
    assert len(game.rounds[0].messages) == 3
    assert list(turn_lines(game, {})) == list(one_by_one(game))


def test_a_traces_header_and_result_are_as_if_encoded_whole():
    env = play(TASKS[0], "sd-map")
    header, *_, last = trace_lines(env.game, GameSettings(), Result(env.metrics()), team="a", policies=["a"], seed=0)
    assert header == to_line(json.loads(header) | {"scenario": scenario_to_json(TASKS[0])})
    assert to_line(env.metrics()).rstrip() in last


def entries(env):
    return env.agent_selection, env.rewards, env.terminations, env.infos, env.last(observe=False), env.metrics()


@pytest.mark.parametrize("timing", ["final", "dense"])
@pytest.mark.parametrize("turns", [7, None])
def test_playing_out_leaves_the_environment_as_stepping_does(timing, turns):
    class Tiring:
        left = turns or -1

        def act(self, view):
            if self.left == 0:
                raise ZeroDivisionError
            self.left -= 1
            return make_policy("sd-map").act(view)

    stepped, played = (calbench_env.env(scenarios=TASKS[:1], reward_timing=timing) for _ in range(2))
    for env in (stepped, played):
        env.reset(seed=0)
        env.observe(env.agent_selection)
    policy = Tiring()
    while policy.left and not stepped.game.over:
        stepped.step(policy.act(stepped.view()))
    if turns:
        with pytest.raises(ZeroDivisionError):
            played.play_out([Tiring()] * 5)
    else:
        played.play_out([Tiring()] * 5)
    assert entries(played) == entries(stepped)
    for name in played.agents:
        assert np.array_equal(played.observe(name)["observation"], stepped.observe(name)["observation"])


def test_the_loop_pauses_at_a_seat_with_no_policy():
    game, imap = Game(scenario([". ."] * 2, [0, 1])), make_policy("imap")
    play_to_end(game, [imap, None])
    assert (game.agent, len(game.rounds[0].attempts)) == (1, 1)


def test_play_returns_an_environment_without_agents():
    assert play(TASKS[0], "imap").agents == []


@pytest.mark.parametrize("to", [(), (0,), (1, 1), (1, 3), (-1, 1), (0, 1), (1, True), (1, 2.0)])
def test_bad_recipients_in_a_tuple_are_refused(to):
    with pytest.raises(InvalidTurnError):
        check_talk([Send(to)], 0, 3, 2)


def test_recipients_in_a_tuple_are_sorted():
    assert check_talk([Send((2, 1))], 0, 3, 2) == (Send((1, 2)),)


@pytest.mark.parametrize("bad", [Score(0, 12), Score(0, None), Score(0, True), Score(2, 1), Available(0, 1), Ask(3)])
def test_a_bad_statement_among_good_ones_is_refused(bad):
    with pytest.raises(InvalidTurnError):
        check_talk([Send((1,), [Ask(), Score(0, 1), Available(0, True), bad])], 0, 3, 2)


def test_tasks_solutions_and_metrics_survive_pickling_and_stay_frozen():
    env = play(TASKS[0], "imap")
    for value in (TASKS[0], solve(TASKS[0]), env.game.rounds, env.metrics()):
        assert pickle.loads(pickle.dumps(value)) == value
    with pytest.raises(FrozenInstanceError):
        env.metrics().cost = 0
