"""The vector environment as an interface. Its rules are in test_vector_lockstep.py."""

import copy
import logging
import multiprocessing
import os
import pickle
import sys
from dataclasses import replace

import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import (
    DictInfoToList,
    FlattenObservation,
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    TransformReward,
)

import calbench_env
from calbench_env import InfeasibleError, InputError, Meeting
from calbench_env.vector import engine, kernel, numba_adapter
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
        ([0, -1], "game 1: entry 0 of the action is -1, outside"),
        ([45, 0], "game 0: entry 0 of the action is 45, outside 0 to 44"),
        (np.array([0, 2**64 - 1], np.uint64), "outside 0 to 44"),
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


def test_one_compilation_for_each_kind_of_action_serves_every_shape_and_setting():
    for actions in KINDS:
        calbench_env.vector_env(1, actions=actions, **SMALL).reset()
        calbench_env.vector_env(2, actions=actions, scenarios=[scenario([". ."], [0])], copy=False).reset()
    assert sum(signature[5] is numba.none for signature in kernel.step_games.signatures) == 2  # Those with no team.


def test_the_cache_is_keyed_by_the_source_of_the_whole_package(tmp_path, monkeypatch):
    def double(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for source, hits in (("one", 0), ("one", 1), ("another", 0)):
        monkeypatch.setattr(numba_adapter, "source_digest", lambda module, source=source: source)
        function = numba_adapter.entry_point(double)
        assert (function(21), function.stats.cache_hits.total()) == (42, hits)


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


def test_compiling_is_announced_and_loading_from_the_cache_is_not(tmp_path, monkeypatch, caplog):
    def double(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for _ in range(2):
        numba_adapter.entry_point(double)(1)
        (record,) = caplog.records
    assert record.getMessage().startswith("Compiling the vector environment's double.")
    assert record.levelno >= logging.lastResort.level  # So it is printed without any set-up.


def test_with_numba_turned_off_the_error_names_the_variable(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)  # What NUMBA_DISABLE_JIT=1 sets.
    with pytest.raises(InputError, match="unset NUMBA_DISABLE_JIT"):
        calbench_env.vector_env(1)


def test_a_list_of_scenarios_may_leave_some_games_to_the_generator():
    env, drawn = (calbench_env.vector_env(2, seed=0, **SMALL) for _ in range(2))
    env.reset(options={"scenario": [scenario([". . . 7"] * 3, [0, 1]), None]})
    drawn.reset()
    assert [errand.cost for errand in env.scenario(0).errands] == [7] * 3
    assert env.scenario(1) == drawn.scenario(1)


RESULTS = ("success_rate", "excess_cost", "vps", "score")
KINDS = ["integers", "turns"]


def choose_for(env, game, step):
    """An action that depends only on the game's position and the number of its steps. Some meetings are scheduled."""
    if layout := env.turn_layout:
        action = np.random.default_rng([game, step]).integers(layout.nvec)
        layout.split_action(action).commit[:] = (game + 1, 0, 0)
        return action
    mask = env.action_masks()[game]
    schedules = np.flatnonzero(mask[env.layout.slot_actions_start + 9 :: 10])
    return env.layout.slot_actions_start + 10 * schedules[0] + 9 if len(schedules) else choose(mask[None], step)[0]


def transitions(mode, count=150, **settings):
    """Each game's first transitions, without the steps that only restart it."""
    env = calbench_env.vector_env(3, seed=0, autoreset_mode=mode, strict=True, max_sweeps=2, **SMALL, **settings)
    assert env.metadata["autoreset_mode"] is AutoresetMode(mode)
    observation, _ = env.reset()
    seen, waiting = [[], [], []], np.zeros(3, bool)
    while min(map(len, seen)) < count:
        actions = np.array([choose_for(env, game, len(seen[game])) for game in range(3)])
        actions[waiting] = -1
        before = list(iterate(env.observation_space, observation))
        observation, rewards, ended, truncated, infos = env.step(actions)
        assert not any(part.any() for part in (truncated, rewards[waiting], ended[waiting]))
        assert ("final_obs" in infos) == (ended.any() and mode == "SameStep")
        for game, after in enumerate(iterate(env.observation_space, observation)):
            info = infos
            if ended[game] and mode == "SameStep":
                after, info = infos["final_obs"][game], infos["final_info"]
            keys = [*kernel.INFO_KEYS, *(RESULTS if ended[game] else ())]
            assert all(info[f"_{key}"][game] for key in keys)
            if not waiting[game]:
                seen[game].append((before[game], rewards[game], after, {key: info[key][game] for key in keys}))
        if mode == "NextStep":
            waiting = ended
        elif mode == "Disabled" and ended.any():
            observation, infos = env.reset(options={"reset_mask": ended})
            assert infos["_seat"].tolist() == ended.tolist()
    return [own[:count] for own in seen]


@pytest.mark.parametrize("actions", KINDS)
@pytest.mark.parametrize(("settings", "nodes"), [({}, 1000), ({"reward_mode": "individual", "num_threads": 2}, 0)])
def test_every_autoreset_mode_plays_the_same_games(actions, settings, nodes, monkeypatch):
    monkeypatch.setattr(engine, "MAX_NODES", nodes)  # With 0, Python's oracle interrupts the steps.
    expected = transitions("SameStep", actions=actions, **settings)
    assert all(sum(info.get("success_rate", 0) > 0 for *_, info in own) >= 2 for own in expected)
    for mode in ("NextStep", "Disabled"):
        assert data_equivalence(transitions(mode, actions=actions, **settings), expected, exact=True)


@pytest.mark.parametrize("actions", KINDS)
def test_without_autoreset_a_game_stays_over_until_it_is_reset(actions):
    given = [scenario([". 5 .", "3 . ."], *[[0, 1]] * meetings) for meetings in (1, 2)]
    env = calbench_env.vector_env(2, scenarios=given, actions=actions, autoreset_mode=AutoresetMode.DISABLED)
    aec = calbench_env.env(scenarios=given[:1], actions=actions)
    env.reset(options={"scenario": given})
    aec.reset()
    passes = np.zeros(env.action_space.shape, int)
    for _ in range(4):
        ended = env.step(passes)[2]
        aec.step([])
    assert ended.tolist() == [True, False]
    last = [aec.observe(name) if aec.turn_layout else aec.observe(name)["observation"] for name in aec.agents]
    assert np.array_equal(env.seat_observations()[0], last)
    assert (env.state().any(axis=1).tolist(), env.choices()[0].tolist()) == ([False, True], [-1, -1])
    with pytest.raises(InputError, match="game 0 is over and autoreset is disabled"):
        env.step(passes)
    assert env.reset(options={"reset_mask": ended, "scenario": given[1]})[1]["round"].tolist() == [0, 1]
    assert [env.step(passes)[2].tolist() for _ in range(4)][-1] == [False, True]


def test_a_partial_reset_in_the_middle_of_a_turn_touches_only_its_games():
    env, untouched = (calbench_env.vector_env(4, seed=0, **SMALL) for _ in range(2))
    with pytest.raises(InputError, match="reset_mask: leaves out games that have not started"):
        env.reset(options={"reset_mask": [True, False, True, False]})
    for one in (env, untouched):
        one.reset()
        one.step([2] * 4)  # Addresses the other participant,
        observation = one.step([1] * 4)[0]  # and asks.
    for bad in ([True], [1, 0, 1, 0]):
        with pytest.raises(InputError, match="reset_mask: should be 4 Booleans"):
            env.reset(options={"reset_mask": bad})
    games = run(env, env.reset(seed=9, options={"reset_mask": np.array([True, False, True, False])})[0])
    assert np.array_equal(games[::2], played(seed=9)[::2])
    assert np.array_equal(games[1::2], run(untouched, observation)[1::2])


@pytest.mark.parametrize("actions", KINDS)
def test_it_runs_under_gymnasiums_vector_wrappers(actions):
    settings = {"seed": 0, "actions": actions, "autoreset_mode": AutoresetMode.NEXT_STEP, "max_sweeps": 2, **SMALL}
    env, bare = (gymnasium.make_vec("calbench_env:CalBenchSelfPlay-v0", num_envs=3, **settings) for _ in range(2))
    flat = FlattenObservation(RecordEpisodeStatistics(env))
    normalised = NormalizeObservation(flat)
    wrapped, scores = DictInfoToList(NormalizeReward(normalised, gamma=1)), []
    wrapped.reset()
    bare.reset()
    for step in range(80):
        chosen = np.array([choose_for(env, game, step) for game in range(3)])
        observation, _, ended, _, infos = wrapped.step(chosen)
        raw, moments = flat.observations(bare.step(chosen)[0]), normalised.obs_rms
        assert np.allclose(observation, (raw - moments.mean) / np.sqrt(moments.var + 1e-8), atol=1e-4)
        scores += [(infos[game]["episode"]["r"], infos[game]["score"]) for game in np.flatnonzero(ended)]
    assert len(scores) > 3
    assert all(total == score for total, score in scores)
