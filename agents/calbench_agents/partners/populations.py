"""Named populations of partners. A population is a SPEC, and so is each member's id, such as `training:17`.

Results are compared across papers, so the members never change within a `VERSION`.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from random import Random
from typing import Any, ClassVar

from calbench_agents.baselines import BASELINES
from calbench_agents.loading.specs import make_policy
from calbench_agents.partners.habits import Partner
from calbench_agents.policy import Policy
from calbench_env import InputError, Turn, View
from calbench_env.errors import MAX_SLOTS, brief
from calbench_env.scenarios.generator import choose

VERSION = 1

# Each habit is drawn evenly from its values, so a repeated value is more common.
_COMMON_HABITS: dict[str, Sequence[Any]] = {
    "opens": ("ask", "propose", "tell"),
    "batch": (1, 2, 3, 4, 6, 12),
    "order": ("cheapest", "cheapest", "earliest"),
    "first_fit": (False, False, True),
    "says": ("cost", "cost", "score", "available"),
    "reveals": (1, 2, 4, 8, MAX_SLOTS, MAX_SLOTS),
    "volunteers": (False, False, False, True),
    "broadcasts": (False, False, False, True),
    "concedes": (0, 0, 2, 3, 5),
    "stalls": (0, 0, 0, 1, 2),
}


class Population(Policy):
    """Plays each game as one of its `members`, which the seat's seed draws. `drawn` is that member's id."""

    members: ClassVar[Sequence[str]]

    def __init__(self) -> None:
        self.reset(0)

    @classmethod
    def draw(cls, seed: int) -> str:
        """The id of the member that plays with this seed."""
        return choose(cls.members, Random(f"member/{seed}"))

    def reset(self, seed: int) -> None:
        self._policy = make_policy(member := self.draw(seed))
        self._policy.reset(seed + 1)  # With the same seed, a member that is a population would repeat this one's draw.
        self.drawn: str = getattr(self._policy, "drawn", member)

    def act(self, view: View) -> Turn:
        return self._policy.act(view)


class _Family(Population):
    """Partners whose habits are drawn from their ids. In turn, each also gets one of the population's `own_habits`."""

    own_habits: ClassVar[Sequence[Mapping[str, Any]]] = ({},)

    @classmethod
    def from_spec(cls, argument: str) -> Partner:
        """The member with this number."""
        if not (argument.isascii() and argument.isdigit() and int(argument) < len(cls.members)):
            raise InputError(f"its members are numbered from 0 to {len(cls.members) - 1}, got {brief(argument)}")
        number = int(argument)
        return Partner(**_common_habits(cls.members[number]) | dict(cls.own_habits[number % len(cls.own_habits)]))


@cache
def _common_habits(member: str) -> dict[str, Any]:
    rng = Random(f"habits/{VERSION}/{member}")
    return {name: choose(values, rng) for name, values in _COMMON_HABITS.items()}


class Training(_Family):
    """The partners to train among."""

    _memory_phases = ()
    members = tuple(f"training:{number}" for number in range(512))


class Validation(_Family):
    """The partners to choose weights and settings on. Each has a habit that no training partner has."""

    _memory_phases = ()
    members = tuple(f"validation:{number}" for number in range(64))
    own_habits = ({"order": "latest"}, {"counters": True})


class HeldOut(_Family):
    """The partners to report on, and never to tune on. Each has a habit that neither other population has."""

    _memory_phases = ()
    members = tuple(f"held-out:{number}" for number in range(64))
    own_habits = ({"opens": "confirm"}, {"one_by_one": True})


class Difficult(Population):
    """A liar, a free rider, a nosy partner, and one whose messages carry instructions."""

    _memory_phases = ()
    members = ("liar", "free-rider", "nosy", "injector")


class Baselines(Population):
    """The paper's four baselines."""

    _memory_phases = ()
    members = BASELINES


POPULATIONS: dict[str, type[Population]] = {
    "training": Training,
    "validation": Validation,
    "held-out": HeldOut,
    "difficult": Difficult,
    "baselines": Baselines,
}


def members_in(policies: Sequence[object]) -> dict[int, str]:
    """The id of the member that plays in each seat that holds a population."""
    return {seat: policy.drawn for seat, policy in enumerate(policies) if isinstance(policy, Population)}
