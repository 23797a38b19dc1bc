"""How much a sample of cells raises the mean strict score, on fresh tasks.

A sample's exposure is unbiased, but the score is a convex function of it. Each game is measured exactly, and its score
is compared with the mean score of all the samples that could be drawn.
"""

from dataclasses import replace
from functools import partial
from statistics import fmean

from calbench_agents import make_policy
from calbench_agents.learned.policy import pinned_weights
from calbench_env import Scenario, generate_scenarios
from calbench_env.exposure.measure import (
    DEFAULT_CELLS,
    TOURNAMENT_CELLS,
    measure_exposure,
    mediator_exposure,
    sample_cells,
)
from calbench_env.exposure.result import Exposure
from calbench_env.metrics.score import Scorer, Weights
from calbench_eval import play
from calbench_eval.run.plan import DEFAULT_TEAMS

TASKS, SEED = 36, 2
COSTS, SIZES = ("uniform", "varied"), (DEFAULT_CELLS, TOURNAMENT_CELLS)
MEDIATOR = "the mediator"


def exact_exposure(task: Scenario, team: str) -> Exposure:
    if team == MEDIATOR:
        return mediator_exposure(task)
    return measure_exposure(play(task, team).game, [partial(make_policy, team)] * task.num_agents)


def bias(task: Scenario, exact: Exposure, count: int) -> float:
    scorer = Scorer(task, Weights())

    def score(exposure: Exposure) -> float:
        """The score's other terms do not depend on the sample."""
        return scorer.score(0, 0, 0, 0.5 * exposure.total / exposure.entropy, 0)

    samples = [sample_cells(task, count, start) for start in range(exact.num_cells)]
    parts = ((cells, tuple(part for part in exact.parts if (part.agent, part.slot) in cells)) for cells in samples)
    return fmean(score(replace(exact, cells=cells, parts=own)) for cells, own in parts) - score(exact)


@pinned_weights()
def main() -> None:
    suites = [generate_scenarios(TASKS, seed=SEED, like=costs) for costs in COSTS]
    headings = [f"{count} cells, {costs}" for count in SIZES for costs in COSTS]
    print(f"| team | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    for team in (MEDIATOR, *DEFAULT_TEAMS):
        measured = [[(task, exact_exposure(task, team)) for task in tasks] for tasks in suites]
        means = [fmean(bias(*game, count) for game in games) for count in SIZES for games in measured]
        name = team if team == MEDIATOR else f"`{team}`"
        print(f"| {name} | {' | '.join(f'{mean:.4f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
