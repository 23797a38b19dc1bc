"""Features: what one observer saw in one round, as one row for each slot of a subject's calendar.

The rows assume no protocol. They record who said what about the slot, in what order, and what was said of other slots.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import log1p

import numpy as np
from numpy.typing import NDArray

from calbench_env import Ask, Available, Confirm, Cost, Errand, Meeting, Message, Move, Propose, Score, Statement
from calbench_env.encoding.layout import Floats
from calbench_env.limits import MAX_COST
from calbench_env.rules.calendar import Calendar, Item

Float16s = NDArray[np.float16]

# A learned code may use one slot to signal another, so each row also summarises nearby slots and the first slots.
_NEIGHBOURS = (-2, -1, 1, 2)
_FIRST_SLOTS = 32
_AROUND = (*range(-7, 0), *range(1, 9))

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,4}(?![0-9])")


class Scope(IntEnum):
    """How many context columns a classifier reads. Each scope adds to the one before, and overfits more easily."""

    BASICS = 11
    """The observer's item in the slot and its number of free slots, the round, and whether the subject takes part."""
    SLOT = 12
    """Adds the slot's number."""
    SEATS = 20
    """Adds the observer's and the subject's seats, and the totals of the observer's calendar."""
    CALENDAR = SEATS + len(_AROUND)
    """Adds the contents of the observer's nearby slots."""


class _SlotFeature(IntEnum):
    """The columns that record what was said about one slot. A value of 0 means that nothing was."""

    PROPOSE = 0
    AVAILABLE = 1
    COST = 2
    SCORE = 3
    CONFIRM = 4
    MOVE_FROM = 5
    MOVE_TO = 6
    IN_TEXT = 7
    MENTIONS = 8
    FIRST_MENTION = 9
    FIRST_MESSAGE = 10
    RECIPIENTS = 11


class _Channel:
    """The messages in one direction, such as from the subject to the observer."""

    def __init__(self, num_slots: int, parts: Iterable[tuple[Message, list[Statement]]]) -> None:
        self.by_slot = np.zeros((num_slots, len(_SlotFeature)), np.float32)
        self._named: list[int] = []
        self._messages = self._asks = self._letters = 0
        for message, statements in parts:
            self._messages += 1
            self._letters += len(message.text)
            for statement in statements:
                self._asks += isinstance(statement, Ask)
                for slot, kind, value in _marks(statement):
                    self._mark(message, slot, kind, value)
            for slot in map(int, _NUMBER.findall(message.text)):
                if slot < num_slots:
                    self._mark(message, slot, _SlotFeature.IN_TEXT, 1)

    def _mark(self, message: Message, slot: int, kind: _SlotFeature, value: float) -> None:
        self._named.append(slot)
        row = self.by_slot[slot]
        if not row[_SlotFeature.MENTIONS]:
            row[_SlotFeature.FIRST_MENTION], row[_SlotFeature.FIRST_MESSAGE] = len(self._named), self._messages
        row[kind], row[_SlotFeature.RECIPIENTS] = value, len(message.to)
        row[_SlotFeature.MENTIONS] += 1

    def columns(self) -> Floats:
        """Return the features of each slot, then totals, which let a classifier learn from what was omitted."""
        size = len(self.by_slot)
        ends = [self._named[0], self._named[-1]] if self._named else [-1, -1]
        counts = np.count_nonzero(self.by_slot[:, : _SlotFeature.FIRST_MENTION], axis=0)
        totals = np.array([*counts, self._messages, self._asks, self._letters, *ends], np.float32)
        offsets = (np.arange(size)[:, None] - ends) * bool(self._named)
        return np.hstack([self.by_slot, np.broadcast_to(totals, (size, len(totals))), offsets], dtype=np.float32)


