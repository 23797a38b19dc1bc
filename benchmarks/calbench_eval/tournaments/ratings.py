"""Ratings: what a seat adds to its team at mixed tables. docs/guides/tournaments.md gives the method."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import inf

import numpy as np
from numpy.typing import NDArray

from calbench_env.metrics.intervals import Estimate
from calbench_eval.results.ranking import NOT_MEASURED, SCORE, STRICT
from calbench_eval.tournaments.design import Design, Seating, effect_codes, has_full_rank, spec_of
from calbench_eval.tournaments.figures import OWN_FIGURES, TEAM_FIGURES, Floats, GameFigures, TaskMeans, estimates

RATING_OF = {STRICT: "rating", SCORE: "score_rating", "success_rate": "success_rating"}
RATING_FIGURES = (*RATING_OF.values(), *(f"own_{name}" for name in OWN_FIGURES))


@dataclass(frozen=True)
class Rating:
    """One policy at the mixed tables, on one kind of task."""

    setting: str
    policy: str
    tasks: int
    games: int
    """The games behind the figures in which it had a seat."""
    errored: int
    """Games at its tables that were lost, through no fault of a policy."""
    bounded: int
    crashed: int
    """Games at the mixed tables that it crashed. Those that another policy crashed are not counted here."""
    has_model: bool
    figures: dict[str, Estimate | None]
    """`rating` is what the policy adds to the team's strict score, against the mean of the programs that have one.

    `score_rating` and `success_rating` are the same for the score and the success rate, against the mean of all the
    policies. The names of its seats' own figures start with `own_`.
    """
    rank: int | None
    """Its place among the policies that have the same `ranked_by`, from 1."""
    ranked_by: str | None
    """`score_strict` if it is ranked on `rating`, `score` if on `score_rating`, and None if it has no rank."""
    why_unranked: str | None


def ratings(setting: str, design: Design, games: GameFigures) -> list[Rating]:
    """The ranked programs from the best to the worst, then the ranked models, and then the policies with no rank."""
    if not design.tables:
        return []
    tables = {seating: games.means(spec_of(seating)) for seating in design.tables}
    replayed = {seating: table for seating, table in tables.items() if _has(table, STRICT)}
    effects = {figure: _effects(design, games, figure) for figure in RATING_OF}
    strict = {policy for policy in design.policies if games.measures_exposure and policy not in games.with_model}
    found = []
    for policy in design.policies:
        figures = {RATING_OF[figure]: effect.get(policy) for figure, effect in effects.items()}
        figures |= estimates(OWN_FIGURES, _own_figures(policy, tables), "own_")
        figures["own_exposure"] = estimates(OWN_FIGURES, _own_figures(policy, replayed))["exposure"]
        own = [seating for seating in tables if policy in seating]
        tasks, specs = max(int(tables[seating].finished.sum()) for seating in own), list(map(spec_of, own))
        counts = tasks, *games.counts(specs), games.crashes(policy, specs)
        figure = STRICT if policy in strict else SCORE
        # Rounding lets policies that play alike share a rank.
        rivals = {
            name: round(each.mean, 9)
            for name, each in effects[figure].items()
            if figure == STRICT or name not in strict
        }
        rank = 1 + sum(mean > rivals[policy] for mean in rivals.values()) if policy in rivals else None
        place = (rank, figure, None) if rank else (None, None, _why_unranked(policy, figure, design, games, tasks))
        found.append(Rating(setting, policy, *counts, policy in games.with_model, figures, *place))
    return sorted(found, key=lambda each: (each.rank is None, each.ranked_by == SCORE, each.rank or inf))


def _why_unranked(policy: str, figure: str, design: Design, games: GameFigures, tasks: int) -> str:
    if policy in games.without_exposure:
        return games.without_exposure[policy]
    if not tasks:
        return "its tables have no task that all the seatings finished; repeat the run to finish it"
    if figure == SCORE:
        return "the finished tables cannot tell the policies apart; repeat the run to finish it"
    if set(design.policies) - games.with_model - games.without_exposure.keys() == {policy}:
        return "no other program has exposure; add one, or measure this one with calbench eval"
    if games.unmeasured:
        return NOT_MEASURED
    return (
        "the tables that have exposure cannot tell the programs apart; "
        "play cross-play or more --tables in another folder, or leave out the policies that have no exposure"
    )


def fitted_seatings(design: Design, games: GameFigures, figure: str) -> dict[Seating, TaskMeans]:
    """The mixed tables that have the figure. If some lack it and few are left, the seatings of cross-play join them."""

    def having(seatings: Iterable[Seating]) -> dict[Seating, TaskMeans]:
        found = {seating: games.means(spec_of(seating)) for seating in seatings}
        return {key: each for key, each in found.items() if each.finished.any() and _has(each, figure)}

    tables = having(design.tables)
    if len(tables) == len(design.tables):
        return tables
    both = tables | having(seating for pair in design.pairs for seating in design.rotations(*pair))
    policies = {name for seating in both for name in seating}
    return tables if len(tables) >= design.seats * (len(policies) + 1) else both


def _has(table: TaskMeans, figure: str) -> bool:
    return not np.isnan(table.team[:, TEAM_FIGURES.index(figure)]).any()


def _effects(design: Design, games: GameFigures, figure: str) -> dict[str, Estimate]:
    if not (tables := fitted_seatings(design, games, figure)):
        return {}
    finished = np.array([table.finished for table in tables.values()])
    values = np.array([table.team[:, TEAM_FIGURES.index(figure)] for table in tables.values()])
    return main_effects(list(tables), finished, values, balanced=set(tables) == set(design.tables))


def _own_figures(policy: str, tables: Mapping[Seating, TaskMeans]) -> Floats:
    """(tasks, OWN_FIGURES): the means over the policy's seats, but not in games that another policy crashed."""
    sums, seats = [], []
    for seating, table in tables.items():
        is_own = np.array(seating) == policy
        counted = table.finished & ~table.crashed[:, ~is_own].any(axis=1)
        sums.append(np.where(counted[:, None], table.own[:, is_own].sum(axis=1), 0))
        seats.append(counted * is_own.sum())
    if not (held := np.sum(seats, axis=0)).any():
        return np.empty((0, len(OWN_FIGURES)))
    means: Floats = np.sum(sums, axis=0)[held > 0] / held[held > 0, None]
    return means


