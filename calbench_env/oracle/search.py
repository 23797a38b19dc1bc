"""The oracle's problem, and an exact search for small ones, where CP-SAT would take longer to start than a game.

No agent has two meetings in one slot, so no errand is paid for twice, and the cost of putting a meeting in a
slot does not depend on the other meetings. The problem is therefore minimum-cost graph colouring.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, islice
from math import inf
from operator import add
from typing import NamedTuple

from calbench_env.errors import InfeasibleError
from calbench_env.rules.scenario import Errand, Meeting, Scenario

BLOCKED_COST = 10**15  # More than any slot can really cost.
MAX_CHOICES = 16
MAX_NODES = 20_000


class Choice(NamedTuple):
    """One meeting to place. `options` are its (total cost, slot) pairs, cheapest first."""

    meeting: Meeting
    home: int | None  # The slot that a prior meeting starts in.
    options: list[tuple[int, int]]

    def fee(self, slot: int) -> int:
        """What each participant pays to move the meeting itself to this slot."""
        return 0 if self.home is None or self.home == slot else self.meeting.cost


class Problem(NamedTuple):
    """`choices` lists the new meetings in order of arrival, then the prior ones. Ties are broken in that order."""

    choices: list[Choice]
    errand_costs: dict[int, list[int]]  # By agent, and then by slot.

    def charges(self, choice: Choice, slot: int) -> list[int]:
        """What each of the meeting's participants pays for it to be in this slot."""
        fee = choice.fee(slot)
        return [self.errand_costs[agent][slot] + fee for agent in choice.meeting.participants]

    def shares(self, slots: Sequence[int]) -> tuple[int, ...]:
        """What each agent pays in all, given a slot for each choice."""
        shares = dict.fromkeys(self.errand_costs, 0)
        for choice, slot in zip(self.choices, slots, strict=True):
            fee = choice.fee(slot)
            for agent in choice.meeting.participants:
                shares[agent] += self.errand_costs[agent][slot] + fee
        return tuple(shares.values())


class Bound(NamedTuple):
    """Lower bounds on the optimum's total cost and largest agent cost, from a solver that timed out."""

    cost: int
    worst: int


def no_schedule() -> InfeasibleError:
    return InfeasibleError("infeasible: no schedule avoids every blocked errand and every double booking")


def build_problem(scenario: Scenario, meetings: Sequence[Meeting]) -> Problem:
    for agent, needed in Counter([agent for meeting in meetings for agent in meeting.participants]).items():
        if needed > (free := sum([item is None for item in scenario.calendars[agent]])):
            raise InfeasibleError(f"infeasible: agent {agent} has {needed} new meeting(s), {free} free slot(s)")
    errand_costs = {
        agent: [(BLOCKED_COST if item.blocked else item.cost) if isinstance(item, Errand) else 0 for item in calendar]
        for agent, calendar in enumerate(scenario.calendars)
    }
    choices = []
    for meeting, home in [*((meeting, None) for meeting in meetings), *scenario.prior_meetings]:
        totals = errand_costs[meeting.participants[0]]
        for agent in meeting.participants[1:]:
            totals = list(map(add, totals, errand_costs[agent]))
        if home is not None:
            fee = meeting.cost * len(meeting.participants)
            totals = [total if slot == home else total + fee for slot, total in enumerate(totals)]
        options = sorted(zip(totals, range(len(totals)), strict=True))
        del options[bisect_left(options, (BLOCKED_COST, 0)) :]
        if not options:
            raise InfeasibleError(f"infeasible: every slot is blocked for someone in meeting {meeting.id}")
        choices.append(Choice(meeting, home, options))
    return Problem(choices, errand_costs)


class _OverBudgetError(Exception):
    """The search has visited its maximum number of nodes."""


class Plan(NamedTuple):
    worst: int
    slots: list[int]


def search(problem: Problem, max_nodes: int = MAX_NODES) -> list[int] | None:
    """The optimal slot for each choice, or None if the problem is too large for this solver."""
    plans = improving_plans(problem, max_nodes)
    return None if plans is None else plans[-1].slots


def improving_plans(problem: Problem, max_nodes: int = MAX_NODES) -> list[Plan] | None:
    """The cheapest plans, from the lowest slots up, keeping each that has a smaller largest cost than all before it.

    The last is the optimum, and the first within any limit on the largest cost has the lowest slots under that limit.
    """
    try:
        return _Search(problem, max_nodes).run() if len(problem.choices) <= MAX_CHOICES else None
    except _OverBudgetError:
        return None


def _sums_from_each(costs: list[int]) -> list[int]:
    return list(accumulate(reversed(costs), initial=0))[::-1]


