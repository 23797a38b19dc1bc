"""Whole turns in the AEC environment and its adapters: what an action means, and that stock tools work on it."""

import pickle
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
import supersuit
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as checks

import calbench_env
from calbench_agents import make_policy
from calbench_env import Ask, Available, Confirm, Cost, InputError, Move, Propose, Reschedule, Schedule, Score, Send
from calbench_env.encoding import Encoder
from calbench_env.turns import Claim, Say, TurnEncoder, TurnLayout, TurnPairFeature
from helpers import scenario

SMALL = {"actions": "turns", "num_agents": 3, "num_slots": 6, "num_meetings": 2, "meeting_size": 2, "max_sweeps": 2}
TASK = scenario(["5 . M90 # 2 .", ". . . . . .", ". . M90 . . ."], [0, 2])
either = pytest.mark.parametrize("truthful", [True, False])


def started(task=TASK, **settings):
    env = calbench_env.env(scenarios=[task], actions="turns", **settings)
    env.reset()
    return env


def test_the_parts_are_views_that_cover_the_vectors_under_any_batch_axes():
    layout = TurnLayout(3, 6, truthful=False)
    actions, observations = np.zeros((4, 5, len(layout.nvec)), int), np.zeros((4, 5, layout.num_features), np.float32)
    parts = [*layout.split_action(actions), *layout.split_observation(observations)]
    shapes = [(2,), (2, 6), (2, 6), (3,), (layout.base.num_features,), (1,), (2, 5), (2, 6, 2)]
    assert [part.shape[2:] for part in parts] == shapes
    for part in parts:
        part += 1
    assert (actions == 1).all()
    assert (observations == 1).all()
    assert layout.nvec.tolist() == [2] * 2 + [7] * 24 + [7, 7, 6]
    assert TurnLayout(3, 6).split_action(np.zeros(17, int)).claim is None


def test_talk_sends_each_peer_one_message_with_true_or_claimed_values():
    env, encoder = started(truthful=False), TurnEncoder(truthful=False)
    action = np.zeros_like(env.turn_layout.nvec)
    assert encoder.turn(env.view(), action) == []
    ask, say, claim, commit = env.turn_layout.split_action(action)
    ask[0], commit[:] = 1, (1, 1, 5)
    say[0] = Say.COST, Say.PROPOSE, Say.MOVE, Say.AVAILABLE, Say.SCORE, Say.CONFIRM
    say[1, :5] = Say.MOVE, Say.COST, Say.NOTHING, Say.AVAILABLE, Say.SCORE
    claim[1, 1:5] = Claim.COST_1000, Claim.COST_1, Claim.COST_0, Claim.CANNOT
    turn = encoder.turn(env.view(), action)
    assert turn == [
        Send((2,), (Ask(), Cost(0, 5), Propose(1), Move(2, 5), Available(3, False), Score(4, 9), Confirm(5))),
        Send((1,), (Cost(1, 1000), Available(3, True), Score(4, 0))),
    ]
    assert encoder.turn(env.view(), encoder.to_action(env.view(), turn)) == turn


@pytest.mark.parametrize(
    ("commit", "batch"),
    [
        ((0, 3, 1), []),
        ((2, 0, 4), [Schedule(1)]),
        ((1, 0, 0), [Reschedule(0, 1), Schedule(0)]),
        ((4, 3, 1), []),  # A blocked errand cannot be cleared.
        ((3, 0, 0), []),  # Nor can a meeting that stays.
        ((3, 3, 3), []),
        ((3, 3, 5), [Reschedule(2, 5), Schedule(2)]),
        ((2, 3, 1), [Schedule(1)]),  # The move's target is taken.
        ((2, 1, 5), [Schedule(1)]),  # Only a meeting can be moved.
        ((5, 3, 0), [Reschedule(2, 0), Reschedule(0, 1), Reschedule(4, 2), Schedule(4)]),
    ],
)
def test_a_decision_makes_the_moves_that_it_can(commit, batch):
    env = started()
    env.step([])
    env.step([])
    assert TurnEncoder().turn(env.view(), [1] * 14 + list(commit)) == batch


@pytest.mark.parametrize(
    "turn",
    [
        [Send([1], text="hello")],
        [Send([1])],
        [Send([1], [Cost(0, 1)])],
        [Send([1], [Cost(0, 5), Propose(0)])],
        [Send([1], [Cost(0, 5, about=2)])],
        [Schedule(1)],
    ],
)
def test_a_turn_that_no_action_plays_is_refused(turn):
    with pytest.raises(InputError, match=r"cannot express|invalid turn"):
        TurnEncoder().to_action(started().view(), turn)


def test_a_scripted_game_scores_the_same_as_whole_turns():
    (task,) = calbench_env.generate_scenarios(1)
    scores = []
    for convert in (lambda view, turn: turn, TurnEncoder().to_action):
        env, team = started(task), [make_policy("imap") for _ in range(5)]
        while not env.game.over:
            env.step(convert(env.view(), team[env.game.agent].act(env.view())))
        scores.append((env.metrics().success_rate, env.metrics().score))
    assert scores[0] == scores[1]
    assert scores[0][0] == 1


