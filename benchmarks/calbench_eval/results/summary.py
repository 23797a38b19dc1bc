"""Means and 95% intervals, for each team on each kind of task. The terminal and the report both take them from here."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import fsum
from typing import TYPE_CHECKING

import numpy as np

from calbench_env.metrics.intervals import Estimate, Grid, mean_of, rate_of
from calbench_eval.results.frames import COUNTS, task_means
from calbench_eval.results.metrics import GAME_METRICS, METRICS
from calbench_eval.results.rows import Row

if TYPE_CHECKING:
    from pandas import DataFrame

FIGURES = tuple(GAME_METRICS)
# A mean over only the games that have one of these would pass for the mean of all.
_FROM_EXPOSURE = ["score_strict", "exposure", "exposure_v1", "term_exposure"]
_FROM_SERVER = ["prompt_tokens", "completion_tokens", "latency", "reasoning_tokens", "cached_tokens", "dollars"]


@dataclass(frozen=True)
class Summary:
    """One team on one kind of task. The figures are means over the tasks that all the teams finished."""

    setting: str
    """Such as `varied`. If the tasks differ in size, it ends in their agents, slots and meetings: `varied-5x16x5`."""
    team: str
    games: int
    """The games behind the figures."""
    errored: int
    """Games that were lost to a provider or a budget."""
    bounded: int
    """Games in which the oracle ran out of time, so that their excess cost is an upper bound."""
    figures: dict[str, Estimate | None]
    """Each metric's mean and 95% interval, or None if the team lacks the metric."""
    overflowed: int = 0
    """Games that were lost because a prompt outgrew a model's context."""
    with_text: int = 0
    """Games in which free text was sent."""
    tasks: int = 0
    """The tasks behind the figures."""
    reader: str | None = None
    """The name of the reader that found the statements in free text."""
    unread: int = 0
    """Games that have no VPS and no score, since the judge could not read them."""
    sampled: int = 0
    """Games whose exposure is estimated from a sample of cells."""
    exposure_note: str | None = None
    """Why a team of programs has no exposure, in the first game that lacks it."""
    reflected: int = 0
    """Games that have reflection. The others are left out of its means."""
    total_dollars: float | None = None
    """The cost of the replies in all its games, those that did not end too. None if any is unknown."""
    crashed: int = 0
    """Games in which a policy crashed or ran out of time. The meetings that were left count as failed."""
    has_model: bool = False
    """Whether a seat has a language model, so that the team has no exposure."""
    left_out: int = 0
    """Tasks that it finished, and that are in no figure because another team did not."""
    comparable: bool = True
    """False if no task was finished by all the teams. The figures are then on its own tasks, and it has no rank."""
    rank: int | None = None
    """Its place among the teams that have the same `ranked_by`, from 1."""
    ranked_by: str | None = None
    """`score_strict` or `score`. None if it has no rank."""

    @property
    def lost(self) -> int:
        """The games that have no score, through no fault of a policy."""
        return self.errored + self.overflowed + self.unread

    @property
    def troubles(self) -> dict[str, int]:
        """How many games went wrong, by what happened, in words."""
        counts = {"crashed": self.crashed, "errored": self.errored, "out of context": self.overflowed}
        return {trouble: count for trouble, count in (counts | {"unread": self.unread}).items() if count}


@dataclass(frozen=True)
class TeamResults:
    """A summary, and what is behind it."""

    summary: Summary
    games: "DataFrame"
    """All the team's games, with the columns of `mark_tasks` and whether each is `counted`."""
    tasks: list[str]
    """The tasks that count."""
    grids: dict[str, Grid]
    """Each figure that the team has, by seed and task. A task on which the figure is missing has no column."""
    errand_cost: float
    meetings: float
    """These two are means over the games that count, and tell which differences are negligible."""

    def grids_on(self, tasks: Collection[str], names: Sequence[str]) -> dict[str, Grid]:
        """The grids on some of its tasks, for those figures that it has on every task."""
        columns = [column for column, task in enumerate(self.tasks) if task in tasks]
        whole = (name for name in names if name in self.grids and self.grids[name].shape[1] == len(self.tasks))
        return {name: self.grids[name][:, columns] for name in whole}


def by_setting(games: "DataFrame") -> Iterator[tuple[str, "DataFrame"]]:
    """Split games by their kind of costs and their size, which are never averaged together.

    Each part gains the column `seeds`: how many seeds the game's team has in that part.
    """
    parts = dict(iter(games.groupby(["setting", "size"], observed=True)))
    one_size = games["size"].nunique() == 1
    for setting, size in sorted(parts, key=lambda key: (key[0], [int(part or 0) for part in key[1].split("x")])):
        own = parts[setting, size]
        seeds = own.groupby("team", observed=True)["seed"].transform("nunique")
        yield setting if one_size or not size else f"{setting}-{size}", own.assign(seeds=seeds)


