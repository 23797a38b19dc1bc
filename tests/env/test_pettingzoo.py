"""PettingZoo's own checks, then one test for each way in which environments like this one let learners down.

Warnings are errors throughout the suite.
"""

import copy
import pickle
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo import test as checks
from pettingzoo.utils.conversions import aec_to_parallel, turn_based_aec_to_parallel

import calbench_env
from calbench_agents import make_policy
from calbench_env import Cost, InfeasibleError, InputError, Propose, Send
from calbench_env.encoding import GlobalAction, SlotAction
from helpers import env_on, open_action, random_steps, scenario, suite

SHAPES = [
    {},
    {"num_agents": 2, "num_slots": 3, "num_meetings": 2, "max_sweeps": 2},
    {"num_agents": 6, "num_slots": 21, "meeting_size": 5, "blocked": 2, "prior_meetings": 2, "max_sweeps": 1},
    {"num_agents": 1, "num_slots": 1, "num_meetings": 1, "reward_mode": "individual"},
]
shapes = pytest.mark.parametrize("shape", SHAPES)
ignoring_masks = pytest.mark.filterwarnings("ignore:action .* is masked out")


def started(seed=0, **settings):
    env = calbench_env.env(**settings)
    env.reset(seed=seed)
    return env


def snapshot(env):
    return env.agent_selection, env.last(), [env.observe(name) for name in env.agents], env.rewards, env.state()


@shapes
def test_api(shape):
    checks.api_test(calbench_env.env(**shape), num_cycles=300)


@shapes
def test_seed(shape):
    checks.seed_test(partial(calbench_env.env, **shape))


@shapes
def test_render(shape, capsys):
    checks.render_test(partial(calbench_env.env, **shape))
    assert "Round 0" in capsys.readouterr().out


@shapes
@ignoring_masks
def test_state(shape):
    checks.state_test(calbench_env.env(**shape), calbench_env.parallel_env(**shape), num_cycles=100)


@shapes
def test_parallel_api(shape):
    checks.parallel_api_test(calbench_env.parallel_env(**shape), num_cycles=300)


@ignoring_masks
def test_parallel_seed():
    checks.parallel_seed_test(calbench_env.parallel_env)


def test_the_spaces_are_one_flat_discrete_and_a_dict_with_an_int8_mask():
    env = started()
    assert env.action_space("agent_0") == spaces.Discrete(167)
    assert dict(env.observation_space("agent_0")) == {
        "observation": spaces.Box(-1, 4, (787,), np.float32),
        "action_mask": spaces.Box(0, 1, (167,), np.int8),
    }


def test_a_masked_out_action_ends_the_turn_as_an_empty_one_is_counted_and_warns_once():
    env = env_on(scenario([". ."] * 2, [0, 1]))
    env.step(GlobalAction.TO_PARTICIPANTS)
    env.step(GlobalAction.ASK)
    masked = env.layout.slot_action(SlotAction.SCHEDULE, 0)
    with pytest.warns(UserWarning, match="masked out"):
        env.step(masked)
    assert (env.agent_selection, env.view().messages) == ("agent_1", ())
    env.step(masked)
    assert [info["illegal_actions"] for info in env.infos.values()] == [1, 1]


def test_strict_raises_and_changes_nothing():
    env = started(strict=True)
    before = snapshot(env)
    with pytest.raises(InputError, match="masked out"):
        env.step(GlobalAction.ASK)
    np.testing.assert_equal(snapshot(env), before)


@ignoring_masks
def test_always_illegal_play_ends_in_bounded_steps_and_does_not_pay():
    env, steps = started(), 0
    while not env.game.over:
        env.step(int(env.observe(env.agent_selection)["action_mask"].argmin()))
        steps += 1
    assert (steps, env.metrics().score) == (5 * 3 * 2, -5)


def test_play_that_never_chooses_to_stop_still_ends():
    env = started(num_agents=3, num_slots=4, num_meetings=3, meeting_size=2)
    for _ in env.agent_iter(50_000):
        observation, _, terminated, _, _ = env.last()
        env.step(None if terminated else observation["action_mask"].nonzero()[0][-1])
    assert not env.agents


@shapes
def test_a_mask_is_never_empty_and_never_leads_to_an_invalid_turn(shape):
    for seed in range(5):
        env = started(seed, strict=True, **shape)
        for _ in random_steps(env, seed, stop=0.1 * (seed % 5) + 0.1):
            assert all(env.observe(name)["action_mask"].any() for name in env.agents)
        assert env.metrics().invalid_turns == 0


