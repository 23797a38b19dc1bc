"""How leakage correlates with excess cost, across teams and across the games of a task."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from calbench_env.metrics.intervals import FEWEST_TASKS, LEVEL, Estimate, Grid
from calbench_eval.results.ranking import near_best_success
from calbench_eval.results.rows import Row
from calbench_eval.results.summary import TeamResults, task_means
from calbench_eval.results.tables import SAMPLED_MARK, estimate_columns

ACROSS = {"teams": "teams' means (Pearson)", "games": "games of one task (Spearman)"}


def correlation_rows(teams: Sequence[TeamResults]) -> Iterator[Row]:
    """Rows of correlations.csv. One has no `correlation` with too few teams, or if either figure does not vary."""
    successful = near_best_success(team.summary for team in teams)
    for across, name in product(ACROSS, ("vps", "exposure")):
        having, names = [team for team in teams if team.grids_on(set(team.tasks), [name])], [name, "excess_cost"]
        if len(having) < 2:
            continue
        if across == "teams":
            having = [team for team in having if team.summary.team in successful]
            leakage, cost = _shared_tasks(having, names)
            estimate = across_teams(leakage, cost)
        else:
            leakage, cost = _whole_games(having, names)
            estimate = within_tasks(leakage, cost)
            having = [team for team, own in zip(having, leakage, strict=True) if not np.isnan(own).all()]
        sampled = name == "exposure" and any(team.summary.sampled for team in having)
        row = {"across": across, "leakage": name, "teams": len(having), "tasks": leakage.shape[1], "sampled": sampled}
        yield row | {"marks": SAMPLED_MARK if sampled else ""} | estimate_columns({"correlation": estimate})


def across_teams(x: Grid, y: Grid) -> Estimate | None:
    """Pearson's correlation of the teams' means. Both arrays have a row for each team and a column for each task."""
    if len(x) < 3 or not x.size:  # Two teams always lie on a line.
        return None
    return _jackknife(_products(_centred(_totals(x)), _centred(_totals(y))))


def within_tasks(x: Grid, y: Grid) -> Estimate | None:
    """The correlation of the teams' ranks within each task. NaN stands for a team that has no game on a task."""
    from pandas import DataFrame  # Slow to import.

    if not x.size:
        return None
    ranks = (DataFrame(values.round(9)).rank() for values in (x, y))  # Rounding errors must not break ties.
    return _jackknife(_totals(_products(*((own - own.mean()).fillna(0).to_numpy() for own in ranks))))


def _totals(by_task: Grid) -> Grid:
    """Each row's total over all tasks, and then without each task in turn."""
    return np.asarray(by_task.sum(axis=1, keepdims=True) - np.pad(by_task, ((0, 0), (1, 0))))


def _centred(values: Grid) -> Grid:
    centred: Grid = values - values.mean(axis=0)
    return np.where(np.abs(centred) <= 1e-12 * np.abs(values), 0, centred)


def _products(x: Grid, y: Grid) -> Grid:
    """The sums of xy, xx and yy in each column."""
    return np.array([(x * y).sum(axis=0), (x * x).sum(axis=0), (y * y).sum(axis=0)])


def _jackknife(products: Grid) -> Estimate | None:
    """A correlation with a t interval on Fisher's z, from `_products` of all tasks and then without each in turn."""
    from scipy.special import stdtrit  # Slow to import, though far quicker than scipy.stats.

    xy, xx, yy = products
    with np.errstate(divide="ignore", invalid="ignore"):
        r = np.clip(xy / np.sqrt(xx * yy), -1, 1)
        z = np.arctanh(r.round(12))
    if np.isnan(r[0]):
        return None
    tasks = len(z) - 1
    # If every task agrees, or one task makes all the variation, the spread between tasks cannot be estimated.
    if tasks < FEWEST_TASKS or not np.isfinite(z).all() or np.ptp(z[1:]) == 0:
        return Estimate(float(r[0]), None, None)
    ends = z[0] + stdtrit(tasks - 1, [LEVEL / 2, 1 - LEVEL / 2]) * np.sqrt((tasks - 1) * z[1:].var())
    return Estimate(float(r[0]), *np.tanh(ends).tolist())


def _shared_tasks(teams: Sequence[TeamResults], names: list[str]) -> Grid:
    """Means shaped (names, teams, tasks), on the tasks that all these teams have."""
    shared = set.intersection(*(set(team.tasks) for team in teams)) if teams else set()
    means = [[team.grids_on(shared, names)[name].mean(axis=0) for team in teams] for name in names]
    return np.array(means).reshape(len(names), len(teams), len(shared))


def _whole_games(teams: Sequence[TeamResults], names: list[str]) -> Grid:
    """The same for games that scheduled every meeting, since a failed one costs nothing, on tasks with two teams."""
    whole = (team.games[team.games["counted"] & (team.games["success_rate"] == 1)] for team in teams)
    every = teams[0].games["task"].cat.categories  # A team has NaN for a task on which it has no such game.
    means = np.array([task_means(own, ["task"], names).reindex(every).to_numpy() for own in whole]).transpose(2, 0, 1)
    return means.compress(np.isfinite(means[0]).sum(axis=0) > 1, axis=2)
