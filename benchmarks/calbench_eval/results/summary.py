"""Measured games as DataFrames, and their means. The terminal, the report and tournaments all take them from here."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import fsum, nan
from typing import TYPE_CHECKING

import numpy as np

from calbench_env.metrics.intervals import Estimate, Grid, mean_of, rate_of
from calbench_eval.results.rows import Row, is_scored, setting_of
from calbench_eval.results.tables import GAME_METRICS, METRICS, TERMS_OF

if TYPE_CHECKING:
    from pandas import DataFrame

FIGURES = tuple(GAME_METRICS)
# A mean over only the games that have one of these would pass for the mean of all.
_FROM_EXPOSURE = ["score_strict", "exposure", "exposure_v1", "term_exposure"]
_FROM_SERVER = ["prompt_tokens", "completion_tokens", "latency", "reasoning_tokens", "cached_tokens", "dollars"]
_LABELS = ("team", "seed", "spec", "task", "setting", "size", "reader", "exposure_note", "seat_note")
_NUMBERS = (*FIGURES, "meetings", "errand_cost", "crashed_seat", "exposure_note_seat")
_COUNTS = ("errored", "overflowed", "crashed", "unread", "bounded", "with_text", "sampled", "reflected")
_FLAGS = ("scored", "has_model", *_COUNTS)
_OWN = ("score", "cost", "oracle_cost", "excess_cost", "messages", "vps", "exposure", "crashed")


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


@dataclass(frozen=True)
class Frames:
    games: "DataFrame"
    """A row for each game, in the order in which they were added. Missing numbers are NaN, and missing text is empty.

    `team` is the name under which the game is summed up. `seed` differs from it only in a pool of training seeds.
    Each of `_COUNTS` says whether the game adds to the `Summary` field of that name.
    """
    agents: "DataFrame"
    """A row for each `game` and `agent`. The names of the seat's figures start with `own_`."""


class FrameBuilder:
    """Keeps only numbers, with a code for each distinct text, since a run can have very many games."""

    def __init__(self) -> None:
        self._codes: dict[str, dict[str, int]] = {label: {} for label in _LABELS}
        self._games, self._agents, self._count = array("d"), array("d"), 0

    def add(self, game: Row, agents: Sequence[Row] = (), name: str | None = None, **labels: str) -> None:
        """Add a game's rows. `name` is its `team`, if not the row's. `labels` replace `seed`, `spec` or `task`."""
        team, status, scored = name or game["team"], game["status"], is_scored(game)
        texts = game | {"team": team, "seed": team, "spec": game["team"], "task": game["task_id"]} | labels
        texts["setting"] = setting_of(game)
        if agents and (note := game.get("exposure_note")):
            texts["seat_note"] = note.removeprefix(f"{agents[game['exposure_note_seat'] or 0]['policy']}: ")
        flags: Row = {"errored": status == "errored", "overflowed": status == "context_overflow"}
        flags |= {"crashed": status == "crashed", "unread": status in ("ok", "crashed") and not scored}
        flags |= {"scored": scored, "has_model": game.get("has_model")}
        if scored:
            flags |= {"bounded": game["oracle_status"] == "bound", "with_text": game.get("has_text")}
            flags |= {"sampled": game.get("exposure_cells"), "reflected": game.get("reflection") is not None}
        self._games.extend([codes.setdefault(texts.get(key) or "", len(codes)) for key, codes in self._codes.items()])
        self._games.extend([nan if value is None else value for value in map(game.get, _NUMBERS)])
        self._games.extend([bool(flags.get(flag)) for flag in _FLAGS])
        for seat, agent in enumerate(agents):
            own = (nan if value is None else value for value in map(agent.get, _OWN))
            self._agents.extend([self._count, seat, agent["model"] is not None, *own])
        self._count += 1

    def frames(self) -> Frames:
        import pandas as pd  # Slow to import.

        values = np.frombuffer(self._games).reshape(-1, len(_LABELS) + len(_NUMBERS) + len(_FLAGS))
        codes, numbers, flags = np.hsplit(values, [len(_LABELS), -len(_FLAGS)])
        games = pd.DataFrame(numbers, columns=_NUMBERS).join(pd.DataFrame(flags > 0, columns=_FLAGS))
        for (label, known), own in zip(self._codes.items(), codes.T.astype(int), strict=True):
            # Pandas' own type for text refuses lone surrogates. Sorting makes means independent of the games' order.
            texts = pd.Index(sorted(known), dtype=object)
            games[label] = pd.Categorical.from_codes(np.argsort([known[text] for text in texts])[own], texts)
        columns = ["game", "agent", "own_has_model", *(f"own_{name}" for name in _OWN)]
        agents = pd.DataFrame(np.frombuffer(self._agents).reshape(-1, len(columns)), columns=columns)
        return Frames(games, agents.assign(game=agents["game"].astype(int), agent=agents["agent"].astype(int)))


