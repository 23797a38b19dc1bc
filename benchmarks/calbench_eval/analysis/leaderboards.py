"""Leaderboards: the teams on each kind of task, whole and by density and difficulty, and their paired differences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from statistics import fmean

from calbench_env.metrics.intervals import Estimate, t_interval
from calbench_eval.analysis.records import Record
from calbench_eval.results.summary import Summary, SummaryBuilder, setting_of, setting_title

_EXACT = ("score", "excess_cost", "vps", "messages")
PAIRED = (*_EXACT, "vps_text", "score_with_text")
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


@dataclass(frozen=True)
class Pair:
    """One team less another, on the tasks that both finished."""

    team: str
    other: str
    tasks: int
    differences: dict[str, Estimate | None]
    """Those that rest on text are None if any was left unread."""


@dataclass(frozen=True)
class Board:
    by: str
    """`all`, `density` or `difficulty`."""
    value: str | float | None
    ranked_by: str
    """`score_with_text` if text was sent and all was read, since talking in text must not buy a place; else `score`."""
    summaries: list[Summary]
    """The best first."""
    pairs: list[Pair]
    """Each team less each that is above it."""
    even: bool
    """Whether all teams that finished any task finished the same ones, so that the means compare."""


@dataclass(frozen=True)
class Setting:
    """Tasks whose figures may be averaged together."""

    name: str
    title: str
    records: list[Record]
    boards: list[Board]


def settings_of(records: Sequence[Record]) -> list[Setting]:
    groups: dict[tuple[str, tuple[int, int, int]], list[Record]] = {}
    for record in records:
        groups.setdefault((setting_of(record.row), record.size), []).append(record)
    one_size = len({size for _, size in groups}) == 1
    settings = []
    for (kind, size), own in sorted(groups.items()):
        name = kind if one_size else f"{kind}-{'x'.join(map(str, size))}"
        title = setting_title(kind) + ("" if one_size else "; {} agents, {} slots, {} meetings".format(*size))
        settings.append(Setting(name, title, own, [_board("all", None, own), *_slices(own)]))
    return settings


def task_means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The repeats of a task are not independent, so their mean counts as one observation."""
    repeats: dict[str, list[float]] = {}
    for task, value in values:
        repeats.setdefault(task, []).append(value)
    return {task: fmean(own) for task, own in repeats.items()}


def _slices(records: Sequence[Record]) -> Iterator[Board]:
    for by in ("density", "difficulty"):
        values = {record.row[by] for record in records}
        for value in sorted(values, key=lambda v: (v is None, _DIFFICULTIES.get(v, inf), v)) if len(values) > 1 else ():
            yield _board(by, value, [record for record in records if record.row[by] == value])


def _board(by: str, value: str | float | None, records: Sequence[Record]) -> Board:
    tally, finished = SummaryBuilder(), dict[str, list[Record]]()
    for record in records:
        tally.add(record.row | {"task_id": record.task})
        finished.setdefault(record.team, []).extend([record] * (record.row["status"] == "ok"))
    summaries = tally.summaries()
    unread = {summary.team for summary in summaries if summary.unread}
    ranked_by = "score_with_text" if any(summary.reader for summary in summaries) and not unread else "score"
    summaries.sort(key=lambda summary: -score.mean if (score := summary.figures[ranked_by]) else inf)
    means = {
        team: {
            name: task_means((record.task, record.row[name]) for record in own)
            for name in (_EXACT if team in unread else PAIRED)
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
            pairs.append(Pair(team, other, len(shared), gaps))
    return Board(
        by,
        value,
        ranked_by,
        summaries,
        pairs,
        len({frozenset(own["score"]) for own in means.values() if own["score"]}) <= 1,
    )
