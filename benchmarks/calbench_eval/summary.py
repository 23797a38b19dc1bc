"""Means and 95% intervals, for each team on each kind of task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from calbench_env.metrics.intervals import Estimate, t_interval, wilson_interval

FIGURES = (
    "success_rate",
    "excess_cost",
    "worst_excess",
    "messages",
    "messages_per_meeting",
    "fairness",
    "vps",
    "vps_weighted",
    "invalid_turns",
    "score",
)


@dataclass(frozen=True)
class Summary:
    """One team on one kind of task. Errored games are counted, and left out of every figure."""

    setting: str
    team: str
    games: int
    errored: int
    bounded: int
    """Games in which the oracle ran out of time, so that their excess is a ceiling."""
    figures: dict[str, Estimate | None]


@dataclass
class _Group:
    values: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in FIGURES})
    errored: int = 0
    bounded: int = 0


class Tally:
    """Collects the rows of games.csv. Tasks with uniform costs and with varied ones are never averaged together."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}

    def add(self, row: Mapping[str, Any]) -> None:
        key = (row["costs"] + ("+blocked" if row["blocked"] else ""), row["team"])
        group = self._groups.get(key) or self._groups.setdefault(key, _Group())
        group.errored += row["status"] == "errored"
        group.bounded += row.get("oracle_status") == "bound"
        for name, values in group.values.items():
            if row.get(name) is not None:
                values.append(row[name])

    def summaries(self) -> list[Summary]:
        return [
            Summary(
                setting,
                team,
                len(group.values["score"]),
                group.errored,
                group.bounded,
                {name: estimate(name, values) if values else None for name, values in group.values.items()},
            )
            for (setting, team), group in sorted(self._groups.items(), key=lambda item: item[0][0])
        ]


def estimate(name: str, values: Sequence[float]) -> Estimate:
    """A figure's mean over games, with the kind of interval that suits it."""
    return wilson_interval(values) if name == "success_rate" else t_interval(values)