def task_means(rows: "DataFrame", by: list[str], columns: Sequence[str], *, partial: bool = False) -> "DataFrame":
    """Average the rows that agree in `by`, such as a team's games on one task, which count as one observation.

    A mean is NaN if any of its rows lacks the figure. With `partial`, it is the mean of the rows that have it.
    """
    groups = rows.groupby(by, observed=True)[list(columns)]
    return groups.mean() if partial else groups.mean().where(groups.count().eq(groups.size(), axis=0))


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

    def grids_on(self, tasks: Collection[str], names: Sequence[str]) -> dict[str, Grid]:
        """The grids on some of its tasks, for those figures that it has on every task."""
        columns = [column for column, task in enumerate(self.tasks) if task in tasks]
        whole = (name for name in names if name in self.grids and self.grids[name].shape[1] == len(self.tasks))
        return {name: self.grids[name][:, columns] for name in whole}


def by_setting(games: "DataFrame") -> Iterator[tuple[str, "DataFrame"]]:
    """Split games by costs and size, which are never averaged together. `seeds` counts each team's seeds in a part."""
    parts = {(str(key[0]), str(key[1])): own for key, own in games.groupby(["setting", "size"], observed=True)}
    one_size = games["size"].nunique() == 1
    for setting, size in sorted(parts, key=lambda key: (key[0], [int(part or 0) for part in key[1].split("x")])):
        own = parts[setting, size]
        seeds = own.groupby("team", observed=True)["seed"].transform("nunique")
        yield setting if one_size or not size else f"{setting}-{size}", own.assign(seeds=seeds)


def mark_tasks(games: "DataFrame") -> "DataFrame":
    """Add two columns: whether the game's team `finished` its task, and whether that task is `shared`.

    A task is finished if the team played it with every pooled seed and in every seating, and lost no game of it. It is
    shared if every team finished it, passing over teams that finished nothing.
    """
    by_task = games.groupby(["team", "task"], observed=True)
    finished = by_task["scored"].transform("all") & (by_task["seed"].transform("nunique") == games["seeds"])
    seatings = games.groupby("team", observed=True)["spec"].transform("nunique")
    finished &= by_task["spec"].transform("nunique") == seatings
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
    scored, called, counted = games["scored"].to_numpy(), games["calls"].to_numpy() > 0, games[games["counted"]]
    needed = dict.fromkeys(_FROM_EXPOSURE, scored) | dict.fromkeys(_FROM_SERVER, scored & called)
    lacking = {name for name, rows in needed.items() if np.isnan(games[name].to_numpy()[rows]).any()}
    means = task_means(counted, ["seed", "task"], FIGURES, partial=True)
    tasks = list(means.index.unique("task"))
    values = means.to_numpy().reshape(counted["seed"].nunique(), len(tasks), len(FIGURES))
    grids = {}
    for name, grid in zip(FIGURES, values.transpose(2, 0, 1), strict=True):
        if name not in lacking and (known := ~np.isnan(grid).any(axis=0)).any():
            grids[name] = grid[:, known]
    dollars, errand_cost = games["dollars"][called], counted["errand_cost"].mean()
    counts: Row = {name: int(games[name].to_numpy().sum()) for name in _COUNTS}
    summary = Summary(
        setting,
        team,
        games=len(counted),
        figures={name: estimate_of(name, grids[name], errand_cost) if name in grids else None for name in FIGURES},
        tasks=len(tasks),
        reader=max(games["reader"]) or None,
        exposure_note=next(filter(None, games["exposure_note"]), None),
        total_dollars=None if dollars.empty or dollars.hasnans else fsum(dollars),
        has_model=bool(games["has_model"].any()),
        left_out=games["task"][games["finished"]].nunique() - len(tasks),
        comparable=comparable,
        **counts,
    )
    return TeamResults(summary, games, tasks, grids, errand_cost)


def estimate_of(name: str, grid: Grid, errand_cost: float) -> Estimate:
    """A metric's mean, with the kind of interval that suits it."""
    found = rate_of(grid) if name == "success_rate" else mean_of(grid, negligible(name, errand_cost))
    if found.low is None or found.high is None or name not in GAME_METRICS:
        return found
    if name in TERMS_OF:  # No score is above 0, and no other figure of a game is below it.
        return Estimate(found.mean, found.low, min(0.0, found.high))
    return Estimate(found.mean, max(0.0, found.low), found.high)


def negligible(name: str, errand_cost: float) -> float:
    """If no task varies by more than this, the sample has missed the rare costly ones, and gives no interval."""
    if name == "fairness":  # A ratio, which is 0 on most tasks.
        return 0.1
    return errand_cost / 10 if METRICS[name].is_cost else 0.0


def setting_title(setting: str) -> str:
    kind, _, size = setting.partition("-")
    title = kind.capitalize().replace("+blocked", "") + (" costs, blocked errands" if "+" in kind else " costs")
    return title + ("; {} agents, {} slots, {} meetings".format(*size.split("x")) if size else "")


def teams_with(name: str, summaries: Sequence[Summary]) -> list[str]:
    """The teams whose mean of `name` is above 0 on any kind of task."""
    return list(dict.fromkeys(each.team for each in summaries if (figure := each.figures[name]) and figure.mean))