class _Search:
    """Branch and bound in two passes: minimise the total cost, then the largest agent cost among those plans.

    New meetings of the same agents are twins. Swapping their slots changes no cost, so each pass tries only one order.
    """

    def __init__(self, problem: Problem, max_nodes: int) -> None:
        self.problem = problem
        self.choices = problem.choices
        self.nodes_left = max_nodes
        self.twins: list[list[int]] = []  # For each choice, the depths of all its twins, itself included.
        self.previous: list[int | None] = []  # The depth of the twin before it.
        self.cheapest = []  # The first twin costs at least the cheapest option, the second the next, and so on.
        by_agents: dict[tuple[int, ...], list[int]] = {}
        for depth, choice in enumerate(self.choices):
            twins = by_agents.setdefault(tuple(choice.meeting.participants), []) if choice.home is None else []
            if len(twins) == len(choice.options):
                raise no_schedule()
            self.cheapest.append(choice.options[len(twins)][0])
            self.previous.append(twins[-1] if twins else None)
            self.twins.append(twins)
            twins.append(depth)
        self.floors = _sums_from_each(self.cheapest)  # Lower bound from each depth on.
        agents = [set(choice.meeting.participants) for choice in self.choices]
        self.conflicts = [  # The earlier choices that share an agent with each choice.
            [index for index in range(depth) if not own.isdisjoint(agents[index])] for depth, own in enumerate(agents)
        ]
        self.slots = [0] * len(self.choices)
        self.ranks = [0] * len(self.choices)
        self.best_total: float = inf
        self.best_worst: float = inf
        self.plans: list[Plan] = []
        self.candidates: list[list[tuple[int, int, int]]] = []

    def run(self) -> list[Plan]:
        self.minimise_total(0, 0)
        if self.best_total == inf:
            raise no_schedule()
        # Twins now go in order of slot, not of cost, so the last of them may be the one with the cheapest option.
        self.cheapest = [self.cheapest[twins[-1 - twins.index(depth)]] for depth, twins in enumerate(self.twins)]
        self.floors = _sums_from_each(self.cheapest)
        self.candidates = [self.candidates_at(depth) for depth in range(len(self.choices))]
        self.minimise_worst(0, 0, dict.fromkeys(self.problem.errand_costs, 0))
        return self.plans

    def candidates_at(self, depth: int) -> list[tuple[int, int, int]]:
        """Each slot that a cheapest plan might use, ascending, its cost, and that plus what it adds to the floor."""
        choice, twins = self.choices[depth], self.twins[depth]
        most = self.cheapest[twins[0]] + self.best_total - self.floors[0]
        options = choice.options[: bisect_right(choice.options, (most, inf))]
        later = twins[twins.index(depth) + 1 :]
        if not later:
            return sorted([(slot, cost, cost) for cost, slot in options])
        counted = sum([self.cheapest[twin] for twin in later])  # What `floors` has for them.
        candidates = []
        for slot, cost in sorted([(slot, cost) for cost, slot in options]):
            costs = list(islice((price for price, other in options if other > slot), len(later)))
            if len(costs) < len(later):  # They take higher slots than this one.
                break
            candidates.append((slot, cost, cost + sum(costs) - counted))
        return candidates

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
        options, twin = self.choices[depth].options, self.previous[depth]
        for rank in range(0 if twin is None else self.ranks[twin] + 1, len(options)):
            cost, slot = options[rank]
            if floor + cost >= self.best_total:
                return
            if slot not in taken:
                self.slots[depth], self.ranks[depth] = slot, rank
                self.minimise_total(depth + 1, total + cost)

    def minimise_worst(self, depth: int, total: int, shares: dict[int, int]) -> None:
        # Trying slots in ascending order and keeping only strict improvements breaks ties towards the lowest slots.
        if depth == len(self.choices):
            self.best_worst = worst = max(shares.values())
            self.plans.append(Plan(worst, self.slots.copy()))
            return
        taken, allowance = self.taken(depth), self.best_total - total - self.floors[depth + 1]
        lowest = 0 if (twin := self.previous[depth]) is None else self.slots[twin] + 1
        choice, errand_costs = self.choices[depth], self.problem.errand_costs
        # The largest share is at least the total divided evenly among the agents.
        least_worst = max(*shares.values(), -(-self.best_total // len(shares)))
        for slot, cost, needed in self.candidates[depth]:
            if least_worst >= self.best_worst:
                return
            if needed > allowance or slot < lowest or slot in taken:
                continue
            after, fee = shares.copy(), choice.fee(slot)
            for agent in choice.meeting.participants:
                after[agent] += errand_costs[agent][slot] + fee
            if max(after.values()) < self.best_worst:
                self.slots[depth] = slot
                self.minimise_worst(depth + 1, total + cost, after)
