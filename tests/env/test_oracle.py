from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calbench_env import Errand, InfeasibleError, generate_scenarios, solve
from calbench_env.oracle.cpsat import solve_together
from calbench_env.oracle.search import Bound, build_problem, search
from calbench_eval import play
from helpers import scenario, suite
from playback import play_plan
from strategies import feasible_scenarios, few_examples, scenarios


def solve_cpsat(problem, seconds):
    found = solve_together([problem], seconds)
    return found if isinstance(found, Bound) else found[0]


SOLVERS = {"search": search, "cp-sat": lambda problem: solve_cpsat(problem, 60)}


def brute_force(case):
    """(total, worst, slots, shares) of the best plan, straight from the definition. None if there is none."""
    meetings = [(meeting, None) for meeting in case.meetings] + list(case.prior_meetings)
    plans = []
    for slots in product(range(case.num_slots), repeat=len(meetings)):
        shares = []
        for agent, calendar in enumerate(case.calendars):
            mine = [(m, home, slot) for (m, home), slot in zip(meetings, slots, strict=True) if agent in m.participants]
            under = [calendar[slot] for *_, slot in mine if isinstance(calendar[slot], Errand)]
            items = len(mine) + sum(isinstance(item, Errand) for item in calendar)
            if len({slot for *_, slot in mine}) < len(mine) or any(e.blocked for e in under) or items > len(calendar):
                break
            shares.append(sum(e.cost for e in under) + sum(m.cost for m, home, s in mine if home not in (None, s)))
        else:
            plans.append((sum(shares), max(shares), list(slots), tuple(shares)))
    return min(plans, default=None)


@pytest.mark.parametrize("solver", SOLVERS)
@few_examples
@given(scenarios(max_slots=5))
def test_each_solver_agrees_with_brute_force(solver, case):
    best = brute_force(case)
    if best is None:
        with pytest.raises(InfeasibleError):
            SOLVERS[solver](build_problem(case, case.meetings))
        return
    problem = build_problem(case, case.meetings)
    slots = SOLVERS[solver](problem)
    assert (slots, problem.shares(slots)) == best[2:]
    assert (solve(case).cost, solve(case).worst) == best[:2]


@pytest.mark.parametrize("costs", ["uniform", "varied", [1, 10**9]])
@pytest.mark.slow
def test_the_solvers_agree_to_the_slot_beyond_the_reach_of_brute_force(costs):
    for case in generate_scenarios(12, costs=costs, num_meetings=7, prior_meetings=2, meeting_size=(2, 3), blocked=1):
        problem = build_problem(case, case.meetings)
        assert search(problem, max_nodes=10**7) == solve_cpsat(problem, 60)


@few_examples
@given(feasible_scenarios(max_agents=5, max_slots=8, max_meetings=4, max_priors=3), st.data())
def test_every_plan_replays_at_its_cost(case, data):
    left_out = data.draw(st.sets(st.sampled_from(case.meetings)))
    meetings = [meeting for meeting in case.meetings if meeting not in left_out]
    solution = solve(case, meetings)
    game = play_plan(case, solution)
    assert tuple(game.paid) == solution.shares
    assert [record.meeting for record in game.rounds if record.outcome.failure is None] == meetings


@pytest.mark.parametrize("name", ["standard", "blocked", "large"])
def test_every_plan_of_a_suite_replays_at_its_cost(name):
    for case in suite(name):
        game = play_plan(case, solve(case))
        assert tuple(game.paid) == solve(case).shares
        assert all(record.outcome.failure is None for record in game.rounds)


def test_a_tie_in_the_total_goes_to_the_fairer_plan_and_then_to_the_lowest_slot():
    solution = solve(scenario(["2 1 1 . 9", ". 1 1 9 ."], [0, 1]))
    assert (solution.cost, solution.worst, solution.slots) == (2, 1, ((1, 1),))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("calendars", "meetings"),
    [(["1 1", ". ."], [[0, 1]]), (["# .", ". #"], [[0, 1]]), ([". ."] * 3, [[0, 1], [1, 2], [0, 2]])],
)
def test_an_infeasible_scenario_is_an_error(solver, calendars, meetings):
    case = scenario(calendars, *meetings)
    with pytest.raises(InfeasibleError, match="infeasible"):
        SOLVERS[solver](build_problem(case, case.meetings))


def test_the_search_gives_way_when_it_is_over_budget():
    case = suite("uniform")[0]
    assert search(build_problem(case, case.meetings), max_nodes=3) is None


@pytest.fixture(scope="module")
def hard_case():
    return generate_scenarios(1, num_agents=10, num_slots=24, num_meetings=24, density=1.0, costs=[1, 2, 3, 5])[0]


