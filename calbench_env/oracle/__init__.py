"""The oracle: the cheapest schedule, given every calendar and the whole stream of meetings."""

from collections.abc import Sequence
from dataclasses import dataclass

from calbench_env.oracle.search import Bound, Problem, build_problem, improving_plans, search
from calbench_env.rules.scenario import Meeting, Scenario

DEFAULT_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Solution:
    """The optimal schedule. If the solver timed out, `cost` and `worst` are lower bounds and the rest is None."""

    cost: int
    worst: int
    """The largest cost of any one agent."""
    shares: tuple[int, ...] | None
    """What each agent pays."""
    slots: tuple[tuple[int, int], ...] | None
    """(meeting id, slot) for each new meeting and each prior one."""

    @property
    def optimal(self) -> bool:
        """Whether the solver proved this solution optimal within its time limit."""
        return self.slots is not None


def solve(
    scenario: Scenario, meetings: Sequence[Meeting] | None = None, *, seconds: float = DEFAULT_SECONDS
) -> Solution:
    """Find the optimal schedule for some of a scenario's meetings (by default all), or raise `InfeasibleError`.

    It minimises the total cost, then the largest cost of any agent, then the slot numbers. `seconds` limits CP-SAT's
    deterministic time, a measure of work that is the same on every machine.
    """
    if meetings is not None and tuple(meetings) != scenario.meetings:
        return _solve(scenario, meetings, seconds)
    if seconds not in scenario.solved:
        scenario.solved[seconds] = _solve(scenario, scenario.meetings, seconds)
    solution: Solution = scenario.solved[seconds]
    return solution


def _solve(scenario: Scenario, meetings: Sequence[Meeting], seconds: float) -> Solution:
    problem = build_problem(scenario, meetings)
    slots: list[int] | Bound | None = search(problem)
    if slots is None:
        slots = _solve_in_groups(problem, seconds)
    if isinstance(slots, Bound):
        return Solution(slots.cost, slots.worst, None, None)
    shares = problem.shares(slots)
    ids = [choice.meeting.id for choice in problem.choices]
    return Solution(sum(shares), max(shares), shares, tuple(zip(ids, slots, strict=True)))


def _solve_in_groups(problem: Problem, seconds: float) -> list[int] | Bound:
    """The optimal slot for each choice, or a bound after a timeout. Meetings that share no agent are solved apart.

    The largest cost is that of any agent in any group, so a group breaks its ties among all its cheapest plans that
    stay within that overall figure, not only among its own fairest plans.
    """
    groups, searched = [problem], {}  # The search has already given up on the whole problem.
    if len(parts := _independent_parts(problem)) > 1:
        groups = parts
        searched = {number: plans for number, group in enumerate(groups) if (plans := improving_plans(group))}
    worst = max((plans[-1].worst for plans in searched.values()), default=0)

    solved: dict[int, list[int]] = {}
    if hard := [number for number in range(len(groups)) if number not in searched]:
        from calbench_env.oracle.cpsat import solve_together  # Slow to import, and small games never need it.

        found = solve_together([groups[number] for number in hard], seconds, worst)
        if isinstance(found, Bound):
            known = sum(sum(groups[number].shares(plans[0].slots)) for number, plans in searched.items())
            return Bound(known + found.cost, found.worst)
        solved = dict(zip(hard, found, strict=True))
        worst = max(worst, *[max(groups[number].shares(slots)) for number, slots in solved.items()])
    for number, plans in searched.items():
        solved[number] = next(plan.slots for plan in plans if plan.worst <= worst)

    placed = {
        choice.meeting: slot
        for number, slots in solved.items()
        for choice, slot in zip(groups[number].choices, slots, strict=True)
    }
    return [placed[choice.meeting] for choice in problem.choices]


def _independent_parts(problem: Problem) -> list[Problem]:
    """A problem for each group of meetings that shares no agent with the others."""
    group_of = list(problem.errand_costs)  # Each agent's group, named after one of its agents.
    for choice in problem.choices:
        if len(joined := {group_of[agent] for agent in choice.meeting.participants}) > 1:
            name = min(joined)
            group_of = [name if group in joined else group for group in group_of]
    parts: dict[int, Problem] = {}
    for choice in problem.choices:
        part = parts.setdefault(group_of[choice.meeting.leader], Problem([], {}))
        part.choices.append(choice)
        part.errand_costs.update({agent: problem.errand_costs[agent] for agent in choice.meeting.participants})
    return list(parts.values())
