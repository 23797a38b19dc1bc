"""The vector environment as an interface. Its rules are in test_vector_lockstep.py."""

import copy
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics, TransformReward

import calbench_env
from calbench_env import InfeasibleError, InputError, Meeting
from calbench_env.vector import kernel, numba_adapter
from helpers import scenario

SMALL = {"num_agents": 3, "num_slots": 4, "num_meetings": 2, "meeting_size": 2}


def choose(masks, step):
    """Depends only on a game's mask and the step, so that games can be compared across environments."""
    keys = np.random.default_rng(step).random(masks.shape[1]) + 0.5 * (np.arange(masks.shape[1]) == 0)
    return (masks * (1 + keys)).argmax(1)


def run(env, observation, steps=120):
    """Observations, masks and rewards as (games, numbers)."""
    seen = []
    for step in range(steps):
        observation, rewards, ended, *_ = env.step(choose(observation["action_mask"], step))
        seen.append(np.column_stack([observation["observation"], observation["action_mask"], rewards, ended]))
    return np.hstack(seen)


def played(num_envs=4, seed=0, **settings):
    env = calbench_env.vector_env(num_envs, seed=seed, **SMALL, **settings)
    return run(env, env.reset()[0])


def test_it_is_a_gymnasium_vector_environment_that_resets_in_the_same_step():
    env = calbench_env.vector_env(8, seed=0, **SMALL)
    assert isinstance(env, VectorEnv)
    assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert env.single_observation_space == calbench_env.env(**SMALL).observation_space("agent_0")
    wrapped = DictInfoToList(RecordEpisodeStatistics(env))
    observation, _ = wrapped.reset()
    for step in range(4):  # Two rounds in which two agents pass and then decline take eight steps.
        assert observation in env.observation_space
        assert np.array_equal(env.action_masks(), observation["action_mask"])
        for _ in range(2):
            observation, _, ended, _, infos = wrapped.step(np.zeros(8, np.int64))
        assert ended.tolist() == [step == 3] * 8
    assert (infos[5]["episode"]["r"], infos[5]["round"], infos[5]["final_info"]["round"]) == (-2, 0, 1)
    assert infos[5]["final_obs"] in env.single_observation_space


def test_gymnasium_can_also_batch_the_one_seat_environment():
    env = gymnasium.make_vec("calbench_env:CalBench-v0", num_envs=2, teammates="silent", **SMALL)
    assert env.reset(seed=0)[0]["observation"].shape[0] == 2


def test_a_game_depends_on_the_seed_and_its_number_alone():
    games = played(6)
    assert len({game.tobytes() for game in games}) == 6
    assert np.array_equal(played(6, num_threads=4), games)
    assert np.array_equal(played(6, copy=False), games)
    assert np.array_equal(played(2), games[:2])
    assert not np.array_equal(played(6, seed=1), games)


def test_a_seeded_reset_forgets_what_came_before():
    env = calbench_env.vector_env(4, **SMALL)
    run(env, env.reset()[0], steps=33)
    assert np.array_equal(run(env, env.reset(seed=0)[0]), played())
    same = run(env, env.reset(seed=[0, 5, 5, 0])[0])
    assert np.array_equal(same[[0, 1]], same[[3, 2]])
    assert np.array_equal(same[0], played()[0])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_in_the_middle_of_a_game_continues_alike(clone):
    env = calbench_env.vector_env(4, seed=0, num_threads=2, **SMALL)
    observation, _ = env.reset()
    for step in range(25):
        observation, *_ = env.step(choose(observation["action_mask"], step))
    other_env = clone(env)
    assert np.array_equal(run(other_env, observation), run(env, observation))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_still_steps_in_a_forked_process():
    games = played(num_threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(played, kwds={"num_threads": 2}).get(60), games)