@pytest.mark.parametrize("seconds", [0, 1e-4, 1e-3])
def test_a_time_out_is_a_bound_and_never_an_optimum(seconds, hard_case):
    case = hard_case
    best, hurried = solve(case), solve(case, seconds=seconds)
    assert best.optimal
    assert (hurried.optimal, hurried.slots, hurried.shares) == (False, None, None)
    assert 0 < hurried.cost <= best.cost
    assert hurried.worst <= best.worst
    assert isinstance(solve_cpsat(build_problem(case, case.meetings), seconds), Bound)
    metrics = play(case, "imap", oracle_seconds=seconds).metrics()
    assert (metrics.oracle_status, metrics.agents[0].oracle_cost, metrics.fairness_cost) == ("bound", None, None)


def independent_groups(seed, groups=4, slots=7):
    """Groups of three agents, with many ties, prior meetings and blocked errands. Their meetings arrive mixed."""
    rng, rows, meetings = Random(seed), [], []
    for group in range(groups):
        agents = range(3 * group, 3 * group + 3)
        own = [sorted(rng.sample(agents, rng.choice([2, 2, 3]))) for _ in range(rng.randint(3, 4))]
        prior, home, cells = rng.sample(agents, 2), rng.randrange(slots), rng.choice(["111111#", "011223#", "11259"])
        for agent in agents:
            row = rng.choices(cells, k=slots)
            for slot in rng.sample([slot for slot in range(slots) if slot != home], sum(agent in one for one in own)):
                row[slot] = "."
            row[home] = f"M{90 + group}" if agent in prior else row[home]
            rows.append(" ".join(row))
        meetings += own
    rng.shuffle(meetings)
    return scenario(rows, *meetings, meeting_cost=rng.randint(0, 2))


@pytest.fixture(params=["search", "cp-sat", "both"])
def group_solver(request, monkeypatch):
    """Makes the search give up on the whole problem, and on none, all or some of its groups."""
    from calbench_env import oracle

    plans, gives_up = oracle.improving_plans, {"search": (), "cp-sat": (0, 1), "both": (1,)}[request.param]
    monkeypatch.setattr(oracle, "improving_plans", lambda one: None if len(one.choices) % 2 in gives_up else plans(one))
    monkeypatch.setattr("calbench_env.oracle.search", lambda _: None)


@pytest.mark.parametrize("seed", range(6))
def test_solving_in_groups_gives_the_plan_of_the_unsplit_solver(seed, group_solver):
    case = independent_groups(seed)
    assert [slot for _, slot in solve(case).slots] == solve_cpsat(build_problem(case, case.meetings), 60)


@pytest.mark.parametrize(("elsewhere", "slot"), [(1, 1), (2, 0)])
def test_a_group_breaks_ties_under_the_largest_cost_of_all_groups(elsewhere, slot, group_solver):
    others, free = [f"{elsewhere} 9 9 . 9", ". 9 9 9 9"], [". . . . ."]
    case = scenario(["2 1 1 . 9", ". 1 1 9 .", *others, *free], [0, 1], [2, 3], *[[4]] * 4)
    assert (solve(case).worst, solve(case).slots[0]) == (elsewhere, (1, slot))


@pytest.mark.parametrize("group_solver", ["cp-sat", "both"], indirect=True)
def test_the_groups_share_one_budget_and_a_time_out_is_a_bound(group_solver, monkeypatch):
    from ortools.sat.python.cp_model import CpSolver

    case, given_and_used, run = independent_groups(1, groups=8), [], CpSolver.solve

    def recorded(solver, model):
        status = run(solver, model)
        given_and_used.append((solver.parameters.max_deterministic_time, solver.deterministic_time))
        return status

    monkeypatch.setattr(CpSolver, "solve", recorded)
    best = solve(case)
    given, used = zip(*given_and_used, strict=True)
    assert given == pytest.approx([60 - sum(used[:count]) for count in range(len(used))], abs=1e-9)
    hurried = [solve(case, seconds=sum(used) * tenths / 10) for tenths in range(10)]
    assert {one.optimal for one in hurried} == {False, True}
    for one in hurried:
        assert 0 < one.cost <= best.cost
        assert one.worst <= best.worst
        assert not one.optimal or (one.cost, one.worst) == (best.cost, best.worst)


def test_a_thousand_meetings_of_disjoint_pairs_need_none_of_the_budget():
    rows = [". " * 8 + "1 " * 24, "1 " * 24 + ". " * 8] * 128
    solution = solve(scenario(rows, *[[agent, agent + 1] for agent in range(0, 256, 2)] * 8), seconds=0)
    assert (solution.optimal, solution.cost, solution.worst) == (True, 1024, 4)
    assert [slot for _, slot in solution.slots[::128]] == [0, 1, 2, 3, 24, 25, 26, 27]