def main_effects(
    tables: Sequence[Seating], finished: NDArray[np.bool_], values: Floats, balanced: bool = True
) -> dict[str, Estimate]:
    """Each policy's effect on `values`, which are (tables, tasks), by least squares with a fixed effect for each task.

    The result is empty if a finished game lacks its value, or if the finished games cannot tell the policies apart.
    `balanced` says that each policy has each seat equally often.
    """
    from scipy.special import stdtrit  # These are slow to import.
    from statsmodels.regression.linear_model import OLS

    played = _rateable(tables, [bool(tasks.any()) for tasks in finished])
    tables = [table for table, kept in zip(tables, played, strict=True) if kept]
    finished, values = finished[played], values[played]
    policies = sorted({name for table in tables for name in table})
    if len(policies) < 2 or np.isnan(values[finished]).any():
        return {}
    if (model := _model(tables, policies, balanced)) is None:
        return {}
    features, contrasts = model
    table, task = np.nonzero(finished)
    x, y = _less_task_means(features[table], task), _less_task_means(values[finished][:, None], task)[:, 0]
    if not has_full_rank(x):
        return {}
    fit = OLS(y, x, hasconst=False).fit()
    means = (contrasts @ fit.params).tolist()
    task_freedom, table_freedom = len(set(task.tolist())) - 1, len(tables) - features.shape[1] - 1
    if min(task_freedom, table_freedom) < 1:
        return {policy: Estimate(mean, None, None) for policy, mean in zip(policies, means, strict=True)}

    # Tasks and tables are both samples, so the variance is clustered both ways. The noise of single games is in
    # both parts, and is taken out of the second. That part vanishes once every seating is played.
    by_table, centred = np.bincount(table, fit.resid) / np.bincount(table), features - features.mean(axis=0)
    covariances = (
        fit.get_robustcov_results("cluster", groups=task).cov_params(),
        np.linalg.inv(centred.T @ centred) * by_table.var() * len(tables) / table_freedom,
        fit.cov_params(),
    )
    tasks_part, tables_part, games_part = (np.diag(contrasts @ each @ contrasts.T) for each in covariances)
    unplayed = 1 - len(tables) / len(policies) ** len(tables[0])
    parts = (
        (np.maximum(tasks_part, 0), task_freedom),
        (unplayed * np.maximum(tables_part - games_part, 0), table_freedom),
    )
    margins = np.sqrt(sum(stdtrit(freedom, 0.975) ** 2 * variance for variance, freedom in parts)).tolist()
    return {
        policy: Estimate(mean, mean - margin, mean + margin)
        for policy, mean, margin in zip(policies, means, margins, strict=True)
    }


def _rateable(tables: Sequence[Seating], played: list[bool]) -> list[bool]:
    """Leave out the tables of each policy that finished no game in some seat, since it would be rated on the others."""
    kept = list(compress(tables, played))
    in_each_seat = [set(seat) for seat in zip(*kept, strict=True)]
    partial = {name for table in kept for name in table if any(name not in seat for seat in in_each_seat)}
    if not partial:
        return played
    return _rateable(tables, [own and partial.isdisjoint(table) for table, own in zip(tables, played, strict=True)])


def _model(tables: Sequence[Seating], policies: Sequence[str], balanced: bool) -> tuple[Floats, Floats] | None:
    """Each table's features, and the matrix that turns their coefficients into each policy's effect.

    With enough tables, a policy has an effect for each seat, and its rating is their mean. A leader matters far more
    than a follower, so this explains much that would otherwise widen the interval. Tables that are not balanced must
    have such effects, or a policy would be rated on the seats that it happened to get.
    """
    seats, rows = len(tables[0]), np.array([list(map(policies.index, table)) for table in tables])
    codes, coding = effect_codes(rows, len(policies)), effect_codes(np.arange(len(policies)), len(policies))
    by_seat = codes.reshape(len(tables), -1)
    if len(tables) >= by_seat.shape[1] + (2 * seats if balanced else seats) and has_full_rank(by_seat):
        return by_seat, np.tile(coding, seats) / seats
    return (codes.sum(axis=1), coding) if balanced else None


def _less_task_means(values: Floats, task: NDArray[np.intp]) -> Floats:
    sums = np.zeros((task.max() + 1, values.shape[1]))
    np.add.at(sums, task, values)
    centred: Floats = values - sums[task] / np.bincount(task)[task, None]
    return centred