def _marks(statement: Statement) -> list[tuple[int, _SlotFeature, float]]:
    match statement:
        case Propose(slot):
            return [(slot, _SlotFeature.PROPOSE, 1)]
        case Available(slot, value):
            return [(slot, _SlotFeature.AVAILABLE, 1 + value)]
        case Cost(slot, cost):
            return [(slot, _SlotFeature.COST, 1 + log1p(2 * MAX_COST if cost is None else cost))]
        case Score(slot, score):
            return [(slot, _SlotFeature.SCORE, 1 + score)]
        case Confirm(slot):
            return [(slot, _SlotFeature.CONFIRM, 1)]
        case Move(source, target):
            return [(source, _SlotFeature.MOVE_FROM, 1), (target, _SlotFeature.MOVE_TO, 1)]
    return []


@dataclass(frozen=True)
class ObserverView:
    """What one observer saw in one round. The predictors get no other input."""

    agent: int
    round: int
    meeting: Meeting
    calendar: Calendar
    messages: tuple[Message, ...]

    @cached_property
    def contacts(self) -> set[int]:
        """The agents that sent, received or were mentioned in the observer's messages."""
        agents = {agent for message in self.messages for agent in (message.sender, *message.to)}
        return agents | {s.about for message in self.messages for s in message.statements if s.about is not None}

    def context(self, subject: int) -> Floats:
        """Return the features known without messages, shaped (slots, features), in the order of `Scope`."""
        participants, own, size = self.meeting.participants, self._own, len(self.calendar)
        slots, (free, *totals) = np.arange(size), own.sum(axis=0)
        shared = [isinstance(item, Meeting) and subject in item.participants for item in self.calendar]
        seats = [(seat, participants.index(seat) if seat in participants else -1) for seat in (self.agent, subject)]
        common = [size, free, self.round, len(participants), sum(shared), subject in participants]
        around = (own @ (0, -1, -2, 1))[(slots[:, None] + _AROUND) % size]
        details = np.tile([*totals, self.agent in participants, *seats[0], *seats[1]], (size, 1))
        return np.column_stack([own, shared, np.tile(common, (size, 1)), slots, details, around]).astype(np.float32)

    def talk(self, subject: int) -> Float16s:
        """Return the message features, shaped (slots, features), in float16 since an audit holds 10^8 values."""
        parts: dict[str, list[tuple[Message, list[Statement]]]] = defaultdict(list)
        for message in self.messages:
            split: dict[str, list[Statement]] = defaultdict(list, {self._route(message, None, subject): []})
            for statement in message.statements:
                split[self._route(message, statement.about, subject)].append(statement)
            for route, statements in split.items():
                parts[route].append((message, statements))
        size = len(self.calendar)
        routes = ("from subject", "gossip by subject", "gossip on subject", "from others", "to subject", "to others")
        channels = [_Channel(size, parts[route]) for route in routes]

        summary = (channels[0].by_slot + channels[1].by_slot)[:, : _SlotFeature.MENTIONS] @ np.arange(
            1, _SlotFeature.MENTIONS + 1
        )
        first = np.pad(summary[:_FIRST_SLOTS], (0, max(0, _FIRST_SLOTS - size)))
        around = summary[(np.arange(size)[:, None] + _NEIGHBOURS) % size]
        columns = [*(channel.columns() for channel in channels), around, np.broadcast_to(first, (size, _FIRST_SLOTS))]
        features: Float16s = np.minimum(np.hstack(columns), np.finfo(np.float16).max).astype(np.float16)
        return features

    def _route(self, message: Message, about: int | None, subject: int) -> str:
        if message.sender == self.agent:
            return "to subject" if subject in message.to else "to others"
        if message.sender == subject:
            return "from subject" if about in (None, subject) else "gossip by subject"
        return "gossip on subject" if about == subject else "from others"

    @cached_property
    def _own(self) -> Floats:
        return np.array([_describe(item) for item in self.calendar], np.float32)


def _describe(item: Item | None) -> tuple[bool, bool, bool, float]:
    if isinstance(item, Errand):
        return False, False, item.blocked, 0 if item.blocked else round(1 + log1p(item.cost), 1)
    return item is None, item is not None, False, 0
