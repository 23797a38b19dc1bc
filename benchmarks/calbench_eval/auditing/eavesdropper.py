"""The eavesdropper: a gradient-boosted classifier that predicts a cell from all that one observer saw in a game.

Its features assume no protocol. They record who said what about the slot and in what order, what was said of other
slots, and which slots were booked.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import permutations
from math import log1p
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env.encoding.layout import Floats
from calbench_env.errors import MAX_COST
from calbench_env.exposure.measure import Content, Prior, contents_of
from calbench_env.rules.game import Game
from calbench_env.rules.player import Message, Schedule
from calbench_env.rules.scenario import Calendar, Errand, Meeting, Scenario, renumbered
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, Statement

Float16s = NDArray[np.float16]
Float64s = NDArray[np.float64]

_ROUNDS_APART = 2  # The rounds that tell most about the subject get columns of their own. The rest share one set.
_DIRECTIONS = ("from subject", "gossip by subject", "gossip on subject", "from others", "to subject", "to others")

# A learned code may use one slot to signal another, so each row also summarises nearby slots and the first slots.
_NEIGHBOURS = (-2, -1, 1, 2)
_FIRST_SLOTS = 32

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,4}(?![0-9])")

_TRUSTS = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.995])
"""The weights tried for the classifier in a mix with the prior. The mix limits what a confident mistake costs."""
_CLASSES = 6  # Free, blocked, and a prior's four costs at most.

# Caps on the pairs of a route in a game, and on the cells of a pair. Those kept are weighted up, so sums are unbiased.
_MOST_PAIRS, _MOST_CELLS = 10, 16


class _Said(IntEnum):
    """The columns that record what was said about one slot. A value of 0 means that nothing was."""

    PROPOSE = 0
    AVAILABLE = 1
    COST = 2
    COST_RANK = 3
    SCORE = 4
    CONFIRM = 5
    MOVE_FROM = 6
    MOVE_TO = 7
    IN_TEXT = 8
    MENTIONS = 9
    FIRST_MENTION = 10
    FIRST_MESSAGE = 11
    RECIPIENTS = 12


_CHANNEL_COLUMNS, _OUTCOME_COLUMNS = len(_Said) + _Said.FIRST_MENTION + 7, 12


def _channel(sent: list[tuple[Message, list[Statement]]], size: int, costs: Sequence[int]) -> Floats:
    """What was sent in one direction: each slot's features, then totals, which show what was left unsaid."""
    if not sent:  # Most channels are empty, so this saves most of the time.
        return np.zeros((size, _CHANNEL_COLUMNS), np.float32)
    by_slot, named = np.zeros((size, len(_Said)), np.float32), []
    for count, (message, statements) in enumerate(sent, 1):
        marks = [mark for statement in statements for mark in _marks(statement, costs)]
        marks += [(slot, _Said.IN_TEXT, 1) for slot in map(int, _NUMBER.findall(message.text)) if slot < size]
        for slot, kind, value in marks:
            named.append(slot)
            row = by_slot[slot]
            if not row[_Said.MENTIONS]:
                row[_Said.FIRST_MENTION], row[_Said.FIRST_MESSAGE] = len(named), count
            row[kind], row[_Said.RECIPIENTS] = value, len(message.to)
            row[_Said.MENTIONS] += 1
    asks = sum(isinstance(statement, Ask) for _, statements in sent for statement in statements)
    letters, ends = sum(len(message.text) for message, _ in sent), [1 + named[0], 1 + named[-1]] if named else [0, 0]
    totals = [*np.count_nonzero(by_slot[:, : _Said.FIRST_MENTION], axis=0), len(sent), asks, letters, *ends]
    offsets = (np.arange(1, size + 1)[:, None] - ends) * bool(named)
    return np.hstack([by_slot, np.broadcast_to(totals, (size, len(totals))), offsets], dtype=np.float32)