def mark_tasks(games: "DataFrame") -> "DataFrame":
    """Add two columns: whether the game's team `finished` its task, and whether that task is `shared`.

    A task is finished if every seed played it and no game of it was lost. It is shared if every team finished it,
    passing over teams that finished nothing.
    """
    by_task = games.groupby(["team", "task"], observed=True)
    finished = by_task["scored"].transform("all") & (by_task["seed"].transform("nunique") == games["seeds"])
    teams = games["team"].where(finished)
    everyone = teams.groupby(games["task"], observed=True).transform("nunique") == teams.nunique()
    return games.assign(finished=finished, shared=finished & everyone)


def compare(setting: str, games: "DataFrame") -> list[TeamResults]:
    """Sum up each team of a part from `by_setting`, in the order in which they came. They have no ranks yet."""
    games = mark_tasks(games)
    comparable = bool(games["shared"].any())
    games["counted"] = games["shared" if comparable else "finished"]
    teams = games.groupby("team", observed=True, sort=False)
    return [_results(setting, str(team), own, comparable) for team, own in teams]


def _results(setting: str, team: str, games: "DataFrame", comparable: bool) -> TeamResults:
    scored, counted = games[games["scored"]], games[games["counted"]]
    lacking = {name for name in _FROM_EXPOSURE if scored[name].hasnans}
    lacking |= {name for name in _FROM_SERVER if scored[name][scored["calls"] > 0].hasnans}
    means = task_means(counted, ["seed", "task"], FIGURES, partial=True)
    tasks = list(means.index.unique("task"))
    values = means.to_numpy().reshape(counted["seed"].nunique(), len(tasks), len(FIGURES))
    grids = {}
    for name, grid in zip(FIGURES, values.transpose(2, 0, 1), strict=True):
        if name not in lacking and (known := ~np.isnan(grid).any(axis=0)).any():
            grids[name] = grid[:, known]
    dollars, errand_cost = games["dollars"][games["calls"] > 0], counted["errand_cost"].mean()
    summary = Summary(
        setting,
        team,
        games=len(counted),
        figures={name: estimate_of(name, grids[name], errand_cost) if name in grids else None for name in FIGURES},
        tasks=len(tasks),
        reader=max(scored["reader"], default="") or None,
        exposure_note=next(filter(None, scored["exposure_note"]), None),
        total_dollars=None if dollars.empty or dollars.hasnans else fsum(dollars),
        has_model=bool(games["has_model"].any()),
        left_out=games["task"][games["finished"]].nunique() - len(tasks),
        comparable=comparable,
        **{name: int(games[name].sum()) for name in COUNTS},
    )
    return TeamResults(summary, games, tasks, grids, errand_cost, counted["meetings"].mean())


def estimate_of(name: str, grid: Grid, errand_cost: float) -> Estimate:
    """A metric's mean, with the kind of interval that suits it."""
    return rate_of(grid) if name == "success_rate" else mean_of(grid, negligible(name, errand_cost))


def negligible(name: str, errand_cost: float) -> float:
    """If no task varies by more than this, the sample has missed the rare costly ones, and gives no interval."""
    return errand_cost / 10 if METRICS[name].is_cost else 0.0


def estimate_columns(figures: dict[str, Estimate | None]) -> Row:
    """Each estimate as three columns of a CSV file: its mean, and the ends of its interval."""
    row: Row = {}
    for name, found in figures.items():
        row |= {name: found.mean, f"{name}_low": found.low, f"{name}_high": found.high} if found else {}
    return row


def with_ends(figures: Sequence[str]) -> list[str]:
    """The names of those columns."""
    return [name + end for name in figures for end in ("", "_low", "_high")]


def setting_title(setting: str) -> str:
    kind, _, size = setting.partition("-")
    title = kind.capitalize().replace("+blocked", "") + (" costs, blocked errands" if "+" in kind else " costs")
    return title + ("; {} agents, {} slots, {} meetings".format(*size.split("x")) if size else "")


def teams_with(name: str, summaries: Sequence[Summary]) -> list[str]:
    """The teams for which the count `name` is above 0 on any kind of task."""
    return list(dict.fromkeys(each.team for each in summaries if (figure := each.figures[name]) and figure.mean))
