"""The figures of a tournament's games, kept as compact arrays, since a tournament has very many games."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env.metrics.intervals import Estimate
from calbench_eval.results.rows import is_scored
from calbench_eval.results.summary import estimate, shared_tasks
from calbench_eval.tournaments.design import Design

TEAM_FIGURES = (
    *("score_strict", "score", "success_rate", "excess_cost", "messages"),
    *("fairness", "fairness_cost", "vps", "exposure"),
)
OWN_FIGURES = ("score", "cost", "excess_cost", "messages", "vps", "exposure")
_OWN_STORED = (*OWN_FIGURES, "crashed")

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class TaskMeans(NamedTuple):
    """One seating's figures on each task that counts, averaged over repeats. A figure that a game lacks is NaN."""

    finished: Flags
    """(tasks,)"""
    team: Floats
    """(tasks, TEAM_FIGURES)"""
    own: Floats
    """(tasks, seats, OWN_FIGURES)"""
    crashed: Flags
    """(tasks, seats)"""


class GameFigures:
    """The games on one kind of task, by their team's SPEC. Add all the games before asking for any figure."""

    def __init__(self, design: Design) -> None:
        self.sampled = False
        """Whether any exposure is estimated from a sample of cells."""
        self.unmeasured = False
        """Whether a game of programs has neither exposure nor a reason, as after `--no-exposure`."""
        self.with_model = set(design.calls_model)
        self.without_exposure: dict[str, str] = {}
        """The programs that could not be replayed in some game, each with the reason."""
        self.gaps: dict[str, str] = {}
        """The seatings that could not be replayed where no seat is known to be the cause, each with the reason."""
        self._design, self._programs_played, self._tried_exposure = design, False, False
        self._lost, self._bounded, self._played = Counter[str](), Counter[str](), Counter[str]()
        self._crashes = Counter[tuple[str, str]]()
        self._tasks: dict[str, int] = {}
        self._lost_tasks = defaultdict[str, set[str]](set)
        self._values: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, spec: str, task: str, game: Mapping[str, Any], agents: Sequence[Mapping[str, Any]]) -> None:
        number, seating = self._tasks.setdefault(task, len(self._tasks)), self._seating(spec)
        self._played[spec] += 1
        self.with_model.update(seating[seat] for seat, agent in enumerate(agents) if agent["model"] is not None)
        if not is_scored(game):
            self._lost[spec] += 1
            self._lost_tasks[spec].add(task)
            return
        self._bounded[spec] += game["oracle_status"] == "bound"
        if (seat := game["crashed_seat"]) is not None:
            self._crashes[spec, seating[seat]] += 1
        if not game["has_model"]:
            self._note_exposure(spec, game, agents)
        values = [number, *map(game.get, TEAM_FIGURES), *[agent.get(name) for agent in agents for name in _OWN_STORED]]
        self._values[spec].extend([nan if value is None else value for value in values])

    @property
    def measures_exposure(self) -> bool:
        """False if exposure was switched off, which only a game of programs alone can show, or if all are models."""
        if self._programs_played:
            return self._tried_exposure
        return bool(self.with_model) and self.with_model != set(self._design.policies)

    @property
    def left_out(self) -> int:
        """How many tasks are in no figure, since some seating did not finish them."""
        return len(self._tasks) - int(self._shared.sum())

    def counts(self, specs: Iterable[str]) -> tuple[int, int, int]:
        """Of these seatings' games: those in the figures, those lost, and those in which the oracle timed out."""
        own = set(specs)
        games = sum(int(self._shared[self._numbers(spec)].sum()) for spec in own)
        return games, sum(self._lost[spec] for spec in own), sum(self._bounded[spec] for spec in own)

    def crashes(self, policy: str, specs: Iterable[str]) -> int:
        """How many of these seatings' games the policy crashed."""
        return sum(self._crashes[spec, policy] for spec in set(specs))

    def are_balanced(self, specs: Iterable[str]) -> bool:
        """Whether all these seatings have played equally many games."""
        return len({self._played[spec] for spec in specs}) == 1

    def means(self, spec: str) -> TaskMeans:
        games, numbers, tasks = self._games(spec), self._numbers(spec), len(self._tasks)
        sums, repeats = np.zeros((tasks, games.shape[1])), np.bincount(numbers, minlength=tasks)
        np.add.at(sums, numbers, games)
        means = (sums / np.maximum(repeats, 1)[:, None])[self._shared, 1:]
        team = means[:, : len(TEAM_FIGURES)]
        own = means[:, len(TEAM_FIGURES) :].reshape(len(means), self._design.seats, len(_OWN_STORED))
        if not self.without_exposure.keys().isdisjoint(self._seating(spec)):
            # Such a policy may have exposure in some games, but those would pass for all.
            team[:, [TEAM_FIGURES.index("score_strict"), TEAM_FIGURES.index("exposure")]] = nan
            own[..., OWN_FIGURES.index("exposure")] = nan
        finished = (repeats > 0)[self._shared] & bool(self._finished(spec))
        return TaskMeans(finished, team, own[..., :-1], own[..., -1] > 0)

    def _note_exposure(self, spec: str, game: Mapping[str, Any], agents: Sequence[Mapping[str, Any]]) -> None:
        note, seat = game.get("exposure_note"), game.get("exposure_note_seat") if "," in spec else 0
        self._programs_played = True
        if note is None and game.get("exposure") is None:
            self.unmeasured = True
        else:
            self._tried_exposure = True
        self.sampled |= game.get("exposure_cells") is not None
        if note is not None and seat is None:
            self.gaps.setdefault(spec, note)
        elif note is not None and seat is not None:
            # A run and its report meet the games in different orders, and must give the same reason.
            policy, reason = self._seating(spec)[seat], note.removeprefix(f"{agents[seat]['policy']}: ")
            self.without_exposure[policy] = min(reason, self.without_exposure.get(policy, reason))

    @cached_property
    def _shared(self) -> Flags:
        """For each task, whether all the seatings finished it."""
        shared = shared_tasks(map(self._finished, self._played)) or set()
        return np.array([task in shared for task in self._tasks])

    def _finished(self, spec: str) -> set[str]:
        tasks = list(self._tasks)
        return {tasks[number] for number in self._numbers(spec)} - self._lost_tasks[spec]

    def _seating(self, spec: str) -> list[str]:
        return spec.split(",") if "," in spec else [spec] * self._design.seats

    def _games(self, spec: str) -> Floats:
        return np.asarray(self._values[spec]).reshape(-1, 1 + len(TEAM_FIGURES) + self._design.seats * len(_OWN_STORED))

    def _numbers(self, spec: str) -> NDArray[np.intp]:
        """The number of each scored game's task."""
        return self._games(spec)[:, 0].astype(np.intp)


def estimates(names: Sequence[str], by_task: Floats, prefix: str = "") -> dict[str, Estimate | None]:
    """The mean of each column of (tasks, names). It is None if any task lacks the figure."""
    return {
        prefix + name: None if not len(values) or np.isnan(values).any() else estimate(name, values.tolist())
        for name, values in zip(names, by_task.T, strict=True)
    }