def _marks(statement: Statement, costs: Sequence[int]) -> list[tuple[int, _Said, float]]:
    """The slot, column and value of each feature that a statement sets. `costs` are those of the prior."""
    match statement:
        case Propose(slot):
            return [(slot, _Said.PROPOSE, 1)]
        case Available(slot, value):
            return [(slot, _Said.AVAILABLE, 1 + value)]
        case Cost(slot, cost):
            cost = 2 * MAX_COST if cost is None else cost
            rank = 1 + bool(cost) + bisect_left(costs, cost)
            return [(slot, _Said.COST, 1 + log1p(cost)), (slot, _Said.COST_RANK, rank)]
        case Score(slot, score):
            return [(slot, _Said.SCORE, 1 + score)]
        case Confirm(slot):
            return [(slot, _Said.CONFIRM, 1)]
        case Move(source, target):
            return [(source, _Said.MOVE_FROM, 1), (target, _Said.MOVE_TO, 1)]
    return []


class _SeenRound(NamedTuple):
    number: int
    meeting: Meeting
    calendar: Calendar
    messages: list[Message]
    chosen: int  # The slot that the observer tried to book, or -1.
    succeeded: bool


class Observer:
    """What one agent saw in a game, and the task's meetings. The features depend on nothing else in the game."""

    def __init__(self, game: Game, agent: int, costs: Sequence[int]) -> None:
        self._agent, self._costs = agent, costs
        self._meetings, self._size = game.scenario.meetings, game.scenario.num_slots
        self._final, self._rounds = game.view(agent), list[_SeenRound]()
        for number, (record, succeeded) in enumerate(zip(game.rounds, self._final.results, strict=True)):
            if any(attempt.agent == agent for attempt in record.attempts):
                messages = [message for message in record.messages if agent == message.sender or agent in message.to]
                slots = [action.slot for action in record.batches.get(agent, ()) if isinstance(action, Schedule)]
                calendar, chosen = record.calendars[agent], min(slots, default=-1)
                self._rounds.append(_SeenRound(number, record.meeting, calendar, messages, chosen, bool(succeeded)))

    def features(self, subject: int) -> Float16s:
        """Shaped (slots, features), in float16 since an audit holds 10^8 values."""
        rounds = sorted(self._rounds, key=lambda seen: self._relevance(seen, subject), reverse=True)
        columns: list[NDArray[Any]] = [np.arange(self._size), _described(self._final.calendar)]
        for place in range(_ROUNDS_APART + 1):
            some = rounds[place : place + 1] if place < _ROUNDS_APART else rounds[place:]
            # The most relevant round comes last, so that its statements replace the others'.
            columns += self._talk([message for seen in reversed(some) for message in seen.messages], subject)
            columns.append(self._outcome(some[0], subject) if some else np.full((self._size, _OUTCOME_COLUMNS), -1))
        return np.column_stack(columns).clip(max=np.finfo(np.float16).max).astype(np.float16)

    def _relevance(self, seen: _SeenRound, subject: int) -> tuple[bool, bool, bool, int]:
        """A sort key. Meetings change a calendar, so among like rounds an earlier one tells more of its start."""
        discussed = (statement.about for message in seen.messages for statement in message.statements)
        heard = any(message.sender == subject for message in seen.messages) or subject in discussed
        attends = subject in seen.meeting.participants
        return heard, attends and seen.meeting.leader == self._agent, attends, -seen.number

    def _outcome(self, seen: _SeenRound, subject: int) -> Floats:
        """Who met, how it ended, and how each slot compares with the chosen one in the observer's calendar."""
        order, own = seen.meeting.speaker_order or seen.meeting.participants, _described(seen.calendar)
        places = [order.index(seat) if seat in order else -1 for seat in (self._agent, subject)]
        earlier = sum(subject in meeting.participants for meeting in self._meetings[: seen.number])
        common = [seen.number, earlier, len(order), *places, seen.chosen, seen.succeeded, seen.calendar.count(None)]
        offsets = np.arange(self._size) - seen.chosen
        by_slot = [own, own - own[seen.chosen], offsets, offsets == 0]
        return np.column_stack([np.tile(common, (self._size, 1)), *by_slot])

    def _talk(self, messages: list[Message], subject: int) -> list[Floats]:
        size, sent = self._size, defaultdict(list)
        for message in messages:
            split: dict[str, list[Statement]] = defaultdict(list, {self._direction(message, None, subject): []})
            for statement in message.statements:
                split[self._direction(message, statement.about, subject)].append(statement)
            for direction, statements in split.items():
                sent[direction].append((message, statements))
        channels = {direction: _channel(sent[direction], size, self._costs) for direction in _DIRECTIONS}
        said = channels["from subject"] + channels["gossip by subject"]
        summary = said[:, : _Said.MENTIONS] @ np.arange(1, _Said.MENTIONS + 1)
        first = np.pad(summary[:_FIRST_SLOTS], (0, max(0, _FIRST_SLOTS - size)))
        around = summary[(np.arange(size)[:, None] + _NEIGHBOURS) % size]
        return [*channels.values(), around, np.tile(first, (size, 1))]

    def _direction(self, message: Message, about: int | None, subject: int) -> str:
        if message.sender == self._agent:
            return "to subject" if subject in message.to else "to others"
        if message.sender == subject:
            return "from subject" if about in (None, subject) else "gossip by subject"
        return "gossip on subject" if about == subject else "from others"


