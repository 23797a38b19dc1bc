"""The vector and AEC environments give the same observations, masks, rewards and infos at every step."""

import random
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import calbench_env
from calbench_agents import make_policy
from calbench_agents.baselines import BASELINES
from calbench_env import InputError, Meeting, Phase, Reschedule
from calbench_env.encoding import spell
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario
from calbench_env.vector import engine, kernel
from helpers import open_action, scenario
from strategies import Chaos, feasible_scenarios, seeds

STYLES = ("random", "illegal", "scripted", "chaos", "sieve")


class Driver:
    """Chooses the integer actions of one game, from the same game in an AEC environment."""

    def __init__(self, aec, style, seed):
        self.aec, self.style, self.rng, self.queue = aec, style, random.Random(seed), []
        names = [self.rng.choice((*BASELINES, "sieve")) if style == "scripted" else "sieve" for _ in aec.agents]
        self.team = [Chaos(seed)] * len(names) if style == "chaos" else [make_policy(name) for name in names]

    def choose(self, mask):
        if self.style == "illegal" and self.rng.random() < 0.1:
            return self.rng.randrange(len(mask))
        if self.style in ("random", "illegal"):
            return open_action(mask, self.rng, stop=0.2)
        if not self.queue:
            view = self.aec.view()
            turn = self.team[view.agent].act(view)
            try:
                self.queue = spell(view, turn)
            except InputError:  # Chaos activates everyone with an empty message, and tries invalid batches.
                everyone = [self.aec.layout.peer_action(peer) for peer in range(view.num_agents - 1)]
                self.queue = [*everyone, 1, 0] if view.phase is Phase.TALK else [0]
        return self.queue.pop(0)


def assert_same(aec, observation, info):
    agent = aec.agent_selection
    expected = aec.observe(agent)
    for key in expected:
        assert observation[key].dtype == expected[key].dtype
        assert np.flatnonzero(observation[key] != expected[key]).tolist() == [], key
    assert info == {"seat": aec.possible_agents.index(agent)} | aec.infos[agent]


def info_of(infos, game):
    return {key: infos[key][game] for key in kernel.INFO_KEYS}


