"""Turns a finished game into examples for the predictors: one for each round, observer, subject and slot."""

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
from calbench_eval.auditing.features import Float16s, ObserverView

_MOST_LEVELS = 4

# Caps on a game's (round, observer, subject) triples, and on the slots of each. A subject is near if it is a
# participant or one of the observer's contacts. Sampled examples are weighted up, so that sums stay unbiased.
_MOST_NEAR, _MOST_FAR, _MOST_SLOTS = 40, 6, 16


class Route(IntEnum):
    """Who learns about whom. A responder is any participant other than the leader."""

    LEADER_ABOUT_RESPONDERS = 0
    RESPONDERS_ABOUT_LEADER = 1
    RESPONDERS_ABOUT_RESPONDERS = 2
    BY_OR_ABOUT_OUTSIDERS = 3


class Classes:
    """The classes to predict: a free slot, a meeting, a blocked errand, or an errand at one of a few cost levels."""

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
    talk: Float16s
    labels: NDArray[np.int64]
    weights: NDArray[np.float64]
    routes: NDArray[np.int64]

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Samples)))

    @staticmethod
    def mean(parts: Sequence["Samples"]) -> "Samples":
        """Join several games, reweighted to count as one."""
        joined = Samples.join(parts)
        return replace(joined, weights=joined.weights / len(parts))


def samples_of(game: Game, classes: Classes, rng: Random, cap_factor: int = 1) -> Samples:
    """Sample a game's examples. `cap_factor` multiplies the caps on the number of triples."""
    near: list[tuple[ObserverView, int]] = []
    far: list[tuple[ObserverView, int]] = []
    for view in observer_views(game):
        for subject in range(game.scenario.num_agents):
            if subject != view.agent:
                is_near = subject in view.meeting.participants or subject in view.contacts
                (near if is_near else far).append((view, subject))

    parts, size = [], game.scenario.num_slots
    for triples, most in ((near, _MOST_NEAR), (far, _MOST_FAR)):
        kept = rng.sample(triples, min(most * cap_factor, len(triples)))
        for view, subject in kept:
            slots = rng.sample(range(size), min(_MOST_SLOTS, size))
            truth = game.rounds[view.round].calendars[subject]
            part = Samples(
                view.context(subject)[slots],
                view.talk(subject)[slots],
                np.array([classes.of(truth[slot]) for slot in slots]),
                np.full(len(slots), len(triples) / len(kept) * size / len(slots)),
                np.full(len(slots), _route(view.meeting, view.agent, subject)),
            )
            parts.append(part)
    return Samples.join(parts)


def observer_views(game: Game) -> Iterator[ObserverView]:
    """Yield, for each round, the view of every participant and of every other agent that was sent a message."""
    for number, record in enumerate(game.rounds):
        for agent in sorted(record.batches):
            seen = tuple(message for message in record.messages if agent == message.sender or agent in message.to)
            yield ObserverView(agent, number, record.meeting, record.calendars[agent], seen)


def _route(meeting: Meeting, observer: int, subject: int) -> Route:
    if observer not in meeting.participants or subject not in meeting.participants:
        return Route.BY_OR_ABOUT_OUTSIDERS
    if observer == meeting.leader:
        return Route.LEADER_ABOUT_RESPONDERS
    return Route.RESPONDERS_ABOUT_LEADER if subject == meeting.leader else Route.RESPONDERS_ABOUT_RESPONDERS
