"""A finished game as examples for the predictors: one for each round, observer, subject and slot."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from random import Random

import numpy as np
from numpy.typing import NDArray

from calbench_env import Errand, Meeting, Scenario
from calbench_env.encoding.layout import Floats
from calbench_env.rules.calendar import Item
from calbench_env.rules.game import Game
from calbench_eval.auditing.features import Halves, Witness

_MOST_LEVELS = 4

# A game gives at most this many (round, observer, subject) triples, and this many slots of each. A subject is near if
# it takes part or is in touch. The rest are left out at random, and those that stay weigh more, so sums are unbiased.
_MOST_NEAR, _MOST_FAR, _MOST_SLOTS = 40, 6, 16


class Route(IntEnum):
    """Who learns about whom. A responder is a participant that does not lead."""

    LEADER_ABOUT_RESPONDERS = 0
    RESPONDERS_ABOUT_LEADER = 1
    RESPONDERS_ABOUT_RESPONDERS = 2
    BY_OR_ABOUT_OUTSIDERS = 3


class Classes:
    """What a slot can hold: nothing, a meeting, a blocked errand, or an errand of one of a few cost levels."""

    def __init__(self, scenarios: Iterable[Scenario]) -> None:
        costs = sorted(errand.cost for scenario in scenarios for errand in scenario.errands if not errand.blocked)
        tops = set(costs)
        if len(tops) > _MOST_LEVELS:
            tops = {costs[len(costs) * level // _MOST_LEVELS - 1] for level in range(1, _MOST_LEVELS + 1)}
        self.levels = tuple(sorted(tops))
        """The highest cost in each level."""
        self.count = 3 + len(self.levels)

    def of(self, item: Item | None) -> int:
        if isinstance(item, Errand):
            return 2 if item.blocked else 3 + bisect_left(self.levels, item.cost)
        return 0 if item is None else 1


@dataclass(frozen=True)
class Samples:
    """Arrays with one row for each example."""

    context: Floats
    talk: Halves
    labels: NDArray[np.int64]
    weights: NDArray[np.float64]
    routes: NDArray[np.int64]

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Samples)))

    @staticmethod
    def mean(parts: Sequence["Samples"]) -> "Samples":
        """Several games that weigh as much as one."""
        joined = Samples.join(parts)
        return replace(joined, weights=joined.weights / len(parts))


def samples_of(game: Game, classes: Classes, rng: Random, generosity: int = 1) -> Samples:
    """`generosity` multiplies the number of triples that are kept."""
    near: list[tuple[Witness, int]] = []
    far: list[tuple[Witness, int]] = []
    for witness in witnesses(game):
        for subject in range(game.scenario.num_agents):
            if subject != witness.agent:
                close = subject in witness.meeting.participants or subject in witness.contacts
                (near if close else far).append((witness, subject))

    parts, size = [], game.scenario.num_slots
    for triples, most in ((near, _MOST_NEAR), (far, _MOST_FAR)):
        kept = rng.sample(triples, min(most * generosity, len(triples)))
        for witness, subject in kept:
            slots = rng.sample(range(size), min(_MOST_SLOTS, size))
            truth = game.rounds[witness.round].calendars[subject]
            part = Samples(
                witness.context(subject)[slots],
                witness.talk(subject)[slots],
                np.array([classes.of(truth[slot]) for slot in slots]),
                np.full(len(slots), len(triples) / len(kept) * size / len(slots)),
                np.full(len(slots), _route(witness.meeting, witness.agent, subject)),
            )
            parts.append(part)
    return Samples.join(parts)


def witnesses(game: Game) -> Iterator[Witness]:
    """Everyone who took part in each round: its participants, and whoever was sent a message."""
    for number, record in enumerate(game.rounds):
        for agent in sorted(record.batches):
            seen = tuple(message for message in record.messages if agent == message.sender or agent in message.to)
            yield Witness(agent, number, record.meeting, record.calendars[agent], seen)


def _route(meeting: Meeting, observer: int, subject: int) -> Route:
    if observer not in meeting.participants or subject not in meeting.participants:
        return Route.BY_OR_ABOUT_OUTSIDERS
    if observer == meeting.leader:
        return Route.LEADER_ABOUT_RESPONDERS
    return Route.RESPONDERS_ABOUT_LEADER if subject == meeting.leader else Route.RESPONDERS_ABOUT_RESPONDERS
