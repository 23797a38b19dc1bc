import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calbench_agents import make_policy
from calbench_agents.baselines import BASELINES
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    InputError,
    Move,
    Phase,
    Propose,
    Reschedule,
    Schedule,
    Score,
    Send,
    generate_scenarios,
    load_suite,
)
from calbench_env.encoding import (
    Encoder,
    GlobalAction,
    GlobalFeature,
    PairFeature,
    PeerFeature,
    SlotAction,
    SlotFeature,
    peers,
    spell,
)
from calbench_env.encoding.layout import level
from calbench_env.rules.game import Game, play_to_end
from helpers import env_on, open_action, scenario, to_decision
from strategies import Chaos, feasible_scenarios, seeds

CALENDARS = [". . . . .", ". 100 # M9 .", ". . . . .", ". . . M9 ."]


def nonzero(values, names):
    return {name.name: round(float(values[name]), 3) for name in names if values[name]}


def open_slots(env, kind):
    mask = env.observe(env.agent_selection)["action_mask"]
    return [slot for slot in range(env.layout.num_slots) if mask[env.layout.slot_action(kind, slot)]]


def step_slots(env, *actions):
    for kind, slot in actions:
        env.step(env.layout.slot_action(kind, slot))


def test_peers_are_the_participants_and_then_the_rest():
    assert peers(Game(scenario([". ."] * 5, [1, 2, 4])).view(2)) == (1, 4, 0, 3)


def test_each_feature_of_a_view():
    env = env_on(scenario(CALENDARS, [0, 1, 2]))
    env.step([Send([1], [Ask(), Propose(1), Cost(1, 899), Available(0, False), Score(4, 2, about=3), Confirm(4)])])
    general, by_peer, by_slot = env.layout.split(env.observe("agent_1")["observation"])
    assert nonzero(general, GlobalFeature) == {
        "TALK": 1,
        "MY_TURN": 1,
        "PARTICIPANT": 1,
        "FIRST_SWEEP": 1,
        "SWEEPS_LEFT": 1,
        "MEETING_SIZE": 0.75,
        "FREE_SHARE": 0.4,
        "MEAN_COST": 0.668,
    }
    assert [nonzero(row, PeerFeature) for row in by_peer] == [
        {"PARTICIPANT": 1, "LEADER": 1, "HEARD_FROM": 1, "IN_INBOX": 1, "ASKED_ME": 1},
        {"PARTICIPANT": 1},
        {},
    ]
    assert [nonzero(row, SlotFeature) for row in by_slot] == [
        {"FREE": 1, "CLEARABLE": 1, "ANSWERED": 0.5, "REFUSED": 1, "IN_INBOX": 1},
        {"POSITION": 0.2, "ERRAND": 1, "COST": 0.668, "CLEARABLE": 1, "ANSWERED": 0.5, "TOTAL_COST": 1, "IN_INBOX": 1},
        {"POSITION": 0.4, "BLOCKED": 1},
        {"POSITION": 0.6, "MEETING": 1, "COST": 0.1, "MEETING_SIZE": 0.5, "MEETING_OVERLAP": 0.5, "MEETING_LEADER": 1},
        {"POSITION": 0.8, "FREE": 1, "CLEARABLE": 1, "IN_INBOX": 1, "CONFIRMED": 1},
    ]
    pairs = by_slot[:, len(SlotFeature) :].reshape(5, 3, len(PairFeature))
    assert {(slot, peer): nonzero(pairs[slot, peer], PairFeature) for slot, peer in np.argwhere(pairs.any(-1))} == {
        (0, 0): {"ANSWER": -1},
        (1, 0): {"ANSWER": 1, "COST": round(level(899), 3), "PROPOSED_TO_ME": 1},
        (3, 2): {"ATTENDS": 1},
        (4, 2): {"ANSWER": 1, "COST": 0.333},
    }


def test_an_answer_that_gives_only_a_floor_differs_from_an_exact_one():
    env = env_on(scenario([". . . ."] * 2, [0, 1]))
    env.step([Send([1], [Available(0, True), Cost(1, 0), Score(2, 1), Cost(3, 10)])])
    by_slot = env.layout.split(env.observe("agent_1")["observation"])[2]
    assert by_slot[:, len(SlotFeature) + PairFeature.ANSWER].tolist() == [0.5, 1, 0.5, 1]


