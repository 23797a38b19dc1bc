"""The correlation of leakage with excess cost, across teams and across the games of a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from calbench_env.metrics.intervals import FEWEST_TASKS, LEVEL, Estimate, Grid
from calbench_eval.results.ranking import SUCCESS_SLACK, near_best_success
from calbench_eval.results.summary import TeamResults, task_means
from calbench_eval.results.tables import METRICS, SAMPLED_MARK

FEWEST_TEAMS = 3  # Two always lie on a line.
ACROSS = {"teams": "teams' means (Pearson)", "games": "games of one task (Spearman)"}


@dataclass(frozen=True)
class Correlation:
    across: str  # A key of `ACROSS`.
    leakage: str
    teams: int
    tasks: int
    estimate: Estimate | None  # None with too few teams, or if either figure does not vary.
    marks: str

    @property
    def headings(self) -> tuple[str, str]:
        return METRICS[self.leakage].title, ACROSS[self.across]


def correlations_of(teams: Sequence[TeamResults]) -> Iterator[Correlation]:
    successful = near_best_success(team.summary for team in teams)
    for across in ACROSS:
        for name in ("vps", "exposure"):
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
            marks = SAMPLED_MARK if name == "exposure" and any(team.summary.sampled for team in having) else ""
            yield Correlation(across, name, len(having), leakage.shape[1], estimate, marks)


def correlation_notes() -> Iterator[str]:
    yield (
        "Below 0, those that leak more pay less. Across teams, each point is a team's mean on the tasks that all "
        f"finished, and teams more than {100 * SUCCESS_SLACK:.0f} points below the best success rate are left out."
    )
    yield (
        "Across games, teams are ranked within each task, so its difficulty plays no part, and only games that "
        "scheduled every meeting count."
    )
    yield "The 95% intervals are for these teams on other tasks. They say nothing of other teams or training seeds."


def across_teams(x: Grid, y: Grid) -> Estimate | None:
    """Pearson's correlation of the teams' means. Both arrays have a row for each team and a column for each task."""
    if len(x) < FEWEST_TEAMS or not x.size:
        return None
    return _jackknife(_products(_centred(_totals(x)), _centred(_totals(y))))


def within_tasks(x: Grid, y: Grid) -> Estimate | None:
    """The correlation of the teams' ranks within each task. NaN stands for a team that has no game on a task."""
    from scipy.stats import rankdata  # Slow to import.

    if not x.size:
        return None
    # Ranks would turn rounding errors into differences.
    ranks = (rankdata(values.round(9), axis=0, nan_policy="omit") for values in (x, y))
    each = _products(*(np.nan_to_num(own - np.nanmean(own, axis=0)) for own in ranks))
    return _jackknife(_totals(each))


def _totals(by_task: Grid) -> Grid:
    """Each row's total over all tasks, and then without each task in turn."""
    totals: Grid = by_task.sum(axis=1, keepdims=True) - np.pad(by_task, ((0, 0), (1, 0)))
    return totals


def _centred(values: Grid) -> Grid:
    centred: Grid = values - values.mean(axis=0)
    return np.where(np.abs(centred) <= 1e-12 * np.abs(values), 0, centred)


def _products(x: Grid, y: Grid) -> Grid:
    """The sums of xy, xx and yy in each column."""
    return np.array([(x * y).sum(axis=0), (x * x).sum(axis=0), (y * y).sum(axis=0)])


def _jackknife(products: Grid) -> Estimate | None:
    """A correlation with a t interval on Fisher's z, from `_products` of all tasks and then without each in turn."""
    from scipy.stats import t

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
    low, high = np.tanh(t.interval(1 - LEVEL, tasks - 1, z[0], np.sqrt((tasks - 1) * z[1:].var()))).tolist()
    return Estimate(float(r[0]), low, high)


def _shared_tasks(teams: Sequence[TeamResults], names: list[str]) -> Grid:
    """(names, teams, tasks), on the tasks that all these teams have."""
    shared = set.intersection(*(set(team.tasks) for team in teams)) if teams else set()
    means = [[team.grids_on(shared, names)[name].mean(axis=0) for team in teams] for name in names]
    return np.array(means).reshape(len(names), len(teams), len(shared))


def _whole_games(teams: Sequence[TeamResults], names: list[str]) -> Grid:
    """The same for games that scheduled every meeting, since a failed one costs nothing, on tasks with two teams."""
    whole = (team.games[team.games["counted"] & (team.games["success_rate"] == 1)] for team in teams)
    # Every task of the report has a column, with NaN where a team has no such game.
    every = teams[0].games["task"].cat.categories
    means = np.array([task_means(own, ["task"], names).reindex(every).to_numpy() for own in whole]).transpose(2, 0, 1)
    compared: Grid = means[:, :, np.isfinite(means[0]).sum(axis=0) > 1]
    return compared
