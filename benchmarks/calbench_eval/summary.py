"""Means and 95% intervals, for each team on each kind of task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum, nan, sqrt
from typing import Any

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

_Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """A mean over games. One game gives no interval."""

    mean: float
    low: float | None
    high: float | None

    @property
    def margin(self) -> float:
        """How far the interval reaches above the mean; NaN if there is none."""
        return nan if self.high is None else self.high - self.mean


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


def t_interval(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # Slow to import, and needed only once the games are over.

    count = len(values)
    mean = fsum(values) / count
    if count < 2:
        return Estimate(mean, None, None)
    error = sqrt(fsum((value - mean) ** 2 for value in values) / (count - 1) / count)
    margin = float(stdtrit(count - 1, 0.975)) * error
    return Estimate(mean, mean - margin, mean + margin)


def wilson_interval(rates: Sequence[float]) -> Estimate:
    """Each game counts as one trial, since its meetings are not independent.

    A t interval would have no width at 100%, and so claim that the team can never fail.
    """
    count = len(rates)
    mean, pull = fsum(rates) / count, _Z**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    margin = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(mean, 0.0 if mean == 0 else centre - margin, 1.0 if mean == 1 else centre + margin)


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