def test_changing_anothers_calendar_changes_nothing_that_a_seat_gets():
    envs = [env_on(scenario(["5 . 1", other, ". . ."], [0, 1])) for other in (". . .", "# 900 .")]
    for turn in ([Send([1], [Propose(1)])], [Send([0], [Cost(2, 0)])], [], [], []):
        np.testing.assert_equal(*[(env.observe("agent_0"), env.infos["agent_0"]) for env in envs])
        assert envs[0].view("agent_0") == envs[1].view("agent_0")
        for env in envs:
            env.step(turn)
    assert not np.array_equal(envs[0].state(), envs[1].state())


def test_observing_any_seat_at_any_time_is_valid_and_changes_nothing():
    watched, alone = started(max_sweeps=3), started(max_sweeps=3)
    for agent, _ in zip(random_steps(watched, 1), random_steps(alone, 1), strict=True):
        for name in watched.possible_agents:
            assert watched.observation_space(name).contains(watched.observe(name))
        assert watched.state_space.contains(watched.state())
        watched.metrics()
        np.testing.assert_equal((agent, watched.last()), (alone.agent_selection, alone.last()))


def test_returned_arrays_and_infos_are_never_reused():
    env, kept = started(max_sweeps=2), []
    for _ in random_steps(env, 2):
        returned = (env.last(), env.rewards, env.state(), env.last()[0])
        kept.append((returned, copy.deepcopy(returned)))
        for array in env.last()[0].values():
            array[:] = 0
    for returned, copied in kept:
        np.testing.assert_equal(returned[0], copied[0])
        np.testing.assert_equal(returned[2:], copied[2:])
    assert len({id(returned[0][4]) for returned, _ in kept}) == len(kept)
    assert all(returned[1] == copied[1] for returned, copied in kept)


def test_infos_are_numeric_with_the_same_keys_from_reset_on():
    env = started(max_sweeps=2)
    for _ in random_steps(env, 3):
        for info in [env.last()[4], *env.infos.values()]:
            assert {key: type(value) for key, value in info.items()} == {
                "round": int,
                "cost": int,
                "illegal_actions": int,
            }
    assert "Round 4" in env.transcript()


def test_consecutive_steps_of_one_seat_never_pay_twice():
    env = env_on(scenario([". ."] * 2, [0, 1]))
    for action in ([Send([1], [Propose(0)])], [Send([0], [Propose(1)])]):
        env.step(action)
    assert env.last()[1] == env.metrics().score < 0
    for action in (GlobalAction.TO_PARTICIPANTS, GlobalAction.ASK):
        env.step(action)
        assert (env.agent_selection, env.last()[1], set(env.rewards.values())) == ("agent_0", 0, {0})


def test_a_reward_is_held_until_its_seat_has_acted():
    env, imap = env_on(scenario([". ."] * 4, [0, 1], [1, 2])), make_policy("imap")
    acted, totals = set(), dict.fromkeys(env.agents, 0.0)
    while not env.game.over:
        assert all(totals[name] == 0 for name in env.agents if name not in acted)
        acted.add(env.agent_selection)
        env.step(imap.act(env.view()))
        totals = {name: total + env.rewards[name] for name, total in totals.items()}
    assert "agent_3" not in acted
    assert set(totals.values()) == {env.metrics().score}


