"""The figures of a tournament's games, kept as compact arrays, since a tournament has very many games."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env.metrics.intervals import Estimate

REPLAY, WORDS, SCORE_WORDS = "replay", "words", "score"
from calbench_eval.results.summary import estimate

TEAM_FIGURES = (
    *("score_strict", "score", "success_rate", "excess_cost", "messages"),
    *("fairness", "fairness_cost", "vps", "vps_strict", "exposure"),
)
OWN_FIGURES = ("score", "cost", "excess_cost", "messages", "vps", "vps_strict", "exposure")
_TEAM_STORED, _OWN_STORED = (*TEAM_FIGURES, SCORE_WORDS, "vps_words"), (*OWN_FIGURES, "vps_words")
_ON_WORDS = {"score_strict": SCORE_WORDS, "vps_strict": "vps_words"}

Floats = NDArray[np.float64]


class TaskMeans(NamedTuple):
    """One seating's figures on each task, averaged over repeats. A figure that a game lacks is NaN."""

    finished: NDArray[np.bool_]
    """(tasks,)"""
    team: Floats
    """(tasks, TEAM_FIGURES)"""
    own: Floats
    """(tasks, seats, OWN_FIGURES)"""


class GameFigures:
    """The games on one kind of task, by their team's SPEC."""

    def __init__(self, seats: int) -> None:
        self.sampled = False
        """Whether any exposure is estimated from a sample of cells."""
        self.basis = REPLAY
        """One basis serves all games. Otherwise a table with a model, which has no exposure, would look better."""
        self._seats = seats
        self._finished, self._errored, self._bounded = Counter[str](), Counter[str](), Counter[str]()
        self._tasks: dict[str, int] = {}
        self._values: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, spec: str, task: str, game: Mapping[str, Any], agents: Sequence[Mapping[str, Any]]) -> None:
        number = self._tasks.setdefault(task, len(self._tasks))
        if game["status"] != "ok":
            self._errored[spec] += 1
            return
        self._finished[spec] += 1
        self._bounded[spec] += game["oracle_status"] == "bound"
        self.sampled |= game.get("exposure_cells") is not None
        if game.get("exposure") is None:
            self.basis = WORDS
        values = [number, *map(game.get, _TEAM_STORED), *[agent.get(name) for agent in agents for name in _OWN_STORED]]
        self._values[spec].extend([nan if value is None else value for value in values])

    def counts(self, specs: Iterable[str]) -> tuple[int, int, int]:
        """Of these seatings' games: those that ended, those that did not, and those in which the oracle timed out."""
        own, tallies = set(specs), (self._finished, self._errored, self._bounded)
        finished, errored, bounded = (sum(each[spec] for spec in own) for each in tallies)
        return finished, errored, bounded

    def are_balanced(self, specs: Iterable[str]) -> bool:
        """Whether all these seatings have played equally many games."""
        return len({self._finished[spec] + self._errored[spec] for spec in specs}) == 1

    def means(self, spec: str) -> TaskMeans:
        team_end, tasks = 1 + len(_TEAM_STORED), len(self._tasks)
        games = np.asarray(self._values[spec]).reshape(-1, team_end + self._seats * len(_OWN_STORED))
        numbers = games[:, 0].astype(np.intp)
        sums, repeats = np.zeros((tasks, games.shape[1])), np.bincount(numbers, minlength=tasks)
        np.add.at(sums, numbers, games)
        means = sums / np.maximum(repeats, 1)[:, None]
        own = means[:, team_end:].reshape(tasks, self._seats, len(_OWN_STORED))
        team = self._on_basis(means[:, 1:team_end], _TEAM_STORED, TEAM_FIGURES)
        return TaskMeans(repeats > 0, team, self._on_basis(own, _OWN_STORED, OWN_FIGURES))

    def _on_basis(self, values: Floats, stored: Sequence[str], wanted: Sequence[str]) -> Floats:
        names = [_ON_WORDS.get(name, name) for name in wanted] if self.basis == WORDS else wanted
        chosen = values[..., [stored.index(name) for name in names]]
        if self.basis == WORDS:
            chosen[..., wanted.index("exposure")] = nan
        return chosen


def estimates(names: Sequence[str], by_task: Floats, prefix: str = "") -> dict[str, Estimate | None]:
    """The mean of each column of (tasks, names). It is None if any task lacks the figure."""
    return {
        prefix + name: None if not len(values) or np.isnan(values).any() else estimate(name, values.tolist())
        for name, values in zip(names, by_task.T, strict=True)
    }
