"""A tournament's seatings: cross-play for every ordered pair of policies, and a balanced design of mixed ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice, permutations, product
from random import Random
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from calbench_env.errors import FieldError

Seating = tuple[str, ...]
"""The name of the policy in each seat."""
MIXED = "mixed tables"
"""The name under which run.json has the mixed seatings."""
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
