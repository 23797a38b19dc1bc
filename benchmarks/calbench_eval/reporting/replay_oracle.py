"""The oracle's plan, as it is shown beside a team's."""

from functools import lru_cache
from typing import TypedDict

from calbench_env import Meeting, Scenario, solve
from calbench_env.oracle.problem import build_problem
from calbench_env.traces.files import Trace


class Plan(TypedDict):
    meetings: list[tuple[int, int, int]]
    """The id, slot and cost of each meeting."""
    shares: tuple[int, ...] | None
    """What each agent pays."""


def plan_of(trace: Trace, *, with_failed: bool = False) -> Plan | None:
    """Return the optimal plan for the meetings that the team scheduled, or for all, if it is known."""
    game, metrics = trace.game, trace.stored.metrics
    if metrics is None or metrics.oracle_status != "optimal":
        return None
    meetings = (each.meeting for each in game.rounds if with_failed or (each.outcome and not each.outcome.failure))
    return _solved(game.scenario, tuple(meetings), trace.settings.oracle_seconds)


@lru_cache(maxsize=1024)  # Most teams schedule the same meetings of a task.
def _solved(scenario: Scenario, meetings: tuple[Meeting, ...], seconds: float) -> Plan | None:
    if (solution := solve(scenario, meetings, seconds=seconds)).slots is None:
        return None
    problem = build_problem(scenario, meetings)
    chosen = zip(problem.choices, solution.slots, strict=True)
    costs = [(meeting, slot, sum(problem.charges(choice, slot))) for choice, (meeting, slot) in chosen]
    return Plan(meetings=costs, shares=solution.shares)