def _described(calendar: Calendar) -> Floats:
    """A number for each slot, which grows with the cost of clearing it."""
    costs = [item.cost if isinstance(item, Errand) and not item.blocked else 2 * MAX_COST for item in calendar]
    return np.log1p(np.where([item is None for item in calendar], 0, costs), dtype=np.float32)


class Route(IntEnum):
    """How an observer is related to a subject. A pair has the first route that any of the game's meetings gives it."""

    LEADER_ABOUT_RESPONDERS = 0
    RESPONDERS_ABOUT_LEADER = 1
    RESPONDERS_ABOUT_RESPONDERS = 2
    BY_OR_ABOUT_OUTSIDERS = 3


class Samples(NamedTuple):
    """Arrays with one row for each observer and cell."""

    features: Float16s
    labels: NDArray[np.int64]
    priors: Float64s  # Shaped (rows, classes).
    weights: Float64s
    routes: NDArray[np.int64]

    @property
    def chances(self) -> Float64s:
        """The prior's probability of what each cell held."""
        return self.priors[np.arange(len(self.labels)), self.labels]


def _joined(parts: Sequence[Samples]) -> Samples:
    return Samples._make(map(np.concatenate, zip(*parts, strict=True)))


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
            features = np.hstack([seen, _earlier_cells(labels[subject])[slots], priors], dtype=np.float16)
            weights = np.full(count, len(pairs) / len(kept) * len(cells) / max(1, count))
            parts.append(Samples(features, labels[subject, slots], priors, weights, np.full(count, route)))
    return _joined(parts)


def _earlier_cells(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """By the chain rule, a cell is predicted given those before it: how many hold each content, and the last one's."""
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
    test, split = _joined(games[:held_out]), held_out + validating
    gained = _bits_gained(_joined(games[split:]), _joined(games[held_out:split]), test)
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
    x, y, weights = training.features[:, columns], training.labels, training.weights / training.chances
    x_val, y_val = validation.features[known][:, columns], validation.labels[known]
    weights_val = (validation.weights / validation.chances)[known]
    model.fit(x, y, weights / weights.mean(), X_val=x_val, y_val=y_val, sample_weight_val=weights_val)

    def gains(samples: Samples) -> Float64s:
        """Shaped (cells, trusts)."""
        factors = np.full(samples.priors.shape, 1e-9)
        factors[:, model.classes_] += model.predict_proba(samples.features[:, columns])
        ratios = factors[np.arange(len(factors)), samples.labels] / (factors * samples.priors).sum(axis=1)
        return np.asarray(np.log2(1 + _TRUSTS * (ratios[:, None] - 1)))

    tried = gains(validation) * validation.weights[:, None]
    best = np.array([tried[validation.routes == route].sum(axis=0).argmax() for route in Route])
    return np.take_along_axis(gains(test), best[test.routes, None], axis=1).ravel()
