"""Leaderboards and paired differences for each group of tasks, overall and by density and difficulty."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import inf

import numpy as np

from calbench_env.metrics.intervals import Estimate
from calbench_eval.analysis.correlations import Correlation, correlation_notes, correlations_of
from calbench_eval.analysis.inference import LEVEL, difference_of, holm, mean_of, rate_of
from calbench_eval.analysis.letters import letters_of
from calbench_eval.analysis.pools import Pools, TeamGames, games_by_team, pool_cautions
from calbench_eval.analysis.records import GameRecord, Row
from calbench_eval.results.ranking import Block, blocks_of, measures_exposure, ranking_notes, why_unranked, with_ranks
from calbench_eval.results.summary import FIGURES, Summary, SummaryBuilder, setting_of, setting_title, shared_tasks

PAIRED = (
    *("score_strict", "score", "success_rate", "excess_cost", "worst_excess"),
    *("exposure", "vps", "messages", "fairness", "fairness_cost"),
)
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


@dataclass(frozen=True)
class PairedDifference:
    """The figures of `team` minus those of `other`, on the tasks that all teams finished, or else that both did."""

    team: str
    other: str
    tasks: int
    ranked_by: str | None
    """The score that ranks both teams. None if they are not ranked against each other."""
    differences: dict[str, Estimate | None]
    """A figure is None if any game of either team lacks it, as a team with a model lacks exposure."""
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
    """The teams, block by block, and the best of each first."""
    mediator: Summary | None
    pairs: list[PairedDifference]
    """Each team compared with every team above it."""
    letters: dict[str, str]
    """Teams of a block share a letter unless the score that ranks them differs. Teams with no rank are absent."""
    pools: Pools
    """The teams that each pooled row stands for."""
    games: dict[str, TeamGames]
    """The games behind each team's figures."""

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for block in blocks_of(self.summaries, self.mediator) if block.entries]

    @cached_property
    def rows(self) -> list[Summary]:
        """Each team once, with the mediator in its place."""
        return _rows(self.blocks, self.mediator)

    @property
    def unranked(self) -> dict[str, str]:
        """The reason for each team that has no rank."""
        return why_unranked(self.summaries)

    @property
    def notes(self) -> list[str]:
        return list(ranking_notes(self.summaries, with_mediator=self.mediator is not None))

    def pair(self, team: str, other: str) -> PairedDifference | None:
        return next((pair for pair in self.pairs if (pair.team, pair.other) == (team, other)), None)

    def crashes(self, team: str) -> dict[int, int]:
        """How many of a team's games each seat's policy crashed."""
        seats = Counter(game.row.get("crashed_seat") for own in self.games[team].seeds for game in own)
        return {seat: seats[seat] for seat in sorted(seat for seat in seats if seat is not None)}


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


def task_groups(
    records: Sequence[GameRecord], pools: Pools | None = None, mediator: Mapping[str, Row] | None = None
) -> list[TaskGroup]:
    """`mediator` has its row for each task."""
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
        boards = [_leaderboard(*each, present, mediator or {}) for each in _slices(own)]
        correlations = list(correlations_of(boards[0].summaries, boards[0].games))
        groups.append(TaskGroup(name, title, own, boards, correlations))
    return groups


def pooling_gaps(groups: Sequence[TaskGroup], pools: Pools) -> Iterator[str]:
    """Describe the seeds and games that are missing from pooled rows."""
    for group in groups:
        present = group.boards[0].pools
        for name, teams in present.items():
            if len(teams) < len(pools[name]):
                yield f"{group.title}: only {len(teams)} of the {len(pools[name])} seeds of {name} played these tasks."
        yield from (f"{group.title}: {caution}" for caution in pool_cautions(group.records, present))


def slice_value(value: str | float | None) -> str:
    """A density or a difficulty, as text."""
    return "none" if value is None else str(float(value) if isinstance(value, int) else value)


def _slices(records: Sequence[GameRecord]) -> Iterator[tuple[str, str | float | None, Sequence[GameRecord]]]:
    yield "all", None, records
    for by in ("density", "difficulty"):
        values = {record.row[by] for record in records}
        for value in sorted(values, key=lambda v: (v is None, _DIFFICULTIES.get(v, inf), v)) if len(values) > 1 else ():
            yield by, value, [record for record in records if record.row[by] == value]


