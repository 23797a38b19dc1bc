"""The one loop that plays every kind of policy."""

from collections.abc import Iterable, Sequence
from typing import Any

import calbench_env
from calbench_agents import Policy, make_policy
from calbench_agents.teams import play_out
from calbench_env import InfeasibleError, Scenario, solve
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, brief
from calbench_env.settings import GameSettings
from calbench_eval.teams import Team, seat_seed, try_policies_on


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


def task_list(scenarios: Iterable[Scenario]) -> list[Scenario]:
    """Refuses what is easily given in place of scenarios, such as a suite's name or a path."""
    tasks = list(scenarios) if isinstance(scenarios, Iterable) and not isinstance(scenarios, str) else None
    if tasks is None or not all(isinstance(task, Scenario) for task in tasks):
        raise FieldError("tasks", f"should be scenarios, as from load_suite or load_scenarios, got {brief(scenarios)}")
    return tasks


def check_playable(teams: Sequence[Team], scenarios: Sequence[Scenario], settings: GameSettings) -> dict[str, Policy]:
    """Refuse a team that cannot play, or an infeasible task, before any game. Returns the policies that it tried."""
    policies = try_policies_on(teams, scenarios)
    for scenario in scenarios:
        try:
            solve(scenario, seconds=settings.oracle_seconds)
        except InfeasibleError as error:
            raise InfeasibleError(f"task {scenario.task_id!r}: {error}") from None
    return policies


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
