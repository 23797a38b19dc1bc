"""The general solver: OR-Tools CP-SAT, run once for each level of the objective."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil, inf, isfinite

from ortools.sat.python import cp_model

from calbench_env.oracle.search import Bound, Problem, no_schedule

_MAX_TIE_WEIGHT = 2**24


def solve_together(groups: Sequence[Problem], seconds: float, worst: int = 0) -> list[list[int]] | Bound:
    """Each group's optimal slots, or a bound if that takes more than `seconds`. The groups must share no agent.

    `worst` is the largest cost of any agent outside them. Every group finishes a level of the objective before any
    starts the next, so ties get only the time that is left.
    """
    # One worker and a budget of work, not of wall time, give every machine the same answer.
    solver, models = cp_model.CpSolver(), []
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = max(0.0, seconds)
    solver.parameters.linearization_level = 2
    solver.parameters.catch_sigint_signal = False  # Ctrl-C must not be mistaken for a timeout.
    totals = [sum(choice.options[0][0] for choice in group.choices) for group in groups]  # Lower bounds, until solved.

    def even_share() -> int:
        return max(-(-total // len(group.errand_costs)) for group, total in zip(groups, totals, strict=True))

    for number, group in enumerate(groups):
        models.append(model := _Model(group, solver))
        if (total := model.minimise(model.total)) is None:
            totals[number] = max(totals[number], model.proved)
            return Bound(sum(totals), max(worst, even_share()))
        totals[number] = total
        model.model.add(model.total == total)

    worst, largest_costs = max(worst, even_share()), []
    for model, total in zip(models, totals, strict=True):
        largest_costs.append(largest := model.model.new_int_var(worst, max(worst, total), "largest"))
        for share in model.shares:
            model.model.add(share <= largest)
        if (least := model.minimise(largest)) is None:
            return Bound(sum(totals), max(worst, model.proved))
        worst = least

    # The total and the largest cost are now exact. After a timeout here, the plan is still optimal and reproducible.
    for model, largest in zip(models, largest_costs, strict=True):
        model.model.add(largest <= worst)
        if not model.break_ties():
            break
    return [model.slots for model in models]


class _Model:
    def __init__(self, problem: Problem, solver: cp_model.CpSolver) -> None:
        self.model = cp_model.CpModel()
        self.solver = solver  # All groups share it, and its time limit is what is left of the budget.
        self.slots: list[int] = []
        self.proved = 0
        self.picks: list[dict[int, cp_model.IntVar]] = []  # For each choice, one Boolean variable per slot.

        bookings = defaultdict(list)
        terms: dict[int, list[tuple[cp_model.IntVar, int]]] = defaultdict(list)
        for choice, slots in zip(problem.choices, _shortlists(problem), strict=True):
            picks = {slot: self.model.new_bool_var("") for slot in slots}
            self.picks.append(picks)
            self.model.add_exactly_one(picks.values())
            for slot, pick in picks.items():
                for agent, charge in zip(choice.meeting.participants, problem.charges(choice, slot), strict=True):
                    bookings[agent, slot].append(pick)
                    terms[agent].append((pick, charge))
        for conflicts in bookings.values():
            if len(conflicts) > 1:
                self.model.add_at_most_one(conflicts)
        self.shares = [_weighted_sum(charges) for charges in terms.values()]
        self.total = cp_model.LinearExpr.sum(self.shares)

    def minimise(self, objective: cp_model.LinearExpr) -> int | None:
        """Return the objective's minimum, and keep the plan that has it. Return None on a timeout."""
        self.model.minimize(objective)
        solver, limits = self.solver, self.solver.parameters
        status = solver.solve(self.model)
        limits.max_deterministic_time = max(0.0, limits.max_deterministic_time - solver.deterministic_time)
        if status == cp_model.INFEASIBLE:
            raise no_schedule()
        if status == cp_model.MODEL_INVALID:
            raise RuntimeError(f"CP-SAT refused the oracle's model: {self.model.validate()}")
        if status != cp_model.OPTIMAL:
            bound = solver.best_objective_bound
            self.proved = max(0, ceil(bound - 0.5)) if isfinite(bound) else 0
            return None
        self.slots = [next(slot for slot, pick in picks.items() if solver.value(pick)) for picks in self.picks]
        return int(solver.value(objective))

    def break_ties(self) -> bool:
        """Move to the plan with the lowest slots. Return False on a timeout."""
        objectives = []  # Each encodes the slots of a few choices as the digits of one number.
        terms: list[tuple[cp_model.IntVar, int]] = []
        span = 1
        for picks in self.picks:
            if span * len(picks) > _MAX_TIE_WEIGHT:
                objectives.append(_weighted_sum(terms))
                terms, span = [], 1
            terms = [(pick, weight * len(picks)) for pick, weight in terms]
            terms += [(pick, rank) for rank, pick in enumerate(picks.values())]
            span *= len(picks)
        for objective in [*objectives, _weighted_sum(terms)]:
            if (least := self.minimise(objective)) is None:
                return False
            self.model.add(objective == least)
        return True


def _weighted_sum(terms: list[tuple[cp_model.IntVar, int]]) -> cp_model.LinearExpr:
    return cp_model.LinearExpr.weighted_sum([pick for pick, _ in terms], [weight for _, weight in terms])


def _shortlists(problem: Problem) -> list[list[int]]:
    """Each choice's candidate slots, without those that the optimum cannot use.

    A meeting that shares agents with d others finds a vacant slot among any d + 1. So it never takes a slot that costs
    more than its d + 1 cheapest, nor one for which d + 1 lower slots charge each agent the same. Its cost also cannot
    exceed its minimum by more than a greedy plan's total exceeds the sum of all the minimums.
    """
    attending = defaultdict(set)
    for index, choice in enumerate(problem.choices):
        for agent in choice.meeting.participants:
            attending[agent].add(index)
    slack = _greedy_slack(problem)
    shortlists = []
    for choice in problem.choices:
        enough = len(set().union(*[attending[agent] for agent in choice.meeting.participants]))
        most = min(choice.options[:enough][-1][0], choice.options[0][0] + slack)
        alike: Counter[tuple[int, ...]] = Counter()
        slots = []
        for slot in sorted(slot for cost, slot in choice.options if cost <= most):
            charges = tuple(problem.charges(choice, slot))
            alike[charges] += 1
            if alike[charges] <= enough:
                slots.append(slot)
        shortlists.append(slots)
    return shortlists


def _greedy_slack(problem: Problem) -> float:
    booked: dict[int, set[int]] = defaultdict(set)
    slack = 0
    for choice in sorted(problem.choices, key=lambda choice: choice.home is None):
        agents = choice.meeting.participants
        taken = set().union(*[booked[agent] for agent in agents])
        option = next((option for option in choice.options if option[1] not in taken), None)
        if option is None:
            return inf
        slack += option[0] - choice.options[0][0]
        for agent in agents:
            booked[agent].add(option[1])
    return slack