def _leaderboard(
    by: str, value: str | float | None, records: Sequence[GameRecord], pools: Pools, mediator: Mapping[str, Row]
) -> Leaderboard:
    played = games_by_team(records, pools)
    shared = shared_tasks(set(own.tasks) for own in played.values())
    games = {team: TeamGames(own.seeds, shared) for team, own in played.items()}
    builder = _builder(played)
    for task in sorted(mediator.keys() & (shared or ())):
        builder.add_mediator(mediator[task] | {"task_id": task})
    found = {summary.team: summary for summary in builder.summaries()}
    # A pool whose seeds played different tasks has no games.
    empty = Summary(setting_of(records[0].row), "", games=0, errored=0, bounded=0, figures=dict.fromkeys(FIGURES))
    teams = with_ranks([_pooled(found.get(team, replace(empty, team=team)), own) for team, own in games.items()])
    summaries = _rows(blocks_of(teams), None)
    pairs = _pairs(summaries, games)
    letters: dict[str, str] = {}
    for name in {summary.ranked_by for summary in summaries if summary.ranked_by}:
        differing = [(pair.team, pair.other) for pair in pairs if pair.ranked_by == name and pair.differs(name)]
        letters |= letters_of([summary.team for summary in summaries if summary.ranked_by == name], differing)
    shown = {name: teams for name, teams in pools.items() if name in games}
    reference = next(iter(builder.mediator()), None) if measures_exposure(teams) else None
    return Leaderboard(by, value, summaries, reference, pairs, letters, shown, games)


def _rows(blocks: Sequence[Block], mediator: Summary | None) -> list[Summary]:
    entries = (entry for block in blocks for entry in block.entries)
    return [entry.summary for entry in entries if not entry.is_reference or entry.summary is mediator]


def _builder(played: Mapping[str, TeamGames]) -> SummaryBuilder:
    builder = SummaryBuilder()
    for team, games in played.items():
        records = [record for own in games.seeds for record in own if record.task in games.tasks or not record.scored]
        for record in sorted(records, key=lambda record: record.task):
            builder.add(record.row | {"task_id": record.task, "team": team})
    return builder


def _pooled(summary: Summary, games: TeamGames) -> Summary:
    """Widen a pool's intervals by the spread between its seeds."""
    if len(games.seeds) == 1:
        return summary
    figures: dict[str, Estimate | None] = dict.fromkeys(summary.figures)
    for name, estimate in summary.figures.items():
        if estimate and (grid := games.figure(name)).size:
            figures[name] = rate_of(grid) if name == "success_rate" else mean_of(grid)
    return replace(summary, figures=figures)


def _pairs(summaries: Sequence[Summary], games: Mapping[str, TeamGames]) -> list[PairedDifference]:
    """Compare each team with those before it."""
    ranked_by = {summary.team: summary.ranked_by for summary in summaries}
    grids = {
        each.team: {name: own.figure(name) for name in PAIRED if each.figures[name] and own.has(name)}
        for each in summaries
        if (own := games[each.team])
    }
    pairs = []
    for other, team in combinations(ranked_by, 2):
        ours, theirs = games[team].tasks, games[other].tasks
        if shared := [task for task in ours if task in theirs]:
            left, right = (np.array([own[task] for task in shared]) for own in (ours, theirs))
            both = ranked_by[team] if ranked_by[team] == ranked_by[other] else None
            pair = PairedDifference(team, other, len(shared), both, dict.fromkeys(PAIRED), dict.fromkeys(PAIRED), {})
            for name in grids[team].keys() & grids[other].keys():
                found = difference_of(grids[team][name].take(left, axis=1), grids[other][name].take(right, axis=1))
                pair.differences[name], pair.p[name] = found
            pairs.append(pair)
    for name in PAIRED:
        for pair, corrected in zip(pairs, holm([pair.p[name] for pair in pairs]), strict=True):
            pair.p_holm[name] = corrected
    return pairs