def lockstep(vector, styles, seed, games_each=2, first=None, **rules):
    """Plays games in every environment, each beside an AEC environment. Returns the finished AEC environments."""

    def driver_for(game, given=None):
        aec = calbench_env.env(scenarios=[given or vector.scenario(game)], **rules)
        aec.reset()
        return Driver(aec, styles[game], seed + len(finished) + 100 * game)

    finished, played = [], Counter()
    observations, infos = vector.reset(options={"scenario": first})
    drivers = [driver_for(game, first) for game in range(vector.num_envs)]
    openers = [driver.aec.agent_selection for driver in drivers]
    while min(played[game] for game in range(vector.num_envs)) < games_each:
        for game, driver in enumerate(drivers):
            assert_same(driver.aec, {key: rows[game] for key, rows in observations.items()}, info_of(infos, game))
        actions = [driver.choose(mask) for driver, mask in zip(drivers, observations["action_mask"], strict=True)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*masked out")
            observations, rewards, ended, truncated, infos = vector.step(actions)
            for driver, action in zip(drivers, actions, strict=True):
                driver.aec.step(action)
        assert not truncated.any()
        for game, aec in enumerate([driver.aec for driver in drivers]):
            # The seat that opens a game is the one whose rewards are never held back.
            individual = rules.get("reward_mode") == "individual"
            assert rewards[game].tolist() == ([*aec.rewards.values()] if individual else aec.rewards[openers[game]])
            assert ended[game] == aec.game.over
            if ended[game]:
                assert_same(aec, infos["final_obs"][game], info_of(infos["final_info"], game))
                finished.append(aec)
                played[game] += 1
                drivers[game] = driver_for(game)
                openers[game] = drivers[game].aec.agent_selection
    return finished


rule_settings = st.fixed_dictionaries(
    {
        "max_sweeps": st.sampled_from([1, 2, 4, 15]),
        "reward_mode": st.sampled_from(["team", "individual"]),
        "reward_timing": st.sampled_from(["dense", "dense", "final"]),
        "weights": st.sampled_from([{}, {"failure": 0.3, "excess": 2, "worst": 0.7, "vps": 0.11, "messages": 5}]),
    }
)


@st.composite
def families(draw, max_agents=6, max_slots=9):
    agents, slots = draw(st.integers(1, max_agents)), draw(st.integers(1, max_slots))
    most, densities = draw(st.integers(1, agents)), st.sampled_from([0.0, 0.3, 0.6, 0.8, 1.0])
    room = slots * (agents // most)
    meetings = draw(st.integers(1, min(room, 5)))
    family = {
        "num_agents": agents,
        "num_slots": slots,
        "num_meetings": meetings,
        "meeting_size": (draw(st.integers(1, most)), most),
        "prior_meetings": draw(st.integers(0, min(room - meetings, 3))),
        "meeting_cost": draw(st.sampled_from([0, 1, 50])),
        "costs": draw(st.sampled_from(["uniform", "varied", [0], [9, 10, 11, 0, 2], [4095, 4096, 10**9]])),
        draw(st.sampled_from(["density", "density_choices"])): draw(
            st.lists(densities, min_size=agents, max_size=agents)
        ),
    }
    for blocked in (draw(st.integers(0, 3)), 1, 0):
        try:
            GeneratorSettings(**family, blocked=blocked)
        except InputError:
            continue
        return family | {"blocked": blocked}
    return reject()


@settings(max_examples=50)
@given(families(), rule_settings, st.lists(st.sampled_from(STYLES), min_size=2, max_size=2), seeds)
def test_lockstep_on_generated_scenarios(family, rules, styles, seed):
    styles = ["scripted" if style == "chaos" and family["num_slots"] < 2 else style for style in styles]
    lockstep(calbench_env.vector_env(2, seed=seed, num_threads=1 + seed % 2, **family, **rules), styles, seed, **rules)


@settings(max_examples=40)
@given(feasible_scenarios(), rule_settings, seeds)
def test_lockstep_on_given_scenarios(given, rules, seed):
    vector = calbench_env.vector_env(3, seed=seed, scenarios=[given], **rules)
    lockstep(vector, ["chaos", "scripted", "illegal"], seed, games_each=1, first=given, **rules)


@pytest.mark.parametrize("mode", ["team", "individual"])
def test_lockstep_at_the_papers_size_reaches_every_part_of_the_rules(mode):
    family = {"costs": [1, 10, 100], "density_choices": [0.6, 0.8, 1.0], "blocked": 4, "prior_meetings": 2}
    vector = calbench_env.vector_env(6, seed=3, reward_mode=mode, **family)
    aecs = lockstep(vector, ["sieve", "sieve", "scripted", "chaos", "chaos", "illegal"], 3, reward_mode=mode)
    rounds = [record for aec in aecs for record in aec.game.rounds]
    assert {record.outcome.failure for record in rounds} == {None, "declined", "mismatch", "half_moved"}
    movers = [
        agent in record.meeting.participants
        for record in rounds
        if record.outcome.failure is None
        for agent, batch in record.batches.items()
        for action in batch
        if isinstance(action, Reschedule) and isinstance(record.calendars[agent][action.from_slot], Meeting)
    ]
    assert set(movers) == {True, False}  # Meetings were moved in decisions, and in the voluntary phase.


def test_lockstep_with_a_speaker_order_and_more_meetings_than_the_generator_makes():
    given = scenario(
        [". . 5 M90 .", ". 1 . M90 .", "# . . 3 ."],
        {"participants": [0, 1, 2], "speaker_order": [2, 0, 1]},
        {"participants": [1, 2], "speaker_order": [2, 1]},
    )
    vector = calbench_env.vector_env(3, seed=0, num_agents=3, num_slots=5, num_meetings=1)
    aecs = lockstep(vector, ["scripted", "chaos", "random"], 0, first=given)
    assert {len(aec.game.rounds) for aec in aecs} == {1, 2}


@pytest.mark.parametrize("mode", ["team", "individual"])
@pytest.mark.parametrize("timing", ["dense", "final"])
def test_a_search_that_runs_out_of_nodes_goes_to_the_general_oracle(monkeypatch, mode, timing):
    asked = []
    monkeypatch.setattr(engine, "MAX_NODES", 3)
    monkeypatch.setattr(engine, "solve", lambda *args, **kw: asked.append(args) or calbench_env.solve(*args, **kw))
    rules = {"reward_mode": mode, "reward_timing": timing}
    vector = calbench_env.vector_env(2, seed=1, costs="uniform", num_meetings=3, prior_meetings=1, **rules)
    lockstep(vector, ["scripted", "chaos"], 1, games_each=1, **rules)
    assert asked


def test_a_reset_in_the_middle_of_a_turn_leaves_nothing_behind():
    vector, rng = calbench_env.vector_env(4, seed=0, num_agents=3, num_slots=4, num_meetings=2), random.Random(0)
    for steps in (2, 3, 7, 20):
        observations, _ = vector.reset()
        for _ in range(steps):
            observations, *_ = vector.step([open_action(mask, rng, stop=0) for mask in observations["action_mask"]])
        lockstep(vector, ["random"] * 4, steps, games_each=1)


class SplitMix(random.Random):
    """A game's stream of numbers, in Python."""

    def __init__(self, state):
        self.state = int(state)

    def random(self):
        self.state = bits = (self.state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return ((bits ^ bits >> 31) >> 11) / 2**53


CROWDED = {"num_agents": 6, "num_slots": 3, "num_meetings": 7, "prior_meetings": 2, "meeting_size": 2}


@settings(max_examples=80)
@given(families(max_agents=9, max_slots=70) | st.just(CROWDED), seeds)
def test_the_generators_draw_the_same_scenarios_from_the_same_numbers(family, seed):
    vector = calbench_env.vector_env(2, seed=seed, **family)
    streams = [SplitMix(state) for state in np.random.SeedSequence(seed).generate_state(2, np.uint64)]
    for _ in range(3):
        vector.reset()
        for game, stream in enumerate(streams):
            drawn, expected = vector.scenario(game), draw_scenario(GeneratorSettings(**family), stream)
            assert (drawn.calendars, drawn.meetings) == (expected.calendars, expected.meetings)
