"""The vector and AEC environments agree on whole turns, and with either kind of action on all that critics see."""

import pickle
import warnings
from collections import Counter

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_vector_lockstep import Driver, families, info_of, rule_settings

import calbench_env
from calbench_agents import make_policy
from calbench_env import InputError, Meeting, Phase, Reschedule, Schedule
from calbench_env.turns import TurnEncoder
from calbench_env.vector import engine
from calbench_env.vector.env import CalBenchVectorEnv
from helpers import scenario
from strategies import feasible_scenarios, seeds

SMALL = {"num_agents": 3, "num_slots": 6, "num_meetings": 2, "meeting_size": 2}
RESULTS = ("success_rate", "excess_cost", "vps", "score")
TURN_STYLES = ("uniform", "agreed", "agreed", "imap")


class TurnDriver:
    """Chooses the whole turns of one game. "agreed" talks at random, but has all seats commit to the same plan."""

    def __init__(self, aec, style, seed):
        self.aec, self.style, self.rng = aec, style, np.random.default_rng(seed)
        self.team, self.plans = [make_policy("imap") for _ in aec.agents], {}

    def choose(self):
        view, layout = self.aec.view(), self.aec.turn_layout
        if self.style == "imap":
            return TurnEncoder(layout.truthful).to_action(view, self.team[view.agent].act(view))
        action = self.rng.integers(layout.nvec)
        if self.style == "agreed":
            parts = layout.split_action(action)
            for part in (parts.ask, parts.say):
                part *= self.rng.random(part.shape) < 0.4 / (1 + 3 * view.sweep**2) / part[:1].size if part.size else 0
            if view.phase is not Phase.TALK:
                parts.commit[:] = self.plans.setdefault(view.round, self._plan(view))
        return action

    def _plan(self, view):
        meetings = [slot + 1 for slot, item in enumerate(view.calendar) if isinstance(item, Meeting)]
        source, (slot, target) = self.rng.choice([0, *meetings]), self.rng.integers(view.num_slots, size=2)
        return source if source and self.rng.random() < 0.4 else slot + 1, source, target


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        ours, theirs = ours["observation"], theirs["observation"]
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert np.argwhere(ours != theirs).tolist() == []


def assert_critics_see_the_same(vector, aecs):
    seen = zip(vector.state(), vector.participant_observations(), vector.choices(), vector.seat_observations())  # noqa: B905
    for aec, (state, participants, choices, seats) in zip(aecs, seen, strict=True):
        assert_equal(state, aec.state())
        expected = [aec.observe(name) for name in aec.possible_agents]
        expected = np.array([one["observation"] if isinstance(one, dict) else one for one in expected])
        assert_equal(seats, expected)
        record = aec.game.rounds[-1]
        order = list(record.meeting.speaker_order or record.meeting.participants)
        padding = vector.max_meeting_size - len(order)
        assert_equal(participants, np.pad(expected[order], ((0, padding), (0, 0))))
        slots = {seat: one.slot for seat, batch in record.batches.items() for one in batch if isinstance(one, Schedule)}
        assert choices.tolist() == [slots.get(seat, -1) for seat in order] + [-1] * padding


