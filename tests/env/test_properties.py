"""What holds in every game."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from calbench_env import Errand, Meeting, Phase, Reschedule, generate_scenarios
from calbench_env.metrics.score import Scorer, Weights
from calbench_env.rules.game import Game, play_to_end
from helpers import env_on, open_action
from strategies import Chaos, feasible_scenarios, few_examples, seeds


def chaotic_game(scenario, seed):
    game, chaos = Game(scenario), Chaos(seed)
    play_to_end(game, [chaos] * scenario.num_agents)
    return game


def before_and_after(game):
    endings = [record.calendars for record in game.rounds[1:]] + [tuple(game.calendars)]
    return zip(game.rounds, endings, strict=True)


def test_chaos_reaches_every_ending_and_moves_meetings():
    seen = set()
    for seed, scenario in enumerate(
        generate_scenarios(60, num_slots=8, density=0.4, meeting_size=(2, 3), prior_meetings=2)
    ):
        for record in chaotic_game(scenario, seed).rounds:
            moves = [(a, m) for a, batch in record.batches.items() for m in batch if isinstance(m, Reschedule)]
            moved = any(isinstance(record.calendars[agent][move.from_slot], Meeting) for agent, move in moves)
            seen.add(record.outcome.failure or ("moved a meeting" if moved else "plain"))
    assert seen == {"plain", "moved a meeting", "declined", "invalid", "mismatch", "half_moved"}


@few_examples
@given(feasible_scenarios(), seeds)
def test_no_item_is_ever_lost_or_cloned(scenario, seed):
    for record, after in before_and_after(chaotic_game(scenario, seed)):
        for agent, (old, new) in enumerate(zip(record.calendars, after, strict=True)):
            gained = [record.meeting] * (record.outcome.failure is None and agent in record.meeting.participants)
            assert Counter(filter(None, new)) == Counter([*filter(None, old), *gained])
            moved = [item for slot, item in enumerate(old) if item and new[slot] != item]
            assert record.costs.get(agent, 0) == sum(item.cost for item in moved)
            assert not any(isinstance(item, Errand) and item.blocked for item in moved)
            for slot, item in enumerate(new):
                assert not isinstance(item, Meeting) or all(after[other][slot] == item for other in item.participants)


@few_examples
@given(feasible_scenarios(), seeds)
def test_a_failed_round_changes_nothing(scenario, seed):
    game, chaos = Game(scenario), Chaos(seed)
    while not game.over:
        record, before = game.rounds[-1], (game.calendars.copy(), game.paid.copy())
        game.play(chaos.act(game.view(game.agent)))
        if record.outcome is None or record.outcome.failure:
            assert (game.calendars, game.paid) == before


@few_examples
@given(feasible_scenarios(), seeds)
def test_excess_cost_is_never_negative(scenario, seed):
    env, chaos = env_on(scenario), Chaos(seed)
    while not env.game.over:
        env.step(chaos.act(env.view()))
        metrics = env.metrics()
        assert metrics.excess_cost >= 0
        assert metrics.excess_cost == sum(agent.excess_cost for agent in metrics.agents)


@few_examples
@given(feasible_scenarios(), seeds, st.sampled_from(["team", "individual"]), st.sampled_from(["dense", "final"]))
def test_rewards_add_up_to_the_score_exactly(scenario, seed, mode, timing):
    env, chaos, rng = (
        env_on(scenario, reward_mode=mode, reward_timing=timing, max_sweeps=6),
        Chaos(seed),
        random.Random(seed),
    )
    from_last, from_rewards = Counter(), Counter()
    for agent in env.agent_iter():
        observation, reward, terminated, _, _ = env.last()
        from_last[agent] += reward
        if terminated:
            env.step(None)
        else:
            env.step(open_action(observation["action_mask"], rng) if rng.random() < 0.2 else chaos.act(env.view()))
        from_rewards.update(env.rewards)
    metrics = env.metrics()
    for name, seat in zip(env.possible_agents, metrics.agents, strict=True):
        assert from_last[name] == from_rewards[name] == (metrics.score if mode == "team" else seat.score)


@few_examples
@given(feasible_scenarios(), seeds, st.data())
def test_hidden_calendars_never_affect_an_observation(scenario, seed, data):
    # The variant has other costs, labels and blocked errands for everyone else, but takes the same turns.
    watcher = data.draw(st.integers(0, scenario.num_agents - 1))
    attempts = [attempt for record in chaotic_game(scenario, seed).rounds for attempt in record.attempts]
    rng = random.Random(seed)
    targets = {getattr(action, "to_slot", getattr(action, "slot", None)) for a in attempts for action in a.actions}

    def disguise(slot, item):
        if isinstance(item, Errand):
            return (
                None
                if item.blocked and slot not in targets
                else Errand(rng.randrange(99), rng.randrange(99), False, "x")
            )
        return item

    calendars = [
        calendar if agent == watcher else tuple(disguise(slot, item) for slot, item in enumerate(calendar))
        for agent, calendar in enumerate(scenario.calendars)
    ]
    envs = env_on(scenario), env_on(replace(scenario, task_id="variant", calendars=tuple(calendars)))
    name = f"agent_{watcher}"
    for attempt in [*attempts, None]:
        assert envs[0].view(name) == envs[1].view(name)
        assert envs[0].infos[name] == envs[1].infos[name]
        np.testing.assert_equal(envs[0].observe(name), envs[1].observe(name))
        for env in envs if attempt else ():
            env.step(attempt.actions if attempt.rejection is None else ["not an action"])
    assert envs[0].game.phase is Phase.OVER


amounts = st.tuples(*[st.integers(0, 10**9)] * 4)


@few_examples
@given(feasible_scenarios(), st.integers(0, 1000), amounts, amounts)
def test_nothing_extra_raises_the_score_and_a_failure_outweighs_it_all(scenario, failed, some, more):
    score = Scorer(scenario, Weights()).score
    most = [first + second for first, second in zip(some, more, strict=True)]
    assert score(failed + 1, 0, 0, 0, 0) < score(failed, *most) <= score(failed, *some) <= -failed
