"""Ratings: what a seat adds to its team at mixed tables. docs/guides/tournaments.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env.metrics.intervals import Estimate
from calbench_eval.tournaments.design import Design, Seating, effect_codes, has_full_rank, spec_of
from calbench_eval.tournaments.figures import OWN_FIGURES, TEAM_FIGURES, Floats, GameFigures, estimates

_RATED = {"rating": "score_strict", "score_rating": "score", "success_rating": "success_rate"}
RATING_FIGURES = (*_RATED, *(f"own_{name}" for name in OWN_FIGURES))


class Column(NamedTuple):
    name: str
    heading: str
    places: int


RATING_COLUMNS = (
    Column("rating", "rating", 3),
    Column("own_cost", "own cost", 1),
    Column("own_excess_cost", "own excess", 1),
    Column("own_vps_strict", "own strict VPS", 1),
    Column("own_messages", "own messages", 1),
)
"""The figures that the terminal, the page and the tables for papers show."""


@dataclass(frozen=True)
class Rating:
    """One policy at the mixed tables, on one kind of task."""

    setting: str
    policy: str
    tasks: int
    games: int
    """The finished games in which it had a seat."""
    errored: int
    bounded: int
    basis: str
    figures: dict[str, Estimate | None]
    """`rating` is what the policy adds to the team's strict score, against the mean of the tournament's policies.

    `score_rating` and `success_rating` are the same for the score and the success rate. The names of its seats' own
    figures start with `own_`.
    """


def ratings(setting: str, design: Design, games: GameFigures) -> list[Rating]:
    """From the best to the worst. A policy that finished no game in some seat has no rating, and goes last."""
    if not design.tables:
        return []
    specs = list(map(spec_of, design.tables))
    tables = list(map(games.means, specs))
    finished, team = np.array([table.finished for table in tables]), np.array([table.team for table in tables])
    effects = {
        name: main_effects(design.tables, finished, team[..., TEAM_FIGURES.index(figure)])
        for name, figure in _RATED.items()
    }
    found = []
    for policy in design.policies:
        is_own = [[name == policy for name in table] for table in design.tables]
        seats_held = np.sum(is_own, axis=1) @ finished
        # A table has zeros for a task that it did not finish.
        sums = np.sum([table.own[:, seats].sum(axis=1) for table, seats in zip(tables, is_own, strict=True)], axis=0)
        played = seats_held > 0
        figures = {name: effect.get(policy) for name, effect in effects.items()}
        figures |= estimates(OWN_FIGURES, sums[played] / seats_held[played, None], "own_")
        counts = games.counts(spec for spec, table in zip(specs, design.tables, strict=True) if policy in table)
        found.append(Rating(setting, policy, int(played.sum()), *counts, games.basis, figures))
    return sorted(found, key=lambda each: -rating.mean if (rating := each.figures["rating"]) else inf)


def main_effects(tables: Sequence[Seating], finished: NDArray[np.bool_], values: Floats) -> dict[str, Estimate]:
    """Each policy's effect on `values`, which are (tables, tasks), by least squares with a fixed effect for each task.

    The result is empty if a finished game lacks its value, or if the finished games cannot tell the policies apart.
    """
    from scipy.special import stdtrit  # These are slow to import.
    from statsmodels.regression.linear_model import OLS

    played = _rateable(tables, [bool(tasks.any()) for tasks in finished])
    tables = [table for table, kept in zip(tables, played, strict=True) if kept]
    finished, values = finished[played], values[played]
    policies = sorted({name for table in tables for name in table})
    if len(policies) < 2 or np.isnan(values[finished]).any():
        return {}
    features, contrasts = _model(tables, policies)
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


def _model(tables: Sequence[Seating], policies: Sequence[str]) -> tuple[Floats, Floats]:
    """Each table's features, and the matrix that turns their coefficients into each policy's effect.

    With enough tables, a policy has an effect for each seat, and its rating is their mean. A leader matters far more
    than a follower, so this explains much that would otherwise widen the interval.
    """
    seats, rows = len(tables[0]), np.array([list(map(policies.index, table)) for table in tables])
    codes, coding = effect_codes(rows, len(policies)), effect_codes(np.arange(len(policies)), len(policies))
    by_seat = codes.reshape(len(tables), -1)
    if len(tables) >= by_seat.shape[1] + 2 * seats and has_full_rank(by_seat):
        return by_seat, np.tile(coding, seats) / seats
    return codes.sum(axis=1), coding


def _less_task_means(values: Floats, task: NDArray[np.intp]) -> Floats:
    sums = np.zeros((task.max() + 1, values.shape[1]))
    np.add.at(sums, task, values)
    centred: Floats = values - sums[task] / np.bincount(task)[task, None]
    return centred