def lockstep(vector, styles, seed, games_each=2, first=None, updates=None):
    """Plays games beside AEC environments, and returns the finished ones. `updates` holds changes by step."""
    turns, finished, played, steps = vector.turn_layout is not None, [], Counter(), 0

    def driver_for(game, given=None):
        aec = calbench_env.env(scenarios=[given or vector.scenario(game)], **dict(vector.settings))
        aec.reset()
        driver = (TurnDriver if turns else Driver)(aec, styles[game], seed + len(finished) + 100 * game)
        driver.opener = aec.agent_selection  # The seat whose rewards are never held back.
        return driver

    observations, infos = vector.reset(options={"scenario": first})
    drivers = [driver_for(game, first) for game in range(vector.num_envs)]
    while min(played[game] for game in range(vector.num_envs)) < games_each:
        aecs, steps = [driver.aec for driver in drivers], steps + 1
        if steps in (updates or {}):
            vector.update_settings(**updates[steps])
        if seed % 4 or steps % 5 == 0:  # Play must not depend on whether a critic has looked.
            assert_critics_see_the_same(vector, aecs)
        for game, aec in enumerate(aecs):
            ours = observations[game] if turns else {"observation": observations["observation"][game]}
            assert_equal(ours, aec.observe(aec.agent_selection))
            assert info_of(infos, game) == {"seat": aec.game.agent} | aec.infos[aec.agent_selection]
        if turns:
            actions = [driver.choose() for driver in drivers]
        else:
            actions = [driver.choose(mask) for driver, mask in zip(drivers, observations["action_mask"], strict=True)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*masked out")
            observations, rewards, ended, _, infos = vector.step(actions)
            for aec, action in zip(aecs, actions, strict=True):
                aec.step(action)
        for game, aec in enumerate(aecs):
            expected = [*aec.rewards.values()] if rewards.ndim == 2 else aec.rewards[drivers[game].opener]
            assert (rewards[game].tolist(), ended[game]) == (expected, aec.game.over)
            if ended[game]:
                assert_equal(infos["final_obs"][game], aec.observe("agent_0"))
                metrics = aec.metrics()
                assert [infos["final_info"][key][game] for key in RESULTS] == [getattr(metrics, key) for key in RESULTS]
                assert metrics.invalid_turns == 0
                finished.append(aec)
                played[game] += 1
                drivers[game] = driver_for(game)
    return finished


@settings(max_examples=35)
@given(families(), rule_settings, st.booleans(), st.lists(st.sampled_from(TURN_STYLES), min_size=2, max_size=2), seeds)
def test_whole_turns_on_generated_scenarios(family, rules, truthful, styles, seed):
    given = family | rules | {"actions": "turns", "truthful": truthful}
    lockstep(calbench_env.vector_env(2, seed=seed, num_threads=1 + seed % 2, **given), styles, seed, games_each=1)


@settings(max_examples=35)
@given(feasible_scenarios(), rule_settings, st.booleans(), seeds)
def test_whole_turns_on_given_scenarios(given, rules, truthful, seed):
    vector = calbench_env.vector_env(2, seed=seed, scenarios=[given], actions="turns", truthful=truthful, **rules)
    lockstep(vector, ["agreed", "agreed"], seed, games_each=1, first=given)


@settings(max_examples=25)
@given(feasible_scenarios(), rule_settings, seeds)
def test_critics_with_integer_actions(given, rules, seed):
    vector = calbench_env.vector_env(3, seed=seed, scenarios=[given], **rules)
    lockstep(vector, ["chaos", "scripted", "illegal"], seed, games_each=1, first=given)


@pytest.mark.parametrize(("mode", "truthful"), [("team", True), ("individual", False)])
def test_whole_turns_at_the_papers_size_reach_every_part_of_the_rules(mode, truthful):
    family = {"costs": [1, 10, 100], "density_choices": [0.6, 0.8, 1.0], "blocked": 1, "prior_meetings": 3}
    rules = {"reward_mode": mode, "actions": "turns", "truthful": truthful, "max_sweeps": 3}
    vector = calbench_env.vector_env(6, seed=3, meeting_size=(2, 4), **family, **rules)
    aecs = lockstep(vector, ["uniform", "imap", *["agreed"] * 4], 4)
    rounds = [record for aec in aecs for record in aec.game.rounds]
    assert {record.outcome.failure for record in rounds} == {None, "declined", "mismatch", "half_moved"}
    moves = {
        (agent in record.meeting.participants, len(batch))
        for record in rounds
        if record.outcome.failure is None
        for agent, batch in record.batches.items()
        for action in batch
        if isinstance(action, Reschedule) and isinstance(record.calendars[agent][action.from_slot], Meeting)
    }
    assert moves >= {(False, 2), (True, 3), (True, 4)}  # Voluntary moves, and decisions that displace two errands.


@pytest.mark.parametrize("actions", ["turns", "integers"])
def test_speaker_orders_long_talk_and_larger_meetings_than_the_generator_makes(actions):
    given = scenario(
        [". . 5 M90 .", ". 1 . M90 .", "# . . 3 .", ". . . . 2"],
        {"participants": [0, 1, 2, 3], "speaker_order": [2, 0, 3, 1]},
        {"participants": [1, 2], "speaker_order": [2, 1]},
    )
    vector = calbench_env.vector_env(
        2, seed=0, num_agents=4, num_slots=5, num_meetings=1, actions=actions, max_sweeps=19
    )
    assert vector.max_meeting_size == 3
    lockstep(vector, ["uniform", "agreed"] if actions == "turns" else ["chaos", "sieve"], 1, games_each=1, first=given)
    assert vector.max_meeting_size == 4


def test_whole_turns_go_on_after_the_general_oracle(monkeypatch):
    monkeypatch.setattr(engine, "MAX_NODES", 1)
    aecs = lockstep(calbench_env.vector_env(2, seed=1, actions="turns", **SMALL), ["imap", "agreed"], 1)
    assert any(aec.metrics().scheduled for aec in aecs)


@pytest.mark.parametrize("actions", ["turns", "integers"])
def test_new_settings_apply_to_each_game_from_its_next_episode(actions):
    vector = calbench_env.vector_env(3, seed=0, actions=actions, max_sweeps=3, density_choices=[0.5], **SMALL)
    harder = {"num_meetings": 4, "meeting_size": (2, 3), "density": 0.3, "costs": [7, 8, 9, 10, 11, 12, 13, 14]}
    updates = {3: harder | {"max_sweeps": 2}, 4: {"weights": {"vps": 2.0}, "prior_meetings": 1}}
    styles = ["imap", "agreed", "uniform"] if actions == "turns" else ["scripted", "chaos", "sieve"]
    seen = {
        (len(game.meetings), len(game.prior_meetings), aec.settings.max_sweeps, aec.settings.weights.vps)
        for aec in lockstep(vector, styles, 1, updates=updates)
        for game in [aec.game.scenario]
    }
    assert seen == {(2, 0, 3, 0.3), (4, 1, 2, 2.0)}
    assert min(errand.cost for errand in vector.scenario(0).errands) >= 7


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"num_slots": 7}, "num_slots: cannot change from 6"),
        ({"reward_mode": "individual"}, "reward_mode: cannot change"),
        ({"max_sweep": 2}, "did you mean 'max_sweeps'"),
        ({"max_sweeps": 2, "num_meetings": 99}, "num_meetings: .* room for 6"),
        ({"max_sweeps": 0}, "max_sweeps: should be greater"),
    ],
)
def test_a_refused_update_changes_nothing(changes, problem):
    vector = calbench_env.vector_env(2, seed=0, **SMALL)
    before = pickle.dumps((vector.settings, vector._source.origin, vector.engine.setup.rules))
    with pytest.raises(InputError, match=problem):
        vector.update_settings(**changes)
    assert pickle.dumps((vector.settings, vector._source.origin, vector.engine.setup.rules)) == before