def test_the_end_is_a_termination_for_all_and_never_a_truncation():
    env = started()
    while not env.game.over:
        assert not any(env.terminations.values())
        env.step([])
    assert (list(env.terminations.values()), list(env.truncations.values())) == ([True] * 5, [False] * 5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("steps", [1, 25, 90])
def test_a_copy_made_in_mid_turn_continues_identically(clone, steps):
    env, rng = started(max_sweeps=3), random.Random(0)
    for _ in range(steps):
        env.step(open_action(env.last()[0]["action_mask"], rng))
    copied = clone(env)
    for _ in zip(random_steps(env, 4), random_steps(copied, 4), strict=True):
        np.testing.assert_equal(snapshot(copied), snapshot(env))
    env.reset(), copied.reset()
    assert copied.game.scenario == env.game.scenario


def test_a_seeded_reset_matches_a_fresh_environment_whatever_came_before():
    used = started(5, max_sweeps=2)
    for _ in zip(range(70), random_steps(used, 0), strict=False):
        pass
    used.reset(seed=7)
    fresh = started(7, max_sweeps=2)
    for _ in zip(random_steps(used, 1), random_steps(fresh, 1), strict=True):
        np.testing.assert_equal(snapshot(used), snapshot(fresh))


def test_sub_environments_draw_different_scenarios_reproducibly():
    def stream(seed):
        env = started(seed)
        return [(env.game.scenario, env.reset())[0].calendars for _ in range(3)]

    assert len({drawn for seed in (-1, 0, 1, 2) for drawn in stream(seed)}) == 12
    assert stream(np.int64(1)) == stream(1)
    assert stream(None) != stream(None)


def test_unknown_options_are_accepted():
    env, given = calbench_env.env(), suite("varied")[0]
    env.reset(options={"scenario": given, "anything": 1})
    assert env.game.scenario is given


def test_the_parallel_environment_names_the_active_agent_from_reset_on_and_matches_the_aec():
    parallel, env, rng = calbench_env.parallel_env(max_sweeps=2), started(max_sweeps=2), random.Random(0)
    observations, infos = parallel.reset(seed=0)
    while parallel.agents:
        (active,) = {f"agent_{info['active_agent']}" for info in infos.values()}
        assert active == env.agent_selection
        np.testing.assert_equal(observations[active], env.observe(active))
        action = open_action(observations[active]["action_mask"], rng)
        observations, rewards, terminations, _, infos = parallel.step({active: action})
        env.step(action)
        assert (rewards, terminations) == (env.rewards, env.terminations)
    assert infos["agent_0"]["active_agent"] == -1


def test_the_parallel_environment_takes_a_scenario_and_typed_turns():
    env, given, imap = calbench_env.parallel_env(), suite("varied")[0], make_policy("imap")
    env.reset(options={"scenario": given})
    while env.agents:
        env.step({f"agent_{env.view().agent}": imap.act(env.view())})
    assert (env.metrics().vps, env.transcript().splitlines()[0]) == (85, "Task varied-000")


@pytest.mark.parametrize("agent", [0, 1, "", "agent_9"])
def test_an_unknown_agent_is_an_error_and_never_another_seat(agent):
    env = started()
    for call in (env.view, env.observe):
        with pytest.raises(InputError, match="there is no agent"):
            call(agent)


def test_pettingzoos_own_conversions_treat_it_as_turn_based():
    with pytest.raises(AssertionError, match="parallel"):
        aec_to_parallel(calbench_env.env())
    checks.parallel_api_test(turn_based_aec_to_parallel(calbench_env.env(**SHAPES[1])))


@pytest.mark.parametrize(("kind", "base"), [("aec", pettingzoo.AECEnv), ("parallel", pettingzoo.ParallelEnv)])
def test_registration(kind, base):
    env = pettingzoo.make(kind, "CalBench-v0", num_agents=4)
    assert isinstance(env, base)
    assert env.possible_agents == ["agent_0", "agent_1", "agent_2", "agent_3"]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"num_agent": 3}, "num_agent: unknown setting; did you mean 'num_agents'?"),
        ({"max_sweeps": 0}, "max_sweeps: should be greater than or equal to 1, got 0"),
        ({"reward_mode": "mine"}, "reward_mode: should be 'team' or 'individual', got 'mine'"),
        ({"weights": {"vsp": 1}}, "weights.vsp: unknown setting; did you mean 'vps'?"),
        ({"weights": {"vps": -1}}, "weights.vps: should be greater than or equal to 0, got -1"),
        ({"scenarios": []}, "scenarios: should be a list of scenarios, got []"),
        ({"scenarios": [], "density": 1}, "density: is for the generator, so it cannot go with scenarios="),
    ],
)
def test_a_bad_setting_is_named(settings, error):
    with pytest.raises(InputError) as raised:
        calbench_env.env(**settings)
    assert str(raised.value) == error


@pytest.mark.parametrize("action", [None, True, 1.0, "0", -1, 167, np.array([1, 2]), Send([1])])
def test_what_is_no_action_at_all_raises(action):
    with pytest.raises(InputError, match="action"):
        started().step(action)


def test_misuse_is_explained():
    env = calbench_env.env(num_agents=2, num_slots=2, num_meetings=1)
    for call in (env.last, env.state, env.metrics, env.view, partial(env.step, 0), partial(env.observe, "agent_0")):
        with pytest.raises(InputError, match="reset"):
            call()
    with pytest.raises(InputError, match="needs num_agents=1, num_slots=3"):
        env.reset(options={"scenario": scenario([". . ."], [0])})
    with pytest.raises(InfeasibleError):
        env.reset(options={"scenario": scenario(["# .", ". #"], [0, 1])})


def test_a_small_game_imports_nothing_heavy():
    code = (
        "import sys, calbench_env, calbench_eval; calbench_eval.play(calbench_env.load_suite()[0], 'imap').metrics();"
        "heavy = 'jinja2 matplotlib openai ortools pandas PIL scipy sklearn torch calbench_env.words.tokens';"
        "print(sorted({*heavy.split()} & {*sys.modules}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_seats_share_the_bounds_of_their_spaces_but_not_their_random_numbers():
    first, second, *_ = calbench_env.env().observation_spaces.values()
    for name in ("observation", "action_mask"):
        assert first[name].low is second[name].low
        assert not first[name].high.flags.writeable
    first.seed(0), second.seed(0)
    assert np.array_equal(first.sample()["observation"], second.sample()["observation"])
