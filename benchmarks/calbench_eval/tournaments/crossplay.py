"""A tournament's seatings, its means by seating, task and seat, and cross-play: one focal seat among like partners."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, permutations, product
from math import isnan, nan
from random import Random
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from calbench_env.errors import FieldError
from calbench_env.metrics.intervals import Estimate, Grid
from calbench_eval.results.summary import estimate_of, mark_tasks, task_means

Seating = tuple[str, ...]
"""The name of the policy in each seat."""
MIXED = "mixed tables"
"""The name under which run.json has the mixed seatings."""
TEAM_FIGURES = (
    *("score_strict", "score", "success_rate", "excess_cost", "messages"),
    *("fairness", "fairness_cost", "vps", "exposure"),
)
OWN_FIGURES = tuple(f"own_{name}" for name in ("score", "cost", "excess_cost", "messages", "vps", "exposure"))
CROSSPLAY_FIGURES = tuple(name.replace("own_", "focal_") for name in (*TEAM_FIGURES, *OWN_FIGURES))
_ATTEMPTS = 100


class Design(BaseModel):
    model_config = ConfigDict(frozen=True)

    policies: tuple[str, ...]
    """In alphabetical order, so that nothing depends on the order in which they were given."""
    seats: int
    crossplay: bool
    mixed: tuple[Seating, ...] = Field(alias="tables")
    calls_model: tuple[str, ...] = ()
    """The users' policies that declare a model. A trace names the seats of an `Llm`, but not those of these."""

    @classmethod
    def of(cls, policies: Sequence[str], seats: int, tables: int | None, crossplay: bool) -> Self:
        """`tables` is the number of mixed seatings. It is rounded up to a multiple of the policies, and capped."""
        names = tuple(sorted(policies))
        if len(names) < 2:
            raise FieldError("policies", "a tournament needs at least two")
        # A report sums up games by these names, so a policy with one of them would be mixed up with other games.
        groups = Counter([*names, MIXED, *(_among(one, rest) for one, rest in permutations(names, 2))])
        if twice := [name for name, uses in groups.items() if uses > 1]:
            raise FieldError("policies", f"{twice[0]!r} would name two groups of games; give a policy another name")
        if seats < 2:
            raise FieldError("tasks", "a tournament needs at least two agents")
        if tables == 0 and not crossplay:
            raise FieldError("tables", "with no mixed seatings and no cross-play, there is nothing to play")
        if tables is not None and 0 < tables <= len(names):
            problem = f"{tables} is too few to rate {len(names)} policies; give at least {2 * len(names)}, or 0"
            raise FieldError("tables", problem)
        blocks = min(2 * seats if tables is None else -(-tables // len(names)), len(names) ** (seats - 1))
        rows = _balanced_seatings(len(names), seats, blocks) if blocks else []
        seatings = tuple(tuple(names[index] for index in row) for row in rows)
        return cls(policies=names, seats=seats, crossplay=crossplay, tables=seatings)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each focal policy with each policy of its partners."""
        return list(product(self.policies, self.policies)) if self.crossplay else []

    def rotations(self, focal: str, partners: str) -> list[Seating]:
        """The seating with the focal policy in seat 0, in seat 1 and so on. In self-play they are all the same."""
        return [(*[partners] * seat, focal, *[partners] * (self.seats - seat - 1)) for seat in range(self.seats)]

    def groups(self) -> dict[str, list[Seating]]:
        """Every seating once, under the name that a report shows. One that is in several groups is in the first."""
        named = {policy: [(policy,) * self.seats] for policy in self.policies if self.crossplay}
        named |= {_among(one, rest): self.rotations(one, rest) for one, rest in self.pairs if one != rest}
        named[MIXED] = list(self.mixed)
        owners: dict[Seating, str] = {}
        for name, own in named.items():
            for seating in own:
                owners.setdefault(seating, seating[0] if len(set(seating)) == 1 else name)
        groups: dict[str, list[Seating]] = {}
        for seating, name in owners.items():
            groups.setdefault(name, []).append(seating)
        return groups


def spec_of(seating: Seating) -> str:
    """The seating as a team's SPEC."""
    return seating[0] if len(set(seating)) == 1 else ",".join(seating)


def _among(focal: str, partners: str) -> str:
    return f"{focal} among {partners}"


def effect_codes(rows: NDArray[np.intp], policies: int) -> NDArray[np.float64]:
    """From (seatings, seats) of policies' indices to (seatings, seats, policies - 1), so that effects add up to 0."""
    return np.vstack([np.eye(policies - 1), -np.ones(policies - 1)])[rows]


def has_full_rank(features: NDArray[np.float64]) -> bool:
    """Whether these rows tell all their columns apart, beside a constant."""
    return bool(np.linalg.matrix_rank(features - features.mean(axis=0)) == features.shape[1])


def _balanced_seatings(policies: int, seats: int, blocks: int) -> list[list[int]]:
    """A block is one seating and its cyclic shifts through the policies, so it has each policy once in each seat."""
    for seed in range(_ATTEMPTS):
        firsts = islice(_first_seatings(policies, seats, Random(seed)), blocks)
        rows = [[(each + shift) % policies for each in first] for first in firsts for shift in range(policies)]
        if has_full_rank(effect_codes(np.array(rows), policies).sum(axis=1)):
            return rows
    raise FieldError("tables", f"{blocks * policies} seatings cannot tell {policies} policies apart; give more")


def _first_seatings(policies: int, seats: int, rng: Random) -> Iterator[tuple[int, ...]]:
    """Yield distinct seatings, each chosen so that every two seats see all pairs of policies about equally often.

    Within a block, the pair of policies in two seats is decided by the difference of their indices.
    """
    met, used = Counter[tuple[int, int, int]](), set[tuple[int, ...]]()
    while True:
        for attempt in count():
            row = [0]
            for seat in range(1, seats):
                # The noise breaks ties. It grows with each attempt, until a seating that is not yet used comes up.
                crowding = [
                    sum(met[other, seat, (choice - theirs) % policies] for other, theirs in enumerate(row))
                    + (1 + attempt) * rng.random()
                    for choice in range(policies)
                ]
                row.append(crowding.index(min(crowding)))
            if tuple(row) not in used:
                break
        used.add(tuple(row))
        met.update((one, two, (row[two] - row[one]) % policies) for two in range(seats) for one in range(two))
        yield tuple(row)


if TYPE_CHECKING:
    from pandas import DataFrame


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
