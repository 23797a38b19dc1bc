"""An exact search for small problems, where starting CP-SAT would take longer than playing the whole game."""

from itertools import accumulate
from math import inf

from calbench_env.oracle.problem import Problem, no_schedule

MAX_CHOICES = 16
MAX_NODES = 20_000


class _OverBudgetError(Exception):
    """The search has visited its maximum number of nodes."""


def search(problem: Problem, max_nodes: int = MAX_NODES) -> list[int] | None:
    """The optimal slot for each choice, or None if the problem is too large for this solver."""
    if len(problem.choices) > MAX_CHOICES:
        return None
    try:
        return _Search(problem, max_nodes).run()
    except _OverBudgetError:
        return None


class _Search:
    """Branch and bound in two passes: minimise the total cost, then the largest agent cost among those plans."""

    def __init__(self, problem: Problem, max_nodes: int) -> None:
        self.problem = problem
        self.choices = problem.choices
        self.nodes_left = max_nodes
        cheapest = [choice.options[0][0] for choice in self.choices]
        self.floors = list(accumulate(reversed(cheapest), initial=0))[::-1]  # Lower bound from each depth on.
        self.conflicts = [  # The earlier choices that share an agent with each choice.
            [
                index
                for index, earlier in enumerate(self.choices[:depth])
                if not set(choice.meeting.participants).isdisjoint(earlier.meeting.participants)
            ]
            for depth, choice in enumerate(self.choices)
        ]
        self.slots = [0] * len(self.choices)
        self.best_total: float = inf
        self.best_worst: float = inf
        self.best_slots: list[int] = []
        self.candidates: list[list[tuple[int, int, list[tuple[int, int]]]]] = []

    def run(self) -> list[int]:
        self.minimise_total(0, 0)
        if self.best_total == inf:
            raise no_schedule()
        slack = self.best_total - self.floors[0]
        for choice in self.choices:
            agents, most = choice.meeting.participants, choice.options[0][0] + slack
            self.candidates.append(
                [
                    (slot, cost, list(zip(agents, self.problem.charges(choice, slot), strict=True)))
                    for slot, cost in sorted([(slot, cost) for cost, slot in choice.options if cost <= most])
                ]
            )
        self.minimise_worst(0, 0, [0] * len(self.problem.errand_costs))
        return self.best_slots

    def taken(self, depth: int) -> list[int]:
        self.nodes_left -= 1
        if self.nodes_left < 0:
            raise _OverBudgetError
        return [self.slots[earlier] for earlier in self.conflicts[depth]]

    def minimise_total(self, depth: int, total: int) -> None:
        if depth == len(self.choices):
            self.best_total = total
            return
        taken, floor = self.taken(depth), total + self.floors[depth + 1]
        for cost, slot in self.choices[depth].options:
            if floor + cost >= self.best_total:
                return
            if slot not in taken:
                self.slots[depth] = slot
                self.minimise_total(depth + 1, total + cost)

    def minimise_worst(self, depth: int, total: int, shares: list[int]) -> None:
        # Trying slots in ascending order and keeping only strict improvements breaks ties towards the lowest slots.
        if depth == len(self.choices):
            self.best_worst, self.best_slots = max(shares), self.slots.copy()
            return
        taken, allowance = self.taken(depth), self.best_total - total - self.floors[depth + 1]
        for slot, cost, charges in self.candidates[depth]:
            if cost > allowance or slot in taken:
                continue
            after = shares.copy()
            for agent, charge in charges:
                after[agent] += charge
            # The largest share is at least the total divided evenly among the agents.
            if max(max(after), -(-self.best_total // len(after))) < self.best_worst:
                self.slots[depth] = slot
                self.minimise_worst(depth + 1, total + cost, after)
