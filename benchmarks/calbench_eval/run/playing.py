"""`play`: plays one game, outside a run."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import calbench_env
from calbench_agents import Policy, make_policy
from calbench_agents.loading.objects import is_instance, maker_of
from calbench_agents.loading.source_digests import is_built_in
from calbench_agents.loading.teams import GivenTeam, Team
from calbench_env import Scenario
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, InputError, brief
from calbench_env.single import remove_agents
from calbench_eval.run.seeding import keeping_global_generators, ready, seat_seed


def play(scenario: Scenario, team: GivenTeam, *, seed: int = 0, **settings: Any) -> CalBenchEnv:
    """Play one game, and return the finished environment for its `metrics()` and `transcript()`.

    `team` is a SPEC, a policy, a class or a function that makes a policy, or a list with one of those for each seat.
    A policy in a list plays itself, and one alone is copied for each seat. An exception in a policy comes through.
    """
    seats: Sequence[Any]
    if isinstance(team, str):
        seats = Team(team).seats(scenario)
    elif isinstance(team, Collection) and not is_instance(team):
        seats = [each if isinstance(each, str) or is_instance(each) else _made(each) for each in team]
    else:
        seats = [_made(team) for _ in range(scenario.num_agents)]
    if len(seats) != scenario.num_agents:
        raise FieldError("team", f"has {len(seats)} seats, but the scenario has {scenario.num_agents}")
    env = start(scenario, settings)
    finish(env, seats, seed)
    remove_agents(env)
    return env


def _made(given: object) -> object:
    try:
        policy = maker_of(given)()
    except InputError as error:
        raise FieldError("team", str(error)) from None
    if not is_instance(policy):
        raise FieldError("team", f"{brief(given)} makes no policy, since {brief(policy)} has no act(view) method")
    return policy


def start(scenario: Scenario, settings: dict[str, Any]) -> CalBenchEnv:
    env = calbench_env.env(scenarios=[scenario], **{"reward_timing": "final"} | settings)
    env.reset(options={"scenario": scenario})
    return env


def finish(env: CalBenchEnv, seats: Sequence[str | Policy], seed: int, repeat: int = 0) -> None:
    policies = [make_policy(given) if isinstance(given, str) else given for given in seats]
    are_users = [not is_built_in(type(policy)) for policy in policies]
    with keeping_global_generators() if any(are_users) else nullcontext():
        for seat, policy in enumerate(policies):
            own_seed = seat_seed(seed, env.game.scenario, seat, repeat)
            policies[seat] = ready(lambda policy=policy: policy, own_seed, is_users=are_users[seat])  # type: ignore[misc]
        env.play_out(policies)
