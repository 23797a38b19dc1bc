"""Leaderboards and paired differences for each group of tasks, overall and by density and difficulty."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from statistics import fmean

from calbench_env.metrics.intervals import Estimate, t_interval
from calbench_eval.analysis.ranking import ranked
from calbench_eval.analysis.records import GameRecord
from calbench_eval.results.summary import Summary, SummaryBuilder, setting_of, setting_title

PAIRED = (
    *("score", "excess_cost", "vps", "messages", "vps_text", "score_with_text"),
    *("vps_words", "exposure", "vps_strict", "score_strict"),
)
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


@dataclass(frozen=True)
class PairedDifference:
    """The figures of `team` minus those of `other`, on the tasks that both finished."""

    team: str
    other: str
    tasks: int
    differences: dict[str, Estimate | None]
    """A figure is None if any game of either team lacks it, as when text is unread or exposure was not measured."""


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


@dataclass(frozen=True)
class TaskGroup:
    """The games on tasks of one setting (such as `varied`) and one size, whose figures can be averaged together."""

    name: str
    title: str
    records: list[GameRecord]
    boards: list[Leaderboard]


def task_groups(records: Sequence[GameRecord]) -> list[TaskGroup]:
    grouped: dict[tuple[str, tuple[int, int, int]], list[GameRecord]] = {}
    for record in records:
        grouped.setdefault((setting_of(record.row), record.size), []).append(record)
    one_size = len({size for _, size in grouped}) == 1
    groups = []
    for (kind, size), own in sorted(grouped.items()):
        name = kind if one_size else f"{kind}-{'x'.join(map(str, size))}"
        title = setting_title(kind) + ("" if one_size else "; {} agents, {} slots, {} meetings".format(*size))
        groups.append(TaskGroup(name, title, own, [_leaderboard("all", None, own), *_slices(own)]))
    return groups


def task_means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Average the repeats of each task. They are not independent, so they count as one observation."""
    repeats: dict[str, list[float]] = {}
    for task, value in values:
        repeats.setdefault(task, []).append(value)
    return {task: fmean(own) for task, own in repeats.items()}


def _slices(records: Sequence[GameRecord]) -> Iterator[Leaderboard]:
    for by in ("density", "difficulty"):
        values = {record.row[by] for record in records}
        for value in sorted(values, key=lambda v: (v is None, _DIFFICULTIES.get(v, inf), v)) if len(values) > 1 else ():
            yield _leaderboard(by, value, [record for record in records if record.row[by] == value])


def _leaderboard(by: str, value: str | float | None, records: Sequence[GameRecord]) -> Leaderboard:
    builder, finished = SummaryBuilder(), dict[str, list[GameRecord]]()
    for record in records:
        builder.add(record.row | {"task_id": record.task})
        finished.setdefault(record.team, []).extend([record] * (record.row["status"] == "ok"))
    summaries = ranked(builder.summaries())
    means = {
        team: {
            name: task_means((record.task, record.row[name]) for record in own)
            for name in PAIRED
            if all(record.row.get(name) is not None for record in own)
        }
        for team, own in finished.items()
    }
    pairs = []
    for other, team in combinations([summary.team for summary in summaries], 2):
        ours, theirs = means[team], means[other]
        if shared := [task for task in ours["score"] if task in theirs["score"]]:
            gaps: dict[str, Estimate | None] = dict.fromkeys(PAIRED)
            for name in ours.keys() & theirs.keys():
                gaps[name] = t_interval([ours[name][task] - theirs[name][task] for task in shared])
            pairs.append(PairedDifference(team, other, len(shared), gaps))
    task_sets = {frozenset(own["score"]) for own in means.values() if own["score"]}
    return Leaderboard(by, value, summaries, pairs, same_tasks=len(task_sets) <= 1)