def test_each_of_several_moves_can_be_followed():
    env = env_on(scenario(["M8 M9 . . . ."] * 2, [1], [0]))
    env.step([Send([0], [Move(0, 2), Move(1, 4), Move(0, 3)])])
    for _ in range(3):
        env.step([])

    def marked(feature):
        return env.layout.split(env.observe("agent_0")["observation"])[2][:, feature].nonzero()[0].tolist()

    assert (marked(SlotFeature.MOVE_FROM), marked(SlotFeature.MOVE_TO)) == ([0, 1], [2, 3, 4])
    for source, target in ((0, 3), (1, 4)):
        step_slots(env, (SlotAction.PICK, source))
        assert marked(SlotFeature.HELD_TARGET) == [target]
        step_slots(env, (SlotAction.DROP, target))
        assert marked(SlotFeature.HELD_TARGET) == []


def test_integers_build_truthful_messages_and_the_observation_follows():
    env = env_on(scenario(CALENDARS, [1, 2]))
    env.step(GlobalAction.TO_PARTICIPANTS)
    env.step(env.layout.peer_action(1))
    assert (open_slots(env, SlotAction.YES), open_slots(env, SlotAction.NO)) == ([0, 1, 3, 4], [2, 3])
    step_slots(env, (SlotAction.COST, 1), (SlotAction.COST, 2), (SlotAction.SCORE, 0), (SlotAction.TO_ATTENDEES, 3))
    step_slots(env, (SlotAction.PROPOSE, 4), (SlotAction.PICK, 3))
    assert open_slots(env, SlotAction.DROP) == [0, 1, 2, 4]
    general, by_peer, by_slot = env.layout.split(env.observe("agent_1")["observation"])
    assert (general[GlobalFeature.HOLDING], general[GlobalFeature.MESSAGES_USED]) == (1, 1 / 16)
    assert by_peer[:, PeerFeature.ADDRESSED].tolist() == [0, 0, 1]
    assert by_slot[:, [SlotFeature.HELD, SlotFeature.IN_MESSAGE]].T.tolist() == [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    told = by_slot[:, len(SlotFeature) + PairFeature.TOLD :: len(PairFeature)]
    assert told.T.tolist() == [[1, 1, 1, 0, 0], [1, 1, 1, 0, 0], [0] * 5]
    step_slots(env, (SlotAction.DROP, 4))
    env.step(GlobalAction.END)
    assert [(message.to, message.statements) for message in env.view("agent_1").messages] == [
        ((0, 2), (Cost(1, 100), Cost(2, None), Score(0, 11))),
        ((3,), (Propose(4), Move(3, 4))),
    ]


def test_nothing_is_said_to_the_same_agent_twice_in_a_round():
    env = env_on(scenario(CALENDARS, [0, 1]))
    env.step([Send([1], [Cost(2, 0)])])
    env.step([])
    env.step(env.layout.peer_action(0))
    assert open_slots(env, SlotAction.COST) == [0, 1, 3, 4]
    env.step(env.layout.peer_action(1))
    assert open_slots(env, SlotAction.COST) == [0, 1, 2, 3, 4]


def test_the_mask_holds_a_turn_to_its_limit_of_messages():
    env = env_on(scenario([". " * 10] * 2, [0, 1]))
    for slot in range(8):
        env.step(GlobalAction.TO_PARTICIPANTS)
        step_slots(env, (SlotAction.COST, slot))
    assert not env.observe("agent_0")["action_mask"][GlobalAction.TO_PARTICIPANTS]
    env.step(GlobalAction.END)
    assert len(env.view().inbox) == 8


def test_schedule_sends_an_errand_to_the_lowest_free_slot_and_drops_chain():
    env = env_on(scenario(["1 2 # 3 . M9"], [0]))
    env.step(GlobalAction.END)
    assert (open_slots(env, SlotAction.SCHEDULE), open_slots(env, SlotAction.PICK)) == ([0, 1, 3, 4], [0, 1, 3, 5])
    step_slots(env, (SlotAction.PICK, 0), (SlotAction.DROP, 1))
    assert (open_slots(env, SlotAction.DROP), open_slots(env, SlotAction.SCHEDULE)) == ([0, 3, 4, 5], [])
    step_slots(env, (SlotAction.DROP, 4))
    by_slot = env.layout.split(env.observe("agent_0")["observation"])[2]
    assert by_slot[:, [SlotFeature.VACATED, SlotFeature.FILLED]].T.tolist() == [[1, 1, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0]]
    step_slots(env, (SlotAction.SCHEDULE, 3))
    assert env.game.rounds[0].batches[0] == (Reschedule(0, 1), Reschedule(1, 4), Reschedule(3, 0), Schedule(3))


@settings(max_examples=60)
@given(feasible_scenarios(), seeds)
def test_an_observation_depends_only_on_the_view_and_the_half_built_turn(case, seed):
    env, rng, half_built = env_on(case, max_sweeps=2), random.Random(seed), []
    while not env.game.over:
        fresh = Encoder(env.view())
        for action in half_built:
            fresh.step(action)
        observed = env.observe(env.agent_selection)
        np.testing.assert_equal(observed, {"observation": fresh.observation(), "action_mask": fresh.action_mask()})
        half_built.append(open_action(observed["action_mask"], rng))
        env.step(half_built[-1])
        if fresh.step(half_built[-1]) is not None:
            half_built = []


def assert_spelled_game_is_the_same(case, policies):
    typed, spelled = Game(case), env_on(case, strict=True, reward_timing="final")

    def play_both(turn):
        for action in spell(typed.view(typed.agent), turn):
            spelled.step(action)
        typed.play(turn)

    play_to_end(typed, policies, play_both)
    assert spelled.game.rounds == typed.rounds


@settings(max_examples=60)
@given(
    feasible_scenarios(max_agents=5),
    st.lists(st.sampled_from([*BASELINES, "sieve", "sieve", "silent", "idle"]), min_size=5, max_size=5),
)
def test_every_turn_of_every_scripted_policy_can_be_spelled(case, names):
    assert_spelled_game_is_the_same(case, [make_policy(name) for name in names])


@pytest.mark.parametrize("team", [*BASELINES, "sieve", "random"])
@pytest.mark.slow
def test_whole_teams_can_be_spelled_where_meetings_get_bumped(team):
    family = {"num_agents": 6, "num_slots": 8, "meeting_size": (1, 4), "prior_meetings": 3}
    for case in generate_scenarios(1 if team == "random" else 10, **family):
        policies = [make_policy(team) for _ in range(6)]
        for seat, policy in enumerate(policies):
            policy.reset(seat)
        assert_spelled_game_is_the_same(case, policies)


@pytest.mark.parametrize("suite", ["varied", "blocked"])
def test_sieves_presses_swaps_and_chains_can_be_spelled(suite):
    for case in load_suite(suite)[::3]:
        assert_spelled_game_is_the_same(case, [make_policy("sieve") for _ in range(5)])


@settings(max_examples=60)
@given(feasible_scenarios(), seeds)
def test_every_valid_batch_can_be_spelled(case, seed):
    game, chaos = Game(case), Chaos(seed)
    while not game.over:
        view, record = game.view(game.agent), game.rounds[-1]
        if game.play(turn := chaos.act(view)) is None and view.phase is not Phase.TALK:
            encoder = Encoder(view)
            made = [encoder.step(action) for action in spell(view, turn)][-1]
            assert set(made) == set(record.batches[view.agent])


@pytest.mark.parametrize(
    "send",
    [
        Send([1], [Cost(0, 5)]),
        Send([1], [Available(0, False)]),
        Send([1], [Ask()], "hi"),
        Send([1], [Cost(0, 0, 1)]),
        Send([0]),
    ],
)
def test_what_cannot_be_spelled_is_an_error(send):
    with pytest.raises(InputError, match="cannot spell"):
        spell(Game(scenario([". ."] * 2, [0, 1])).view(0), [send])


def test_the_state_shows_every_calendar_the_leaks_and_the_sealed_batches():
    env = env_on(scenario(["1000 .", ". #"], [0, 1]))
    env.step([Send([1], [Cost(0, 1000)])])
    to_decision(env.game).play([Reschedule(0, 1), Schedule(0)])
    assert env.state()[15:].reshape(2, 2, 9).round(3).tolist() == [
        [[0, 1, 0, 0, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0, 0, 0, 1]],
        [[1, 0, 0, 0, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0, 0, 0, 0]],
    ]
