"""The oracle: the cheapest schedule, given every calendar and the whole stream of meetings."""

from collections.abc import Sequence
from dataclasses import dataclass

from calbench_env.oracle.groups import solve_in_groups
from calbench_env.oracle.problem import Bound, build_problem
from calbench_env.oracle.search import search
from calbench_env.rules.calendar import Meeting
from calbench_env.rules.scenario import Scenario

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

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle several times faster than a dataclass does by default."""
        return Solution, (self.cost, self.worst, self.shares, self.slots)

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
        slots = solve_in_groups(problem, seconds)
    if isinstance(slots, Bound):
        return Solution(slots.cost, slots.worst, None, None)
    shares = problem.shares(slots)
    ids = [choice.meeting.id for choice in problem.choices]
    return Solution(sum(shares), max(shares), shares, tuple(zip(ids, slots, strict=True)))
