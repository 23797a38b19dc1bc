"""One learning seat among other policies."""

import copy
import pickle
import random
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

import calbench_env
from calbench_agents import Imap, Policy, make_policy, text_seat_env
from calbench_env import InputError
from calbench_env.encoding import spell
from calbench_eval import play
from helpers import open_action, reply, scenario
from stored_weights import INTEGERS


def make(**settings):
    return gymnasium.make("calbench_env:CalBench-v0", **settings)


def episode(env, observation, seed=0):
    rng, steps, ended = random.Random(seed), [], False
    while not ended:
        assert np.array_equal(env.action_masks(), observation["action_mask"])
        observation, reward, ended, truncated, info = env.step(open_action(observation["action_mask"], rng))
        assert not truncated
        steps.append((observation["observation"].tobytes(), reward, info))
    return steps


@pytest.mark.filterwarnings("ignore:.*masked out")
@pytest.mark.parametrize("teammates", ["imap", "random", "sieve,sd-map,learned,dsm-private"])
def test_gymnasiums_checker_passes(teammates):
    check_env(make(teammates=teammates))


@pytest.mark.parametrize("mode", ["team", "individual"])
@pytest.mark.parametrize("timing", ["dense", "final"])
def test_the_learners_rewards_add_up_to_its_score_in_every_seat(mode, timing):
    env, seats = make(teammates="sieve", reward_mode=mode, reward_timing=timing), set()
    for seed in range(25):
        observation, info = env.reset(seed=seed)
        total, metrics = sum(reward for _, reward, _ in episode(env, observation)), env.metrics()
        assert total == (metrics if mode == "team" else metrics.agents[info["seat"]]).score
        seats.add(info["seat"])
    assert seats == set(range(5))


@pytest.mark.parametrize("seat", range(5))
def test_a_seat_that_spells_a_policys_turns_scores_as_that_team_does_in_eval(seat):
    task, others = calbench_env.load_suite("blocked")[1], ["sieve", "imap", "dsm-welfare", "sd-map"]
    env, policy, ended = make(teammates=",".join(others), seat=seat), make_policy("imap"), False
    env.reset(options={"scenario": task})
    while not ended:
        for action in spell(env.view(), policy.act(env.view())):
            ended = env.step(action)[2]
    assert env.metrics() == play(task, [*others[:seat], "imap", *others[seat:]]).metrics()
    with pytest.raises(InputError, match="the game is over"):
        env.step(0)


class Recorder(Imap):
    def __init__(self):
        self.seats = set()

    def act(self, view):
        self.seats.add(view.agent)
        assert len(self.seats) == 1
        return super().act(view)


@pytest.mark.parametrize("teammates", [Recorder, Recorder(), [Recorder(), "imap", Recorder, lambda: Recorder()]])
def test_teammates_can_be_objects_or_makers_and_no_two_seats_share_one(teammates):
    env, reference = make(teammates=teammates), make(teammates="imap")
    for seed in range(3):
        assert episode(env, env.reset(seed=seed)[0]) == episode(reference, reference.reset(seed=seed)[0])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_alike_with_teammates_that_draw_at_random(clone):
    env = make(teammates="random,imap,sieve,learned")
    env.reset(seed=4)
    observation = env.step(0)[0]
    copied = clone(env)
    assert episode(copied, observation) == episode(env, observation)


def test_a_fixed_seat_is_dealt_only_games_that_it_plays_in():
    env = make(teammates="silent", seat=3, num_meetings=1, meeting_size=2)
    env.reset(seed=0)
    for _ in range(10):
        env.reset()
        assert env.view().is_participant
    without = scenario([". .", ". ."], [0])
    with pytest.raises(InputError, match="seat: agent 1 attends no meeting"):
        make(scenarios=[without], seat=1).reset(options={"scenario": without})


class Careless(Policy):
    def act(self, view):
        return 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teammates": "imp"}, "teammates: imp: unknown policy; did you mean 'imap'"),
        ({"teammates": "imap,imap"}, "teammates: names 2 policies; give one, or one for each of 4 seats"),
        ({"teammates": None}, "teammates: should be a SPEC"),
        ({"teammates": f"learned:{INTEGERS}", "num_agents": 4}, "teammates: .*: the weights are for 5 agents, not 4"),
        ({"teammates": Careless, "seat": 4}, "act must return a list"),
        ({"seat": 5}, "seat: should be a seat from 0 to 4"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make(**settings).reset(seed=0)


SMALL = {"num_agents": 3, "num_slots": 4, "num_meetings": 2, "meeting_size": 2, "max_sweeps": 2}
SEATS = {
    "integers": partial(make, **SMALL),
    "turns": partial(make, actions="turns", **SMALL),
    "words": partial(text_seat_env, **SMALL),
}
REPLIES = [reply(), reply({"type": "participant_groupchat", "content": "Créneau 2 ?\n会议 🙂"}), "\0 \ud83d", ""]


def random_action(env, observation, rng):
    if isinstance(observation, str):
        return rng.choice([*REPLIES, env.action_space.sample()])
    return open_action(observation["action_mask"], rng) if isinstance(observation, dict) else env.action_space.sample()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("vectorise", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("kind", SEATS)
def test_seats_in_gymnasiums_vector_environments_see_what_they_see_alone(kind, vectorise):
    alone, rng, games = [SEATS[kind](), SEATS[kind]()], random.Random(0), 0
    for env in alone:
        env.action_space.seed(0)
    with closing(vectorise([SEATS[kind]] * 2)) as envs:
        batch, infos = envs.reset(seed=5, options={"seat": 1})
        expected = [env.reset(seed=5 + index, options={"seat": 1})[0] for index, env in enumerate(alone)]
        assert infos["seat"].tolist() == [1, 1]
        history, ended = [(batch, expected)], [False, False]
        while games < 5:
            actions = [random_action(env, seen, rng) for env, seen in zip(alone, expected, strict=True)]
            batch, rewards, terminated, *_ = envs.step(actions)
            steps = [
                (env.reset()[0], 0.0, False) if over else env.step(action)[:3]
                for env, action, over in zip(alone, actions, ended, strict=True)
            ]
            expected, paid, ended = map(list, zip(*steps, strict=True))
            assert (rewards.tolist(), terminated.tolist()) == (paid, ended)
            history.append((batch, expected))
            games += sum(ended)
    for batch, expected in history:  # They are compared last, since a later step must not change them.
        assert batch in envs.observation_space
        assert data_equivalence(list(iterate(envs.observation_space, batch)), expected, exact=True)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("arguments", [{"context": "spawn"}, {"copy": False}, {"shared_memory": False}])
def test_words_reach_the_main_process_in_every_way(arguments):
    with closing(AsyncVectorEnv([SEATS["words"]], **arguments)) as envs:
        assert list(envs.reset(seed=0)[0]) == [SEATS["words"]().reset(seed=0)[0]]


def test_a_conversation_too_long_for_shared_memory_is_refused_and_never_cut():
    space = SEATS["words"]().observation_space
    memory = gymnasium.vector.utils.create_shared_memory(space)
    with pytest.raises(InputError, match="pass shared_memory=False"):
        gymnasium.vector.utils.write_to_shared_memory(space, 0, "é" * 5_000_000, memory)


def test_each_vector_environment_keeps_its_own_autoreset_mode():
    made = [SyncVectorEnv([SEATS["integers"]], autoreset_mode=mode) for mode in AutoresetMode]
    assert [envs.metadata["autoreset_mode"] for envs in made] == list(AutoresetMode)