def test_given_scenarios_take_new_weights_but_no_generator_settings():
    vector = calbench_env.vector_env(1, scenarios=[scenario([". .", ". ."], [0, 1])], actions="turns")
    with pytest.raises(InputError, match="cannot go with scenarios="):
        vector.update_settings(blocked=1)
    vector.update_settings(weights={"failure": 3})
    vector.reset()
    assert sum(vector.step(np.zeros((1, 6), int))[1][0] for _ in range(4)) == -3


def test_bad_whole_turns_are_refused_before_any_game_moves():
    vector = calbench_env.vector_env(2, seed=0, actions="turns", **SMALL)
    for method in (vector.state, vector.seat_observations, vector.participant_observations, vector.choices):
        with pytest.raises(InputError, match="call reset"):
            method()
    observations, _ = vector.reset()
    state, actions = vector.state(), np.zeros((2, 17), np.int8)
    assert observations in vector.observation_space
    assert state[0] in vector.single_state_space
    with pytest.raises(InputError, match=r"integers of shape \(2, 17\)"):
        vector.step(actions[0])
    for value in (-1, 6):
        actions[1, -1] = value
        with pytest.raises(InputError, match=f"game 1: entry 16 of the action is {value}, outside 0 to 5"):
            vector.step(actions)
    assert np.array_equal(vector.state(), state)


def test_a_pickle_in_the_middle_of_whole_turns_goes_on_alike():
    vector = calbench_env.vector_env(3, seed=0, actions="turns", truthful=False, max_sweeps=2, **SMALL)
    vector.reset()
    vector.action_space.seed(0)
    vector.step(vector.action_space.sample())
    vector.update_settings(max_sweeps=1)
    twin = pickle.loads(pickle.dumps(vector))
    for _ in range(40):
        actions = vector.action_space.sample()
        assert all(map(np.array_equal, vector.step(actions)[:3], twin.step(actions)[:3]))


def test_make_vec_gives_the_compiled_games_under_their_own_id():
    for mode in (None, "vector_entry_point"):
        made = gymnasium.make_vec("calbench_env:CalBenchSelfPlay-v0", 4, mode, actions="turns", **SMALL)
        assert isinstance(made, CalBenchVectorEnv)
        assert made.reset(seed=0)[0].shape == (4, made.turn_layout.num_features)
    assert isinstance(gymnasium.make_vec("calbench_env:CalBench-v0", 2, **SMALL), gymnasium.vector.SyncVectorEnv)
