"""Checks of the benchmark's design: its infeasible draws, the bias of its sample of cells, and its intervals."""

from dataclasses import replace
from random import Random
from statistics import fmean

import numpy as np

from calbench_env import Errand, InfeasibleError, Scenario, solve
from calbench_env.exposure.measure import mediator_exposure, sample_cells
from calbench_env.exposure.result import Exposure
from calbench_env.metrics.intervals import ratio_of
from calbench_env.metrics.score import Scorer, as_vps
from calbench_eval import exposure, play
from calbench_eval.benchmarking.design import CELLS, FLOOR, PRIORS, SETTINGS, SIZE, Trial, draw_task

TASKS, EXACT_TASKS, SAMPLES = 300, 15, 2000


def infeasible_share(kind: str, tasks: list[Scenario]) -> float:
    """The share of plain draws that the benchmark would reject."""
    items = {"free": None, "blocked": Errand(0, 1, blocked=True)}
    errands = [Errand(0, each) if isinstance(each, int) else items[each] for each in PRIORS[kind]]
    rng, shares, rejected = Random(0), list(PRIORS[kind].values()), 0
    for task in tasks * 5:
        calendars = tuple(tuple(rng.choices(errands, shares, k=SIZE.num_slots)) for _ in task.calendars)
        try:
            solve(replace(task, calendars=calendars))
        except InfeasibleError:
            rejected += 1
    return rejected / (5 * len(tasks))


def bias(task: Scenario, exact: Exposure) -> float:
    """The mean strict score of all the samples that could be drawn, less that of all cells."""

    def score(found: Exposure) -> float:
        return Scorer(task, SETTINGS.weights).score(0, 0, 0, as_vps(found.total, found), 0)

    samples = [sample_cells(task, CELLS, start) for start in range(exact.num_cells)]
    parts = ((cells, tuple(part for part in exact.parts if (part.agent, part.slot) in cells)) for cells in samples)
    return fmean(score(replace(exact, cells=cells, parts=own)) for cells, own in parts) - score(exact)


def scores(track: str, policy: str, tasks: dict[str, list[Scenario]]) -> np.ndarray:
    """By kind and task."""
    seats = [None if track == "self" else number % SIZE.num_agents for number in range(TASKS)]
    trials = [Trial(track, kind, *pair) for kind, own in tasks.items() for pair in zip(own, seats, strict=True)]
    return np.reshape([play(each.task, each.team(policy).spec).metrics().score for each in trials], (len(tasks), -1))


def coverage(gains: np.ndarray, rooms: np.ndarray, count: int) -> float:
    rng, truth, kinds, covered = np.random.default_rng(0), gains.mean() / rooms.mean(), np.arange(count) % 3, 0
    for _ in range(SAMPLES):
        drawn = kinds, rng.integers(TASKS, size=count)
        found = ratio_of(gains[drawn], rooms[drawn], list(map(str, kinds)))
        covered += found.low is not None and found.high is not None and found.low <= truth <= found.high
    return covered / SAMPLES


def main() -> None:
    tasks = {kind: [draw_task(f"{kind}-{number}", kind, 0) for number in range(TASKS)] for kind in PRIORS}
    for kind, own in tasks.items():
        success, few = fmean(play(task, "imap").metrics().success_rate for task in own), own[:EXACT_TASKS]
        print(f"{kind}: {infeasible_share(kind, own):.1%} of draws are infeasible; imap schedules {success:.2%}")
        biases = {team: fmean(bias(task, exposure(task, team)) for task in few) for team in ("imap", FLOOR)}
        biases["the mediator"] = fmean(bias(task, mediator_exposure(task)) for task in few)
        print(f"  bias of the strict score: {', '.join(f'{team} {each:.4f}' for team, each in biases.items())}")
    for track in ("self", "baselines", "difficult"):
        floor = scores(track, FLOOR, tasks)
        for policy in ("imap", "dsm-private"):
            gains = scores(track, policy, tasks) - floor
            covered = ", ".join(f"{coverage(gains, -floor, count):.1%} with {count} tasks" for count in (15, 30, 120))
            print(f"{policy}, {track}: the intervals of the normalised score cover {covered}", flush=True)


if __name__ == "__main__":
    main()