def test_what_a_step_returns_is_never_written_again_and_can_be_written_to():
    def arrays(value):
        if isinstance(value, dict | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
            return [array for part in (value.values() if isinstance(value, dict) else value) for array in arrays(part)]
        return [] if value is None else [value]

    env, other_env = (calbench_env.vector_env(2, seed=0, strict=True, **SMALL) for _ in range(2))
    results, copies = [env.reset()], [other_env.reset()]
    for step in range(80):
        actions = choose(env.action_masks(), step)
        results.append(env.step(actions))
        copies.append(copy.deepcopy(spoiled := other_env.step(actions)))
        for array in arrays(spoiled):
            array[...] = 0
    assert any("final_obs" in result[-1] for result in results)
    assert all(map(np.array_equal, arrays(tuple(results)), arrays(tuple(copies))))


def test_another_agents_calendar_changes_nothing_until_it_speaks():
    env = calbench_env.vector_env(2, num_agents=2, num_slots=3, num_meetings=1)
    given = [scenario(["5 . 1", other], [0, 1]) for other in (". 9 #", "1000 . .")]
    observation, infos = env.reset(options={"scenario": given})
    assert all(np.array_equal(*rows) for rows in (*observation.values(), *infos.values()))
    assert not np.array_equal(*env.step([0, 0])[0]["observation"])


def test_games_are_drawn_from_a_pool_of_any_lengths():
    pool = [scenario([". .", ". 3"], [0, 1]), scenario([". .", ". ."], [0, 1], [1])]
    env = calbench_env.vector_env(40, seed=0, scenarios=pool)
    env.reset()
    assert {len(env.scenario(game).meetings) for game in range(40)} == {1, 2}


def test_a_masked_out_action_warns_once_or_is_refused_before_any_game_moves():
    lenient, strict = (calbench_env.vector_env(2, seed=0, strict=flag, **SMALL) for flag in (False, True))
    lenient.reset()
    with pytest.warns(UserWarning, match="masked out"):
        lenient.step([0, 1])
    assert lenient.step([0, 1])[-1]["illegal_actions"].tolist() == [0, 1]
    observation, _ = strict.reset()
    with pytest.raises(InputError, match="game 1: action 1 is masked out"):
        strict.step([0, 1])
    assert np.array_equal(run(strict, observation), played(2))


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0], "should be 2 integers"),
        ([0.0, 0.0], "got float64"),
        ([True, False], "got bool"),
        ([0, -1], "game 1: action -1 is out of range"),
        ([45, 0], r"game 0: action 45 is out of range \(0 to 44\)"),
        (np.array([0, 2**64 - 1], np.uint64), "out of range"),
    ],
)
def test_bad_actions_are_refused(actions, message):
    env = calbench_env.vector_env(2, **SMALL)
    with pytest.raises(InputError, match="call reset"):
        env.step([0, 0])
    env.reset()
    with pytest.raises(InputError, match=message):
        env.step(actions)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 0}, "num_envs: should be an integer of at least 1"),
        ({"num_envs": 10**15}, "num_envs: .* do not fit in memory"),
        ({"num_threads": 0}, "num_threads"),
        ({"seed": -1}, "seed"),
        ({"num_envs": 2, "seed": [1]}, "seed: has 1 entries"),
        ({"num_slot": 4}, "did you mean 'num_slots'"),
        ({"render_mode": "ansi"}, "does not render"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        calbench_env.vector_env(**settings)


def test_scenarios_that_do_not_fit_are_refused():
    with pytest.raises(InfeasibleError, match="task 't'"):
        calbench_env.vector_env(2, scenarios=[scenario(["# .", ". #"], [0, 1])])
    env = calbench_env.vector_env(2, **SMALL)
    with pytest.raises(InputError, match="needs num_agents=2"):
        env.reset(options={"scenario": scenario([". .", ". ."], [0, 1])})
    with pytest.raises(InputError, match="reset_mask"):
        env.reset(options={"reset_mask": np.array([True, False])})


@pytest.mark.parametrize(
    ("meetings", "message"),
    [
        ((), "meetings: is empty"),
        ((Meeting(1, (0, 1), speaker_order=(0, 900)),), "speaker_order"),
        ((Meeting(1, (0, 7)),), "participants"),
        ((Meeting(1, (1, 0)),), "not in ascending order"),
        ((Meeting(1, (0, 1), cost=2**40),), "over the limit"),
    ],
)
def test_a_scenario_built_by_hand_is_checked_before_compiled_code_sees_it(meetings, message):
    with pytest.raises(InputError, match=f"task 't': .*{message}"):
        calbench_env.vector_env(1, scenarios=[replace(scenario([". .", ". ."], [0, 1]), meetings=meetings)])


def test_the_cache_is_keyed_by_the_source_of_the_whole_package():
    played()
    assert kernel.step_games.stats.cache_path
    assert [cell.cell_contents for cell in kernel.step_games.py_func.__closure__] == [numba_adapter.source_digest()]
    assert len(kernel.step_games.signatures) == 1  # Whatever the shape and the settings.


def test_numbas_private_option_still_turns_reference_counting_off():
    def allocate():
        return np.empty(3).size

    assert numba.njit(allocate)() == 3
    with pytest.raises(numba.TypingError, match="empty"):  # Allocation needs reference counts.
        numba.njit(**numba_adapter._OPTIONS)(allocate)()


def test_a_tuple_passed_by_reference_through_numbas_private_api_keeps_its_fields():
    @numba.njit(**numba_adapter._OPTIONS)
    def add(arrays):
        reference = numba_adapter.by_reference(arrays)
        reference.infos[0] = reference.observations[0] + reference.masks[1]

    arrays = kernel.Output(np.array([1.5]), np.array([0, 2]), np.zeros(1))
    add(arrays)
    assert arrays.infos.tolist() == [3.5]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(("seed", "reset", "kinds"), [(None, False, 2), (None, True, 1), (0, False, 1)])
def test_copies_play_different_games_until_it_is_seeded_or_reset(clone, seed, reset, kinds):
    env = calbench_env.vector_env(4, seed=seed, **SMALL)
    if reset:
        env.reset()
    assert len({run(one, one.reset()[0]).tobytes() for one in (clone(env), clone(env))}) == kinds


def test_np_random_seed_is_the_seed_of_the_games():
    env = calbench_env.vector_env(4, seed=3, **SMALL)
    assert env.np_random_seed == 3
    env.reset(seed=np.int64(7))
    env.reset()
    assert (env.np_random_seed, env.np_random.random()) == (7, np.random.default_rng(7).random())
    env.reset(seed=[4, 3, 2, 1])
    assert env.np_random_seed == (4, 3, 2, 1)
    unseeded = calbench_env.vector_env(4, **SMALL)
    assert np.array_equal(run(unseeded, unseeded.reset()[0]), played(seed=unseeded.np_random_seed))


def test_episode_statistics_of_individual_rewards_work_on_one_seats_column():
    env = calbench_env.vector_env(2, scenarios=[scenario([". ."] * 3, [0, 1])], reward_mode="individual")
    for seat, score in [(1, -1), (2, 0)]:
        wrapped = RecordEpisodeStatistics(TransformReward(env, lambda rewards, seat=seat: rewards[:, seat]))
        wrapped.reset()
        infos = [wrapped.step([0, 0])[-1] for _ in range(4)]
        assert infos[-1]["episode"]["r"].tolist() == [score] * 2


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.slow
def test_games_too_large_for_memory_are_refused_with_the_size_that_they_need():
    message = run_python("""
import resource, calbench_env
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
try:
    calbench_env.vector_env(1, num_agents=256, num_slots=2048)
except calbench_env.InputError as error:
    print(error)
""")
    assert int(re.search(r"do not fit in memory: they need ([\d,]+) MB", message)[1].replace(",", "")) > 4000


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cache_that_was_cut_short_is_compiled_again_and_repaired(tmp_path, monkeypatch, suffix, kept):
    def double(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    numba_adapter.entry_point(double)(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, int(path.stat().st_size * kept))
    for hits in (0, 1):
        function = numba_adapter.entry_point(double)
        assert (function(21), function.stats.cache_hits.total()) == (42, hits)
