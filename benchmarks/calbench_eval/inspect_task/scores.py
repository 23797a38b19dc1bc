"""Our figures as Inspect's scores and metrics."""

from collections.abc import Iterable, Mapping
from math import sqrt
from statistics import fmean, stdev
from typing import Any

from inspect_ai.scorer import Score

from calbench_eval.results.frames import FrameBuilder
from calbench_eval.results.rows import TERMS, is_scored
from calbench_eval.results.summary import FIGURES, by_setting, compare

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
    builder, found = FrameBuilder(), dict[str, float]()
    for row in games:
        builder.add(dict(row))
    for setting, own in by_setting(builder.frames().games):
        for team in compare(setting, own):
            for name in (name for name in _SUMMED_UP if name in team.grids):
                by_task = team.grids[name][0].tolist()
                found[f"{setting}/{name}"] = fmean(by_task)
                if len(by_task) > 1:
                    found[f"{setting}/{name}_stderr"] = stdev(by_task) / sqrt(len(by_task))
            found[f"{setting}/games"] = team.summary.games
            found[f"{setting}/context_overflow"] = team.summary.overflowed
    return found
