"""Our figures as Inspect's scores and metrics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import sqrt
from statistics import fmean, stdev
from typing import Any

from inspect_ai.scorer import Score

from calbench_eval.results.rows import TERMS, is_scored
from calbench_eval.results.summary import FIGURES, SummaryBuilder, setting_of

_SUMMED_UP = (
    *("success_rate", "score", "excess_cost", "worst_excess", "fairness", "messages_per_meeting"),
    *("vps", "invalid_turns", "bad_replies"),
)


def score_of(row: dict[str, Any]) -> Score:
    """A figure that the game lacks is None. After a context overflow, all are."""
    ended = is_scored(row)
    return Score(
        value={name: row.get(name) if ended else None for name in FIGURES if name not in TERMS},
        answer=row["status"],
        explanation=row["error"] or f"calbench replay {row['folder']}/{row['trace']}",
        metadata=row,
    )


def means_by_setting(games: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The means of `calbench eval` and their standard errors, under names such as `varied/score`."""
    rows, builder, found = sorted(games, key=lambda row: row["task_id"]), SummaryBuilder(), dict[str, float]()
    for row in rows:
        builder.add(row)
    for summary in builder.summaries():
        own = [row for row in rows if setting_of(row) == summary.setting and is_scored(row)]
        for name in _SUMMED_UP:
            if (figure := summary.figures[name]) is not None:
                found[f"{summary.setting}/{name}"] = figure.mean
                if len(values := _by_task(own, name)) > 1:
                    found[f"{summary.setting}/{name}_stderr"] = stdev(values) / sqrt(len(values))
        found[f"{summary.setting}/games"] = summary.games
        found[f"{summary.setting}/context_overflow"] = summary.overflowed
    return found


def _by_task(rows: Iterable[Mapping[str, Any]], name: str) -> list[float]:
    """A task's epochs are not independent, so their mean is one observation."""
    repeats = defaultdict[str, list[float]](list)
    for row in rows:
        if row.get(name) is not None:
            repeats[row["task_id"]].append(row[name])
    return list(map(fmean, repeats.values()))
