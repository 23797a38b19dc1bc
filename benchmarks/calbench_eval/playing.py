"""The one loop that plays every kind of policy."""

from collections.abc import Sequence
from typing import Any

import calbench_env
from calbench_agents import Policy, make_policy
from calbench_agents.teams import play_out
from calbench_env import Scenario
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError
from calbench_eval.teams import Team, seat_seed


def play(scenario: Scenario, team: str | Sequence[str | Policy], *, seed: int = 0, **settings: Any) -> CalBenchEnv:
    """Play one game, and return the finished environment for its `metrics()` and `transcript()`.

    `team` is a SPEC, or a policy or SPEC for each seat. An exception in a policy comes through as it is.
    """
    seats = Team(team).seats(scenario) if isinstance(team, str) else team
    if len(seats) != scenario.num_agents:
        raise FieldError("team", f"has {len(seats)} seats, but the scenario has {scenario.num_agents}")
    env = start(scenario, settings)
    finish(env, seats, seed)
    return env


def start(scenario: Scenario, settings: dict[str, Any]) -> CalBenchEnv:
    env = calbench_env.env(scenarios=[scenario], **{"reward_timing": "final"} | settings)
    env.reset(options={"scenario": scenario})
    return env


def finish(env: CalBenchEnv, seats: Sequence[str | Policy], seed: int, repeat: int = 0) -> None:
    policies = [make_policy(given) if isinstance(given, str) else given for given in seats]
    for seat, policy in enumerate(policies):
        if hasattr(policy, "reset"):  # Anything with `act` will do.
            policy.reset(seat_seed(seed, env.game.scenario, seat, repeat))
    play_out(env, policies)