def test_the_observation_has_the_speaker_order_and_the_latest_messages():
    env = started(scenario([". . ."] * 5, {"participants": [0, 1, 2, 3], "speaker_order": [2, 0, 3, 1]}))
    env.step([Send([0], [Propose(0)]), Send([0, 4], [Confirm(2)])])
    env.step([Send([3], [Propose(1)])])
    for _ in range(3):
        env.step([])
    seen = env.turn_layout.split_observation(env.observe("agent_0"))
    assert seen.sweep.tolist() == [0.25]
    assert seen.peers.tolist() == [[0, 0, 0, 0, 0], [1, 0, 1, 0.5, 0], [0, 1, 0, 0, 0.25], [0, 0, 0, 0, 0]]
    heard, said = TurnPairFeature
    assert np.argwhere(seen.pairs).tolist() == [[1, 2, heard], [2, 1, said]]
    assert not env.turn_layout.split_observation(env.observe("agent_4")).peers[:, :3].any()


def test_the_observation_is_a_function_of_the_view():
    env, reused = calbench_env.env(**SMALL, prior_meetings=1), TurnEncoder()
    env.action_space("agent_0").seed(0)
    for seed in range(3):
        env.reset(seed=seed)
        while not env.game.over:
            env.step(env.action_space("agent_0").sample())
            env = pickle.loads(pickle.dumps(env)) if seed == 2 else env
            for name in env.agents:
                view, seen = env.view(name), env.observe(name)
                assert seen.tolist() == TurnEncoder().observe(view).tolist() == reused.observe(view).tolist()
                assert np.array_equal(env.turn_layout.split_observation(seen).base, Encoder(view).observation())


def test_what_others_hold_and_tell_each_other_does_not_reach_an_observation():
    task = scenario([". 1 .", ". 2 .", "3 . ."], [0, 1, 2])
    other = replace(task, calendars=(task.calendars[0], *scenario(["# . 9", ". . 7"], [0, 1]).calendars))
    seen = []
    for given, say, slot in ((task, Say.COST, 1), (other, Say.SCORE, 2)):
        env, steps = started(given, max_sweeps=2), []
        while env.game.agent != 2 or env.view().phase == "talk":
            action = np.zeros_like(env.turn_layout.nvec)
            if env.game.agent:
                parts = env.turn_layout.split_action(action)
                parts.say[1, :slot], parts.commit[0] = say, slot  # Peer 1 is the other one of agents 1 and 2.
            env.step(action)
            steps.append((env.observe("agent_0").tolist(), env.infos["agent_0"], env.observe("agent_2").tolist()))
        seen.append(steps)
    assert [step[:2] for step in seen[0]] == [step[:2] for step in seen[1]]
    assert seen[0] != seen[1]


@pytest.mark.parametrize("action", [3, None, [0, 1], np.zeros(17), np.full(17, -1), np.full(17, 2), [0, [1]]])
def test_an_action_outside_the_space_is_an_error(action):
    with pytest.raises(InputError, match=r"array of 17 integers|entry 0 of the action"):
        started().step(action)


def test_settings_that_do_not_apply_are_refused():
    with pytest.raises(InputError, match='truthful: False needs actions="turns"'):
        calbench_env.env(truthful=False)
    for setting in ({"actions": "turns"}, {"truthful": True}):
        with pytest.raises(InputError, match="does not apply to text_env"):
            calbench_env.text_env(**setting)


@either
@pytest.mark.filterwarnings("ignore:Action space for each agent probably should be")
def test_pettingzoos_checks(truthful):
    checks.api_test(calbench_env.env(truthful=truthful, **SMALL), num_cycles=100)
    checks.seed_test(partial(calbench_env.env, truthful=truthful, **SMALL))
    checks.parallel_api_test(calbench_env.parallel_env(truthful=truthful, **SMALL), num_cycles=100)


@either
def test_both_check_envs(truthful):
    seat = gymnasium.make("calbench_env:CalBench-v0", truthful=truthful, **SMALL)
    check_env(seat)
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(seat)


def test_supersuits_wrappers():
    env = calbench_env.parallel_env(**SMALL)
    wrapped = supersuit.frame_stack_v1(supersuit.agent_indicator_v0(supersuit.normalize_obs_v0(env)), 2)
    vector = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(wrapped), 2)
    vector.reset(seed=0)
    for _ in range(8):  # Two rounds in which two agents pass and then decline.
        observations, rewards, ended, _, _ = vector.step(np.zeros((6, 17), int))
    assert observations.shape == (6, 2 * (env.turn_layout.num_features + 3))
    assert ended.all()
    assert rewards.min() <= -1


@pytest.mark.slow
def test_stock_ppo_learns_a_small_game():
    sb3 = pytest.importorskip("stable_baselines3")
    game = {"actions": "turns", "num_agents": 2, "num_slots": 4, "num_meetings": 1, "max_sweeps": 2}
    make = partial(gymnasium.make, "calbench_env:CalBench-v0", teammates="imap", seat=1, reward_timing="final", **game)
    env, games = make(), sb3.common.vec_env.DummyVecEnv([make] * 16)
    model = sb3.PPO("MlpPolicy", games, 3e-3, n_steps=32, batch_size=256, gamma=1.0, seed=0, device="cpu")

    def success():
        scheduled = 0
        for seed in range(1000, 1050):
            (observation, _), over = env.reset(seed=seed), False
            while not over:
                observation, _, over, _, _ = env.step(model.predict(observation, deterministic=True)[0])
            scheduled += env.metrics().scheduled
        return scheduled / 50

    before = success()
    model.learn(10_000)
    assert before < 0.5
    assert success() >= 0.9
