"""Leaderboards and paired differences for each group of tasks, overall and by density and difficulty."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import inf

import numpy as np

from calbench_env.metrics.intervals import Estimate
from calbench_eval.analysis.correlations import Correlation, correlation_notes, correlations_of
from calbench_eval.analysis.inference import LEVEL, difference_of, holm, mean_of, rate_of
from calbench_eval.analysis.letters import letters_of
from calbench_eval.analysis.pools import Pools, TeamGames, games_by_team, pool_cautions
from calbench_eval.analysis.ranking import ranked
from calbench_eval.analysis.records import GameRecord
from calbench_eval.results.summary import FIGURES, Summary, SummaryBuilder, setting_of, setting_title

PAIRED = (
    *("score", "excess_cost", "vps", "messages", "vps_text", "score_with_text"),
    *("vps_words", "exposure", "vps_strict", "score_strict"),
    *("success_rate", "fairness", "fairness_cost"),
)
RANKED_BY = "score_strict"
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


@dataclass(frozen=True)
class PairedDifference:
    """The figures of `team` minus those of `other`, on the tasks that both finished."""

    team: str
    other: str
    tasks: int
    differences: dict[str, Estimate | None]
    """A figure is None if any game of either team lacks it, as when text is unread or exposure was not measured."""
    p: dict[str, float | None]
    """Each figure's two-sided p-value. None without the figure, or with only one task."""
    p_holm: dict[str, float | None]
    """The same, with Holm's correction over all the pairs of the leaderboard, for each figure apart."""

    def differs(self, figure: str) -> bool:
        return (p := self.p_holm[figure]) is not None and p <= LEVEL


@dataclass(frozen=True)
class Leaderboard:
    by: str
    """`all`, `density` or `difficulty`."""
    value: str | float | None
    summaries: list[Summary]
    """Sorted from the best strict score to the worst."""
    pairs: list[PairedDifference]
    """Each team compared with every team ranked above it."""
    same_tasks: bool
    """Whether the teams finished the same tasks, so that their means are comparable. Teams with none are ignored."""
    letters: dict[str, str]
    """Teams share a letter unless their strict scores differ by the corrected test. Teams with none are absent."""
    pools: Pools
    """The teams that each pooled row stands for."""
    finished: dict[str, int]
    """How many tasks are behind each team's figures."""


@dataclass(frozen=True)
class TaskGroup:
    """The games on tasks of one setting (such as `varied`) and one size, whose figures can be averaged together."""

    name: str
    title: str
    records: list[GameRecord]
    boards: list[Leaderboard]
    correlations: list[Correlation]

    @property
    def correlation_notes(self) -> list[str]:
        return list(correlation_notes(self.correlations))


def task_groups(records: Sequence[GameRecord], pools: Pools | None = None) -> list[TaskGroup]:
    grouped: dict[tuple[str, tuple[int, int, int]], list[GameRecord]] = {}
    for record in records:
        grouped.setdefault((setting_of(record.row), record.size), []).append(record)
    one_size = len({size for _, size in grouped}) == 1
    groups = []
    for (kind, size), own in sorted(grouped.items()):
        name = kind if one_size else f"{kind}-{'x'.join(map(str, size))}"
        title = setting_title(kind) + ("" if one_size else "; {} agents, {} slots, {} meetings".format(*size))
        playing = {record.team for record in own}
        present = {pool: [team for team in teams if team in playing] for pool, teams in (pools or {}).items()}
        board = _leaderboard("all", None, own, present)
        correlations = list(correlations_of(board.summaries, games_by_team(own, present)))
        groups.append(TaskGroup(name, title, own, [board, *_slices(own, present)], correlations))
    return groups


def pooling_gaps(groups: Sequence[TaskGroup], pools: Pools) -> Iterator[str]:
    """Describe the seeds and games that are missing from pooled rows."""
    for group in groups:
        present = group.boards[0].pools
        for name, teams in present.items():
            if len(teams) < len(pools[name]):
                yield f"{group.title}: only {len(teams)} of the {len(pools[name])} seeds of {name} played these tasks."
        yield from (f"{group.title}: {caution}" for caution in pool_cautions(group.records, present))


def _slices(records: Sequence[GameRecord], pools: Pools) -> Iterator[Leaderboard]:
    for by in ("density", "difficulty"):
        values = {record.row[by] for record in records}
        for value in sorted(values, key=lambda v: (v is None, _DIFFICULTIES.get(v, inf), v)) if len(values) > 1 else ():
            yield _leaderboard(by, value, [record for record in records if record.row[by] == value], pools)


def _leaderboard(by: str, value: str | float | None, records: Sequence[GameRecord], pools: Pools) -> Leaderboard:
    games = games_by_team(records, pools)
    summaries = ranked([_summary(team, own) for team, own in games.items()])
    pairs = _pairs({summary.team: games[summary.team] for summary in summaries})
    letters = letters_of(
        [summary.team for summary in summaries if summary.figures[RANKED_BY]],
        [(pair.team, pair.other) for pair in pairs if pair.differs(RANKED_BY)],
    )
    same_tasks = len({frozenset(own.tasks) for own in games.values() if own.tasks}) <= 1
    shown = {name: teams for name, teams in pools.items() if name in games}
    finished = {team: len(own.tasks) for team, own in games.items()}
    return Leaderboard(by, value, summaries, pairs, same_tasks, letters, shown, finished)


def _summary(team: str, games: TeamGames) -> Summary:
    builder = SummaryBuilder()
    for own in games.seeds:
        for record in own:
            if record.task in games.tasks or record.row["status"] != "ok":
                builder.add(record.row | {"task_id": record.task, "team": team})
    if len(games.seeds) == 1:
        return builder.summaries()[0]
    if not (found := builder.summaries()):  # Its seeds played different tasks.
        setting = next(setting_of(own[0].row) for own in games.seeds if own)
        return Summary(setting, team, games=0, errored=0, bounded=0, figures=dict.fromkeys(FIGURES))
    figures: dict[str, Estimate | None] = dict.fromkeys(found[0].figures)
    for name, estimate in found[0].figures.items():
        if estimate and (grid := games.figure(name)).size:
            figures[name] = rate_of(grid) if name == "success_rate" else mean_of(grid)
    return replace(found[0], figures=figures, tasks=len(games.tasks))


def _pairs(games: Mapping[str, TeamGames]) -> list[PairedDifference]:
    """Compare each team with those before it."""
    grids = {team: {name: own.figure(name) for name in PAIRED if own.has(name)} for team, own in games.items()}
    pairs = []
    for other, team in combinations(games, 2):
        ours, theirs = games[team].tasks, games[other].tasks
        if shared := [task for task in ours if task in theirs]:
            left, right = (np.array([own[task] for task in shared]) for own in (ours, theirs))
            pair = PairedDifference(team, other, len(shared), dict.fromkeys(PAIRED), dict.fromkeys(PAIRED), {})
            for name in grids[team].keys() & grids[other].keys():
                found = difference_of(grids[team][name].take(left, axis=1), grids[other][name].take(right, axis=1))
                pair.differences[name], pair.p[name] = found
            pairs.append(pair)
    for name in PAIRED:
        for pair, corrected in zip(pairs, holm([pair.p[name] for pair in pairs]), strict=True):
            pair.p_holm[name] = corrected
    return pairs
