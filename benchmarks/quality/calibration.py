"""Checks the report's tests and intervals by simulation from real games, and prints Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean

import click
import numpy as np
from numpy.typing import NDArray
from scipy import stats

from calbench_env import generate_scenarios
from calbench_env.metrics.intervals import LEVEL, Estimate, Grid, difference_of, holm, mean_of
from calbench_env.metrics.score import Scorer, Weights
from calbench_eval import play
from calbench_eval.analysis.correlations import across_teams, within_tasks
from calbench_eval.cli.console import run_command
from calbench_eval.results.summary import negligible

TEAMS = ("imap", "sd-map", "dsm-welfare", "dsm-private", "sieve")
FIGURES = ("score", "excess_cost", "worst_excess", "fairness_cost", "vps", "messages", "fairness")
PAIRS = list(combinations(range(len(TEAMS)), 2))
Samples = NDArray[np.int64]
"""A row of task numbers for each simulated report."""


@click.command(context_settings={"show_default": True})
@click.option("--games", type=click.IntRange(10), default=1000, help="Fresh tasks of each kind to play and resample.")
@click.option("--tasks", type=click.IntRange(5), default=36, help="Tasks in each simulated report.")
@click.option("--trials", type=click.IntRange(1), default=2000, help="Simulated reports behind each figure.")
@click.option("--seed", type=click.IntRange(0), default=2)
def main(games: int, tasks: int, trials: int, seed: int) -> None:
    """Print how often the tests reject, and how often the intervals cover the truth."""
    rng = np.random.default_rng(seed)
    samples = rng.integers(games, size=(trials, tasks))
    for costs in ("varied", "uniform"):
        scenarios = generate_scenarios(games, seed=seed, like=costs)
        results = [[play(task, team).metrics() for task in scenarios] for team in TEAMS]
        real = {name: np.array([[getattr(game, name) for game in own] for own in results], float) for name in FIGURES}
        errand_cost = fmean(Scorer(task, Weights()).cost_scale for task in scenarios)
        click.echo(f"\n{costs} costs\n")
        click.echo("| figure | false difference | by t tests | means covered | gaps covered | no interval | found |")
        click.echo("|---" * 7 + "|")
        for name, values in real.items():
            rates = _levels(values, samples, negligible(name, errand_cost))
            click.echo(f"| `{name}` | {_percents(rates, ' | ')} |")
        click.echo()
        for kind, scores in (("alike", rng.permuted(real["score"], axis=0)), ("unlike", real["score"])):
            found = _percents(_power(scores, samples, rng))
            click.echo(f"A gap planted between {kind} teams is found, and by a t test: {found}")
        click.echo(f"Pools of three seeds are covered: {_percents(_pools(real['score'], samples, rng))}")
        click.echo(f"Correlations across teams and games are covered: {_percents(_correlations(real, samples))}")


def _levels(real: Grid, samples: Samples, least: float) -> Iterator[float]:
    """With equal means: how often any pair differs, by our test and by the t test; how often the worst team's and the
    worst pair's intervals cover; and how many means have none. Then how often `imap` really differs from `dsm-private`.
    """
    shifted = real - real.mean(axis=1, keepdims=True)
    ours, by_t, means, gaps, found = [], [], [], [], []
    for tasks in samples:
        sample = shifted[:, None, tasks]
        differences = [difference_of(sample[one], sample[other], least) for one, other in PAIRS]
        ours.append(any(map(_rejects, holm([each.p for each in differences]))))
        by_t.append(min(_t_test(sample[one] - sample[other]) for one, other in PAIRS) * len(PAIRS) <= LEVEL)
        means.append([_covers(mean_of(team, least), 0) for team in sample])
        gaps.append([_covers(each.estimate, 0) for each in differences])
        p = difference_of(real[[0]][:, tasks], real[[3]][:, tasks], least).p
        found.append(_rejects(p and p * len(PAIRS)))
    varies = np.ptp(real, axis=1) > 0
    yield from (fmean(ours), fmean(by_t), _worst(means), _worst(gaps))
    yield from (float(np.isnan(means)[:, varies].mean()), fmean(found))


def _power(scores: Grid, samples: Samples, rng: np.random.Generator) -> Iterator[float]:
    """Two teams are shifted to equal means, and then one gains half the standard deviation of their differences."""
    shifted, ours, by_t = scores - scores.mean(axis=1, keepdims=True), [], []
    for tasks in samples:
        one, other = rng.permutation(shifted)[:2]
        ahead, behind = (one + (one - other).std() / 2)[None, tasks], other[None, tasks]
        ours.append(_rejects(difference_of(ahead, behind).p))
        by_t.append(_t_test(ahead - behind) <= LEVEL)
    yield from (fmean(ours), fmean(by_t))


def _pools(scores: Grid, samples: Samples, rng: np.random.Generator) -> Iterator[float]:
    """A seed's game is that of a random team, plus the seed's own effect: none, a small one or a large one."""
    for spread in (0, scores.std() / 5, scores.std()):
        covered = []
        for tasks in samples:
            games = scores[rng.integers(len(scores), size=(3, len(tasks))), tasks]
            covered.append([_covers(mean_of(games + rng.normal(0, spread, (3, 1))), scores.mean())])
        yield _worst(covered)


def _correlations(real: Mapping[str, Grid], samples: Samples) -> Iterator[float]:
    """The truth is the correlation on all the tasks that were played."""
    x, y = real["vps"], real["excess_cost"]
    for correlate in (across_teams, within_tasks):
        if (truth := correlate(x, y)) is None:
            raise click.ClickException("the games do not vary; play more of them")
        found = (correlate(x[:, tasks], y[:, tasks]) for tasks in samples)
        yield _worst([[_covers(each, truth.mean)] for each in found if each])


def _t_test(gaps: Grid) -> float:
    error = gaps.std(ddof=1) / np.sqrt(gaps.size)
    return float(2 * stats.t.sf(abs(gaps.mean()) / error, gaps.size - 1) if error else not gaps.any())


def _rejects(p: float | None) -> bool:
    return p is not None and p <= LEVEL


def _covers(estimate: Estimate, truth: float) -> float:
    """1 or 0, or NaN if there is no interval."""
    if estimate.low is None or estimate.high is None:
        return np.nan
    return float(estimate.low <= truth <= estimate.high)


def _worst(covered: Sequence[Sequence[float]]) -> float:
    """The lowest coverage of any column, among the intervals that were given."""
    return float(np.ma.masked_invalid(covered).mean(axis=0).min())


def _percents(rates: Iterator[float], between: str = ", ") -> str:
    return between.join(f"{rate:.1%}" for rate in rates)


if __name__ == "__main__":
    run_command(main)
