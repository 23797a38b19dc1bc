"""Solves a large problem in groups of meetings that share no agent.

Each group has its own least total. But the largest cost is that of any agent in any group, so a group breaks its ties
among all its cheapest plans that stay within that overall figure, not only among its own fairest plans.
"""

from collections import defaultdict

from calbench_env.oracle.problem import Bound, Choice, Problem
from calbench_env.oracle.search import improving_plans
from calbench_env.rules.calendar import Meeting


def solve_in_groups(problem: Problem, seconds: float) -> list[int] | Bound:
    """The optimal slot for each choice, or a bound if CP-SAT needs more than `seconds` for all the groups together."""
    members = _connected_choices(problem)
    if len(members) == 1:
        groups, searched = [problem], {}
    else:
        groups = [_subproblem(problem, indices) for indices in members]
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
        index: slot for number, slots in solved.items() for index, slot in zip(members[number], slots, strict=True)
    }
    return [placed[index] for index in range(len(problem.choices))]


def _connected_choices(problem: Problem) -> list[list[int]]:
    """The indices of each group's choices, in order."""
    group_of = list(range(len(problem.errand_costs)))  # Each agent's group, named after one of its agents.
    for choice in problem.choices:
        if len(joined := {group_of[agent] for agent in choice.meeting.participants}) > 1:
            name = min(joined)
            group_of = [name if group in joined else group for group in group_of]
    members = defaultdict(list)
    for index, choice in enumerate(problem.choices):
        members[group_of[choice.meeting.participants[0]]].append(index)
    return list(members.values())


def _subproblem(problem: Problem, indices: list[int]) -> Problem:
    """These choices alone, with their agents renumbered from 0, so that no work depends on the other groups."""
    choices = [problem.choices[index] for index in indices]
    agents = sorted({agent for choice in choices for agent in choice.meeting.participants})
    numbers = {agent: number for number, agent in enumerate(agents)}

    def renumbered(meeting: Meeting) -> Meeting:
        return Meeting(meeting.id, tuple(numbers[agent] for agent in meeting.participants), meeting.cost)

    return Problem(
        [Choice(renumbered(choice.meeting), choice.home, choice.options) for choice in choices],
        [problem.errand_costs[agent] for agent in agents],
    )
