"""Leaderboards and paired differences for each group of tasks, overall and by density and difficulty."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from string import ascii_lowercase
from typing import TYPE_CHECKING

from calbench_env.metrics.intervals import LEVEL, Difference, difference_of, holm
from calbench_eval.analysis.correlations import Correlation, correlations_of
from calbench_eval.analysis.records import GameRecord, frames_of
from calbench_eval.results.ranking import Block, blocks_of, measures_exposure, mediator_beside, with_ranks
from calbench_eval.results.rows import Row
from calbench_eval.results.summary import Summary, TeamResults, by_setting, compare, negligible, setting_title

if TYPE_CHECKING:
    from pandas import DataFrame

PAIRED = (
    *("score_strict", "score", "success_rate", "excess_cost", "worst_excess"),
    *("exposure", "vps", "messages", "fairness", "fairness_cost"),
)
Pools = Mapping[str, Sequence[str]]
"""By its name, the teams that share one row, such as the training seeds of one method."""
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


@dataclass(frozen=True)
class Pair:
    """The figures of `team` minus those of `other`, on the tasks that all teams finished, or else that both did."""

    team: Summary
    other: Summary
    tasks: int
    differences: dict[str, Difference]
    """A figure is absent if either team lacks it on some task, as a team with a model lacks exposure."""
    p_holm: dict[str, float | None]
    """Each figure's p-value, with Holm's correction over all the pairs of the leaderboard."""

    @property
    def ranked_by(self) -> str | None:
        """The score that ranks both teams. None if they are not ranked against each other."""
        return self.team.ranked_by if self.team.ranked_by == self.other.ranked_by else None

    def differs(self, figure: str) -> bool:
        return (p := self.p_holm[figure]) is not None and p <= LEVEL


@dataclass(frozen=True)
class Leaderboard:
    by: str
    """`all`, `density` or `difficulty`."""
    value: str | float | None
    blocks: list[Block]
    summaries: list[Summary]
    """The teams, block by block, and the best of each first."""
    rows: list[Summary]
    """The same, with the mediator in its place."""
    mediator: Summary | None
    results: dict[str, TeamResults]
    pairs: dict[tuple[str, str], Pair]
    """By their names, each team with every team above it."""
    letters: dict[str, str]
    """Teams of a block share a letter unless the score that ranks them differs. Teams with no rank are absent."""
    pools: Pools
    """The teams that each pooled row stands for."""

    def crashes(self, team: str) -> Counter[int]:
        """How many of a team's games each seat's policy crashed."""
        return Counter(sorted(map(int, self.results[team].games["crashed_seat"].dropna())))


@dataclass(frozen=True)
class TaskGroup:
    """The games on tasks of one setting (such as `varied`) and one size, whose figures can be averaged together."""

    name: str
    title: str
    records: list[GameRecord]
    agents: "DataFrame"
    """A row for each seat of each game, with the game's index as `game`."""
    boards: list[Leaderboard]
    """The first covers all the tasks."""
    correlations: list[Correlation]


def task_groups(
    records: Sequence[GameRecord], pools: Pools | None = None, mediator: Mapping[str, Row] | None = None
) -> list[TaskGroup]:
    """`mediator` has its row for each task."""
    frames, groups = frames_of(records, {team: pool for pool, teams in (pools or {}).items() for team in teams}), []
    for setting, games in by_setting(frames.games):
        own, playing = [records[index] for index in games.index], set(games["seed"])
        present = {pool: [team for team in teams if team in playing] for pool, teams in (pools or {}).items()}
        boards = [
            _leaderboard(by, value, compare(setting, games.loc[chosen]), present, mediator or {})
            for by, value, chosen in _slices(own)
        ]
        correlations = list(correlations_of([boards[0].results[team.team] for team in boards[0].summaries]))
        groups.append(TaskGroup(setting, setting_title(setting), own, frames.agents, boards, correlations))
    return groups


def slice_value(value: str | float | None) -> str:
    """A density or a difficulty, as text."""
    return "none" if value is None else str(float(value) if isinstance(value, int) else value)


def _slices(records: Sequence[GameRecord]) -> Iterator[tuple[str, str | float | None, list[bool]]]:
    """Each density and difficulty, if there are several, with whether each game has it."""
    yield "all", None, [True] * len(records)
    for by in ("density", "difficulty"):
        values = {record.row[by] for record in records}
        for value in sorted(values, key=lambda v: (v is None, _DIFFICULTIES.get(v, inf), v)) if len(values) > 1 else ():
            yield by, value, [record.row[by] == value for record in records]


def _leaderboard(
    by: str, value: str | float | None, teams: Sequence[TeamResults], pools: Pools, mediator_rows: Mapping[str, Row]
) -> Leaderboard:
    results, ranked = {team.summary.team: team for team in teams}, with_ranks([team.summary for team in teams])
    mediator = mediator_beside(teams, mediator_rows) if measures_exposure(ranked) else None
    blocks = [block for block in blocks_of(ranked, mediator) if block.entries]
    rows = [team for block in blocks for team, _, aside in block.entries if not aside or team is mediator]
    summaries = [team for team in rows if team is not mediator]
    pairs, letters = _pairs(summaries, results), dict[str, str]()
    for block in blocks:
        score = block.ranked_by
        differing = [names for names, pair in pairs.items() if pair.ranked_by == score and pair.differs(score)]
        letters |= letters_of([team.team for team, rank, _ in block.entries if rank], differing)
    pools = {name: seeds for name, seeds in pools.items() if name in results}
    return Leaderboard(by, value, blocks, summaries, rows, mediator, results, pairs, letters, pools)


def _pairs(summaries: Sequence[Summary], results: Mapping[str, TeamResults]) -> dict[tuple[str, str], Pair]:
    pairs = {}
    for other, team in combinations(summaries, 2):
        ours, theirs = results[team.team], results[other.team]
        if not (shared := set(ours.tasks) & set(theirs.tasks)):
            continue
        left, right = ours.grids_on(shared, PAIRED), theirs.grids_on(shared, PAIRED)
        least = {name: negligible(name, ours.errand_cost) for name in PAIRED} | {"success_rate": 0.5 / ours.meetings}
        gaps = {name: difference_of(left[name], right[name], least[name]) for name in left if name in right}
        pairs[team.team, other.team] = Pair(team, other, len(shared), gaps, {})
    for name in PAIRED:
        values = [pair.differences[name].p if name in pair.differences else None for pair in pairs.values()]
        for pair, corrected in zip(pairs.values(), holm(values), strict=True):
            pair.p_holm[name] = corrected
    return pairs


def letters_of(teams: Sequence[str], different: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The compact letter display: two teams share a letter exactly if no test told them apart.

    `teams` are in order of rank, so the best has `a`. After `z` come `a2`, `b2` and so on.
    """
    alike = {team: set(teams) for team in teams}
    for team, other in different:
        alike[team].discard(other)
        alike[other].discard(team)
    unjoined = {team: set(others) for team, others in alike.items()}
    letters, groups = dict.fromkeys(teams, ""), 0
    for team in teams:
        while unjoined[team]:
            group, candidates = {team}, set(alike[team])
            # Teams that it has yet to share a letter with go first, so that each group covers something new.
            for other in sorted(teams, key=lambda other: other not in unjoined[team]):
                if other in candidates:
                    group.add(other)
                    candidates &= alike[other]
            cycle, place = divmod(groups, len(ascii_lowercase))
            groups += 1
            for member in group:
                letters[member] += ascii_lowercase[place] + (str(cycle + 1) if cycle else "")
                unjoined[member] -= group
    return letters
