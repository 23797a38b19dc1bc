"""The eavesdropper: a gradient-boosted classifier that predicts what a cell held at the start, and its examples."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from itertools import permutations
from random import Random

import numpy as np
from numpy.typing import NDArray

from calbench_env import Errand, Scenario
from calbench_env.exposure.cells import Content, Prior, contents_of
from calbench_env.rules.game import Game
from calbench_env.rules.scenario import renumbered
from calbench_eval.auditing.features import Float16s, Observer

Float64s = NDArray[np.float64]

_TRUSTS = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.995])
"""The weights tried for the classifier in a mix with the prior. The mix limits what a confident mistake costs."""
_CLASSES = 6
"""Free, blocked, and a prior's four costs at most."""

# Caps on the pairs of a route in a game, and on the cells of a pair. Those kept are weighted up, so sums are unbiased.
_MOST_PAIRS, _MOST_CELLS = 10, 16


class Route(IntEnum):
    """How an observer is related to a subject. A pair has the first route that any of the game's meetings gives it."""

    LEADER_ABOUT_RESPONDERS = 0
    RESPONDERS_ABOUT_LEADER = 1
    RESPONDERS_ABOUT_RESPONDERS = 2
    BY_OR_ABOUT_OUTSIDERS = 3


@dataclass(frozen=True)
class Samples:
    """Arrays with one row for each observer and cell."""

    features: Float16s
    labels: NDArray[np.int64]
    priors: Float64s
    """Shaped (rows, classes)."""
    weights: Float64s
    routes: NDArray[np.int64]

    @property
    def chances(self) -> Float64s:
        """The prior's probability of what each cell held."""
        return self.priors[np.arange(len(self.labels)), self.labels]

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Samples)))


def redrawn(task: Scenario, rng: Random) -> Scenario:
    """The task with each cell drawn independently from the task's prior. It may be infeasible."""
    contents, calendars = contents_of(task), [list(calendar) for calendar in task.calendars]
    cells = list(contents)
    for seat, slot in cells:
        source = rng.choice(cells)
        item, content = task.calendars[source[0]][source[1]], contents[source]
        if isinstance(item, Errand) and isinstance(content, int):
            item = replace(item, cost=content)  # The cost that stands for its group.
        calendars[seat][slot] = item
    return replace(task, calendars=tuple(renumbered(tuple(calendar)) for calendar in calendars))


def samples_of(game: Game, prior: Prior, rng: Random, cap_factor: int = 1) -> Samples:
    """Sample the examples of a game whose cells were drawn from `prior`. `cap_factor` multiplies the cap on pairs."""
    task, costs = game.scenario, sorted(content for content in prior if isinstance(content, int))
    classes: list[Content] = ["free", "blocked", *costs]
    shares = np.pad([prior.get(content, 0.0) for content in classes], (0, _CLASSES - len(classes)))
    labels = np.full((task.num_agents, task.num_slots), -1)
    for cell, content in contents_of(task, prior).items():
        labels[cell] = classes.index(content)
    observers = [Observer(game, agent, costs) for agent in range(task.num_agents)]
    routes = {pair: _route(task, *pair) for pair in permutations(range(task.num_agents), 2)}

    parts = []
    for route in Route:
        pairs = [pair for pair in routes if routes[pair] is route]
        kept = rng.sample(pairs, min(_MOST_PAIRS * cap_factor, len(pairs)))
        for observer, subject in kept:
            cells = np.flatnonzero(labels[subject] >= 0).tolist()
            slots = rng.sample(cells, count := min(_MOST_CELLS, len(cells)))
            priors = np.tile(shares, (count, 1))
            seen = observers[observer].features(subject)[slots]
            part = Samples(
                np.hstack([seen, _earlier_cells(labels[subject])[slots], priors], dtype=np.float16),
                labels[subject, slots],
                priors,
                np.full(count, len(pairs) / len(kept) * len(cells) / max(1, count)),
                np.full(count, route),
            )
            parts.append(part)
    return Samples.join(parts)


def _earlier_cells(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each slot, how many earlier cells hold each content, and what the slot before it holds.

    By the chain rule, predicting each cell from those before it is predicting the whole calendar.
    """
    before = np.concatenate([[-1], labels[:-1]])
    return np.column_stack([np.cumsum(before[:, None] == np.arange(_CLASSES), axis=0), before])


def _route(task: Scenario, observer: int, subject: int) -> Route:
    leaders = {each.leader for each in task.meetings if observer in each.participants and subject in each.participants}
    if observer in leaders:
        return Route.LEADER_ABOUT_RESPONDERS
    if subject in leaders:
        return Route.RESPONDERS_ABOUT_LEADER
    return Route.RESPONDERS_ABOUT_RESPONDERS if leaders else Route.BY_OR_ABOUT_OUTSIDERS


def bits_by_route(games: Sequence[Samples], held_out: int, validating: int) -> tuple[Float64s, Float64s]:
    """The bits that were hidden and those that were learned in the first `held_out` games, shaped (games, routes).

    The next `validating` games decide when training stops, and the rest train. Games are never split, since the cells
    of one game are correlated.
    """
    test, split = Samples.join(games[:held_out]), held_out + validating
    gained = _bits_gained(Samples.join(games[split:]), Samples.join(games[held_out:split]), test)
    game_of_cell = np.repeat(np.arange(held_out), [len(game.labels) for game in games[:held_out]])
    sums = np.zeros((2, held_out, len(Route)))
    for total, bits in zip(sums, (-np.log2(test.chances), gained), strict=True):
        np.add.at(total, (game_of_cell, test.routes), bits * test.weights)
    return sums[0], sums[1]


def _bits_gained(training: Samples, validation: Samples, test: Samples) -> Float64s:
    """For each cell of `test`: log2 of the probability that the eavesdropper gives its content, over the prior's."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # Slow to import, and in an extra.

    columns, known = np.flatnonzero(np.ptp(training.features, axis=0)), np.isin(validation.labels, training.labels)
    if len(set(training.labels)) < 2 or not known.any():
        return np.zeros(len(test.labels))
    model = HistGradientBoostingClassifier(
        learning_rate=0.25,
        max_iter=60,
        max_leaf_nodes=24,
        min_samples_leaf=min(100, 1 + len(training.labels) // 50),  # A few small games must still allow a split.
        l2_regularization=min(10, len(training.labels) / 500),
        early_stopping=True,
        n_iter_no_change=3,
        tol=2e-4,
        random_state=0,
    )
    # Tasks have different priors. With these weights, the classifier learns the factor by which to multiply any prior.
    weights, validation_weights = (part.weights / part.chances for part in (training, validation))
    model.fit(
        training.features[:, columns],
        training.labels,
        weights / weights.mean(),
        X_val=validation.features[:, columns][known],
        y_val=validation.labels[known],
        sample_weight_val=validation_weights[known],
    )

    def gains(samples: Samples) -> Float64s:
        """Shaped (cells, trusts)."""
        factors = np.full(samples.priors.shape, 1e-9)
        factors[:, model.classes_] += model.predict_proba(samples.features[:, columns])
        ratios = factors[np.arange(len(factors)), samples.labels] / (factors * samples.priors).sum(axis=1)
        bits: Float64s = np.log2(1 + _TRUSTS * (ratios[:, None] - 1))
        return bits

    tried = gains(validation) * validation.weights[:, None]
    best = np.array([tried[validation.routes == route].sum(axis=0).argmax() for route in Route])
    return np.take_along_axis(gains(test), best[test.routes, None], axis=1).ravel()
