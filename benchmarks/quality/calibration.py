"""Checks the report's tests and intervals by simulation from real games, and prints Markdown."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from statistics import fmean

import click
import numpy as np
from scipy.special import stdtr

from calbench_env import generate_scenarios
from calbench_env.metrics.intervals import Estimate, t_interval
from calbench_eval import play
from calbench_eval.analysis.correlations import across_teams, within_tasks
from calbench_eval.analysis.inference import LEVEL, Grid, difference_of, holm, mean_of
from calbench_eval.cli.errors import run_command

TEAMS = ("imap", "sd-map", "dsm-welfare", "dsm-private", "sieve")
FIGURES = ("score", "excess_cost")
FAILING = 0.05
TASKS = (3, 10, 20, 45, 200)
_Test = Callable[[Grid, Grid], float | None]


@click.command(context_settings={"show_default": True})
@click.option("--games", type=click.IntRange(10), default=500, help="Fresh varied tasks to play, and then resample.")
@click.option("--trials", type=click.IntRange(1), default=2000, help="Simulated reports behind each figure.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(games: int, trials: int, seed: int) -> None:
    """Print how often the tests reject, and how often the intervals cover the truth."""
    tasks = generate_scenarios(games, seed=seed, like="varied")
    results = [[play(task, team).metrics() for task in tasks] for team in TEAMS]
    real = {
        name: np.array([[getattr(game, name) for game in own] for own in results], float)
        for name in (*FIGURES, "success_rate", "vps")
    }
    rng = np.random.default_rng(seed)
    for section in (_tests, _pools, _correlations):
        section(real, trials, rng)
        click.echo()


def _tests(real: Mapping[str, Grid], trials: int, rng: np.random.Generator) -> None:
    def row(case: str, name: str, found: Callable[[Grid], bool]) -> None:
        rates = [fmean(found(_resampled(real[name], count, rng)) for _ in range(trials)) for count in TASKS]
        _row([case, f"`{name}`"], rates)

    def equal_means(sample: Grid) -> bool:
        return any(_rejections(sample - means, _reported))

    def failing(sample: Grid) -> bool:
        return any(_rejections(rng.permuted(sample, axis=0) - loss * (rng.random(sample.shape) < FAILING), _reported))

    def planted(sample: Grid) -> bool:
        sample = rng.permuted(sample, axis=0)
        sample[0] += spread
        return _rejections(sample, _reported)[0]

    _head(["case", "figure", *(f"{count} tasks" for count in TASKS)])
    for name in FIGURES:
        row("shuffled", name, lambda sample: any(_rejections(rng.permuted(sample, axis=0), _reported)))
    for name in FIGURES:
        row("shuffled, t test alone", name, lambda sample: any(_rejections(rng.permuted(sample, axis=0), _plain_t)))
    # These teams hardly ever fail, so failures are added. One costs a point of score, and one meeting in five.
    for name in ("score", "success_rate"):
        loss = 1 if name == "score" else 0.2
        row("shuffled, rare failures", name, failing)
    for name in FIGURES:
        means = real[name].mean(axis=1, keepdims=True)
        row("equal means", name, equal_means)
    for name in FIGURES:
        spread = _spread(real[name])
        row("planted", name, planted)


def _pools(real: Mapping[str, Grid], trials: int, rng: np.random.Generator) -> None:
    """A seed's game is that of a random team, plus the seed's own effect."""
    scores = real["score"]

    def method(sample: Grid, seeds: int, spread: float) -> Grid:
        games = np.take_along_axis(sample, rng.integers(len(sample), size=(seeds, sample.shape[1])), axis=0)
        return games + rng.normal(0, spread, (seeds, 1))

    _head(["seeds", "spread of seeds", "covered", "covered, ignoring seeds", "two equal pools differ"])
    for seeds in (3, 5):
        for ratio in (0, 0.2, 1):
            outcomes = []
            for _ in range(trials):
                sample = _resampled(scores, 45, rng)
                ours, theirs = (method(sample, seeds, ratio * _spread(scores)) for _ in range(2))
                covered = (
                    _covers(each, scores.mean()) for each in (mean_of(ours), t_interval(list(ours.mean(axis=0))))
                )
                outcomes.append([*covered, (difference_of(ours, theirs).p or 0) <= LEVEL])
            _row([str(seeds), str(ratio)], list(np.mean(outcomes, axis=0)))


def _correlations(real: Mapping[str, Grid], trials: int, rng: np.random.Generator) -> None:
    """The truth is the correlation on all the tasks that were played."""
    whole = real["success_rate"] == 1
    _head(["across", *(f"{count} tasks" for count in TASKS[1:])])
    for across, correlate in (("teams", across_teams), ("games", within_tasks)):
        x, y = (
            real[name] if across == "teams" else np.where(whole, real[name], np.nan) for name in ("vps", "excess_cost")
        )
        if (truth := correlate(x, y)) is None:
            raise click.ClickException("the games do not vary; play more of them")
        rates = []
        for count in TASKS[1:]:
            found = (correlate(x[:, tasks], y[:, tasks]) for tasks in rng.integers(x.shape[1], size=(trials, count)))
            covered = [_covers(each, truth.mean) for each in found if each and each.low is not None]
            rates.append(fmean(covered) if covered else np.nan)
        _row([across], rates)


def _resampled(games: Grid, count: int, rng: np.random.Generator) -> Grid:
    return games[:, rng.integers(games.shape[1], size=count)]


def _spread(games: Grid) -> float:
    """The standard deviation between the teams' games on one task."""
    return float(np.sqrt(games.var(axis=0, ddof=1).mean()))


def _rejections(sample: Grid, test: _Test) -> list[bool]:
    return [p is not None and p <= LEVEL for p in holm([test(*pair) for pair in combinations(sample, 2)])]


def _reported(ours: Grid, theirs: Grid) -> float | None:
    return difference_of(ours[None], theirs[None]).p


def _plain_t(ours: Grid, theirs: Grid) -> float:
    gaps = ours - theirs
    error = gaps.std(ddof=1) / np.sqrt(len(gaps))
    return float(2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / error) if error else not gaps.any())


def _covers(estimate: Estimate, truth: float) -> bool:
    return estimate.low is not None and estimate.high is not None and estimate.low <= truth <= estimate.high


def _head(headings: Sequence[str]) -> None:
    click.echo(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")


def _row(labels: Sequence[str], rates: Sequence[float]) -> None:
    click.echo(f"| {' | '.join([*labels, *(f'{rate:.1%}' for rate in rates)])} |")


if __name__ == "__main__":
    run_command(main)
