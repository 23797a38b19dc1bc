"""The oracle's plan, as the replay shows it beside the team's."""

from typing import Any

from calbench_env import Scenario, solve
from calbench_env.oracle.problem import build_problem
from calbench_env.rules.calendar import Meeting
from calbench_env.traces.files import Trace

Plan = dict[str, Any]
"""`meetings` has the id, slot and cost of each meeting, and `shares` what each agent pays."""
Plans = dict[tuple[str, tuple[Meeting, ...]], Plan | None]
"""Plans by task and scheduled meetings, cached so that teams share them."""


def plan_of(trace: Trace, task: str, plans: Plans) -> Plan | None:
    """Return the oracle's optimal plan for the meetings that the team scheduled, if it is known."""
    game, metrics = trace.game, trace.stored.metrics
    if metrics is None or metrics.oracle_status != "optimal":
        return None
    scheduled = tuple(record.meeting for record in game.rounds if record.outcome and record.outcome.failure is None)
    return _plan(trace, task, scheduled, plans)


def whole_plan_of(trace: Trace, task: str, plans: Plans) -> Plan | None:
    """Return the optimal plan for all the meetings, if the team failed some and the plan is known."""
    metrics = trace.stored.metrics
    if metrics is None or metrics.oracle_status != "optimal" or metrics.scheduled == metrics.meetings:
        return None
    return _plan(trace, task, tuple(trace.game.scenario.meetings), plans)


def _plan(trace: Trace, task: str, meetings: tuple[Meeting, ...], plans: Plans) -> Plan | None:
    if (task, meetings) not in plans:
        plans[task, meetings] = _solved(trace.game.scenario, meetings, trace.settings.oracle_seconds)
    return plans[task, meetings]


def _solved(scenario: Scenario, scheduled: tuple[Meeting, ...], seconds: float) -> Plan | None:
    solution = solve(scenario, scheduled, seconds=seconds)
    if solution.slots is None:
        return None
    problem = build_problem(scenario, scheduled)
    meetings = [
        [meeting, slot, sum(problem.charges(choice, slot))]
        for choice, (meeting, slot) in zip(problem.choices, solution.slots, strict=True)
    ]
    return {"meetings": meetings, "shares": solution.shares}
