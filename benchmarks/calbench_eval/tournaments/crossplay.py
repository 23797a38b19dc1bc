"""A tournament's means by seating, task and seat, and cross-play: one focal seat among like partners."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calbench_env.metrics.intervals import Estimate, Grid
from calbench_eval.results.summary import estimate_of, mark_tasks, task_means
from calbench_eval.tournaments.design import Design, Seating

if TYPE_CHECKING:
    from pandas import DataFrame

TEAM_FIGURES = (
    *("score_strict", "score", "success_rate", "excess_cost", "messages"),
    *("fairness", "fairness_cost", "vps", "exposure"),
)
OWN_FIGURES = tuple(f"own_{name}" for name in ("score", "cost", "excess_cost", "messages", "vps", "exposure"))
CROSSPLAY_FIGURES = tuple(name.replace("own_", "focal_") for name in (*TEAM_FIGURES, *OWN_FIGURES))


@dataclass(frozen=True)
class CrossPlay:
    """One ordered pair of policies on one kind of task, averaged over the focal policy's seats."""

    setting: str
    focal: str
    partners: str
    tasks: int
    """The tasks behind the figures. One on which any game of the tournament was lost is left out."""
    games: int
    errored: int
    """Games that were lost, through no fault of a policy."""
    bounded: int
    """Games in which the oracle ran out of time."""
    focal_crashed: int
    """Games that the focal policy crashed. They count in the figures. In self-play, all crashes are here."""
    partners_crashed: int
    figures: dict[str, Estimate | None]
    """The team's figures, and the focal seat's own, whose names start with `focal_`."""


class SeatingResults:
    """A tournament's games on one kind of task. Only the tasks that all the seatings finished count."""

    def __init__(self, design: Design, games: "DataFrame", agents: "DataFrame") -> None:
        self.design, games = design, mark_tasks(games.assign(team=games["spec"], seeds=1))
        self.tasks, self.sampled = games["task"][games["shared"]].nunique(), bool(games["sampled"].any())
        chosen = games["shared"], ~games["scored"], games["bounded"]
        self._tallies = [Counter(map(self._seating, games["spec"][flag])) for flag in chosen]
        played = (self._tallies[0][seating] for own in design.groups().values() for seating in own)
        self.is_finished = bool(games["shared"].all()) and len(set(played)) == 1
        seats = agents.join(games[["spec", "task", "shared", "errand_cost", *TEAM_FIGURES]], "game", "inner")
        self._crashes = Counter(self._players(seats[seats["own_crashed"] > 0]))
        self.with_model = {*design.calls_model, *(name for _, name in self._players(seats[seats["own_has_model"] > 0]))}

        programs = games[games["scored"] & ~games["has_model"]]
        tried = programs["exposure"].notna() | (programs["exposure_note"] != "")
        self.measures_exposure = bool(tried.any() if len(tried) else set() < self.with_model < set(design.policies))
        """False if exposure was switched off, which only a game of programs alone can show, or if all are models."""
        self.without_exposure: dict[str, str] = {}
        """The programs that could not be replayed in some game, each with the reason."""
        # A run and its report meet the games in different orders, and must give the same reason.
        for game in programs[programs["exposure_note"] != ""].sort_values("seat_note").to_dict("records"):
            if not isnan(seat := game["exposure_note_seat"] if "," in game["spec"] else 0):
                self.without_exposure.setdefault(self._seating(game["spec"])[int(seat)], game["seat_note"])

        columns = [*TEAM_FIGURES, *OWN_FIGURES, "own_crashed", "errand_cost"]
        self._means = task_means(seats[seats["shared"]], ["spec", "task", "agent"], columns)
        self.places = {self._seating(spec): place for place, spec in enumerate(self._means.index.unique("spec"))}
        """The seatings that count, each with its place in a grid."""
        # Such a policy may have exposure in some games, but those would pass for all.
        unknown = np.array([bool(self.without_exposure.keys() & each) for each in self.places], bool)
        self._means.loc[unknown.repeat(self.tasks * design.seats), ["score_strict", "exposure", "own_exposure"]] = nan

    def grid(self, figure: str) -> Grid:
        """(seatings, tasks, seats)"""
        return self._means[figure].to_numpy().reshape(len(self.places), self.tasks, self.design.seats)

    def having(self, figure: str, seatings: Iterable[Seating]) -> list[Seating]:
        """Those that count, and have the figure on every task."""
        grid = self.grid(figure)
        return [each for each in seatings if each in self.places and np.isfinite(grid[self.places[each]]).all()]

    def estimates(self, names: Sequence[str], chosen: NDArray[np.bool_]) -> dict[str, Estimate | None]:
        """Each figure's mean over the chosen entries of its grid. It is None if any of those lacks it."""
        means = task_means(self._means[chosen.ravel()], ["task"], [*names, "errand_cost"])
        errand_cost, grids = means.pop("errand_cost").mean(), means.to_numpy().T
        return {
            name: estimate_of(name, values[None], errand_cost) if values.size and np.isfinite(values).all() else None
            for name, values in zip(names, grids, strict=True)
        }

    def counts(self, seatings: Sequence[Seating]) -> tuple[int, int, int]:
        """Of these seatings' games: those in the figures, those lost, and those in which the oracle timed out."""
        counted, lost, bounded = (sum(tally[each] for each in set(seatings)) for tally in self._tallies)
        return counted, lost, bounded

    def crashes(self, policy: str, seatings: Iterable[Seating]) -> int:
        return sum(self._crashes[each, policy] for each in set(seatings))

    def _players(self, seats: "DataFrame") -> list[tuple[Seating, str]]:
        """Each row's seating, and the policy in its seat."""
        rows = zip(map(self._seating, seats["spec"]), seats["agent"], strict=True)
        return [(seating, seating[seat]) for seating, seat in rows]

    def _seating(self, spec: str) -> Seating:
        return tuple(spec.split(",")) if "," in spec else (spec,) * self.design.seats


def crossplay(setting: str, results: SeatingResults, focal: str, partners: str) -> CrossPlay:
    seatings, chosen = results.design.rotations(focal, partners), np.zeros_like(results.grid("score"), bool)
    if results.places.keys() >= set(seatings):
        chosen[[results.places[each] for each in seatings], :, range(len(seatings))] = True
    found = results.estimates([*TEAM_FIGURES, *OWN_FIGURES], chosen)
    figures, tasks = dict(zip(CROSSPLAY_FIGURES, found.values(), strict=True)), results.tasks if chosen.any() else 0
    crashes = results.crashes(focal, seatings), 0 if partners == focal else results.crashes(partners, seatings)
    return CrossPlay(setting, focal, partners, tasks, *results.counts(seatings), *crashes, figures)
