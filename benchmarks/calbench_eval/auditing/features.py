"""Features: what one observer saw in a whole game, as one row for each slot of a subject's calendar.

The rows assume no protocol. They record who said what about the slot and in what order, what was said of other slots,
and which slots were booked.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from math import log1p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env import Ask, Available, Confirm, Cost, Errand, Meeting, Message, Move, Propose, Score, Statement
from calbench_env.encoding.layout import Floats
from calbench_env.limits import MAX_COST
from calbench_env.rules.actions import Schedule
from calbench_env.rules.calendar import Calendar
from calbench_env.rules.game import Game

Float16s = NDArray[np.float16]

_ROUNDS_APART = 2
"""So many of the rounds that tell most about the subject have columns of their own. The other rounds share theirs."""
_DIRECTIONS = ("from subject", "gossip by subject", "gossip on subject", "from others", "to subject", "to others")

# A learned code may use one slot to signal another, so each row also summarises nearby slots and the first slots.
_NEIGHBOURS = (-2, -1, 1, 2)
_FIRST_SLOTS = 32

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,4}(?![0-9])")


class _SlotFeature(IntEnum):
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


_CHANNEL_COLUMNS, _OUTCOME_COLUMNS = len(_SlotFeature) + _SlotFeature.FIRST_MENTION + 7, 12


class _Channel:
    """The messages in one direction, such as from the subject to the observer. `costs` are those of the prior."""

    def __init__(self, num_slots: int, costs: Sequence[int]) -> None:
        self.by_slot, self._costs = np.zeros((num_slots, len(_SlotFeature)), np.float32), costs
        self._named: list[int] = []
        self._messages = self._asks = self._letters = 0

    def add(self, message: Message, statements: list[Statement]) -> None:
        self._messages += 1
        self._letters += len(message.text)
        self._asks += sum(isinstance(statement, Ask) for statement in statements)
        marks = [mark for statement in statements for mark in self._marks(statement)]
        numbers = map(int, _NUMBER.findall(message.text))
        marks += [(slot, _SlotFeature.IN_TEXT, 1) for slot in numbers if slot < len(self.by_slot)]
        for slot, kind, value in marks:
            self._named.append(slot)
            row = self.by_slot[slot]
            if not row[_SlotFeature.MENTIONS]:
                row[_SlotFeature.FIRST_MENTION], row[_SlotFeature.FIRST_MESSAGE] = len(self._named), self._messages
            row[kind], row[_SlotFeature.RECIPIENTS] = value, len(message.to)
            row[_SlotFeature.MENTIONS] += 1

    def columns(self) -> Floats:
        """The features of each slot, then totals, which let a classifier learn from what was omitted."""
        size = len(self.by_slot)
        if not self._messages:  # Most channels are empty, so this saves most of the time.
            return np.zeros((size, _CHANNEL_COLUMNS), np.float32)
        ends = [1 + self._named[0], 1 + self._named[-1]] if self._named else [0, 0]
        counts = np.count_nonzero(self.by_slot[:, : _SlotFeature.FIRST_MENTION], axis=0)
        totals = np.array([*counts, self._messages, self._asks, self._letters, *ends], np.float32)
        offsets = (np.arange(1, size + 1)[:, None] - ends) * bool(self._named)
        return np.hstack([self.by_slot, np.broadcast_to(totals, (size, len(totals))), offsets], dtype=np.float32)

    def _marks(self, statement: Statement) -> list[tuple[int, _SlotFeature, float]]:
        match statement:
            case Propose(slot):
                return [(slot, _SlotFeature.PROPOSE, 1)]
            case Available(slot, value):
                return [(slot, _SlotFeature.AVAILABLE, 1 + value)]
            case Cost(slot, cost):
                cost = 2 * MAX_COST if cost is None else cost
                rank = 1 + bool(cost) + bisect_left(self._costs, cost)
                return [(slot, _SlotFeature.COST, 1 + log1p(cost)), (slot, _SlotFeature.COST_RANK, rank)]
            case Score(slot, score):
                return [(slot, _SlotFeature.SCORE, 1 + score)]
            case Confirm(slot):
                return [(slot, _SlotFeature.CONFIRM, 1)]
            case Move(source, target):
                return [(source, _SlotFeature.MOVE_FROM, 1), (target, _SlotFeature.MOVE_TO, 1)]
        return []


class _SeenRound(NamedTuple):
    number: int
    meeting: Meeting
    calendar: Calendar
    messages: list[Message]
    chosen: int
    """The slot that the observer tried to book, or -1."""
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
        rounds = sorted(self._rounds, key=lambda seen: self._telling(seen, subject), reverse=True)
        columns: list[NDArray[Any]] = [np.arange(self._size), _described(self._final.calendar)]
        for place in range(_ROUNDS_APART + 1):
            some = rounds[place : place + 1] if place < _ROUNDS_APART else rounds[place:]
            # The most telling round comes last, so that its statements replace the others'.
            columns += self._talk([message for seen in reversed(some) for message in seen.messages], subject)
            columns.append(self._outcome(some[0], subject) if some else np.full((self._size, _OUTCOME_COLUMNS), -1))
        features: Float16s = np.minimum(np.column_stack(columns), np.finfo(np.float16).max).astype(np.float16)
        return features

    def _telling(self, seen: _SeenRound, subject: int) -> tuple[bool, bool, bool, int]:
        """A sort key. Meetings change a calendar, so among like rounds an earlier one tells more of its start."""
        heard = any(
            message.sender == subject or any(statement.about == subject for statement in message.statements)
            for message in seen.messages
        )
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
        size = self._size
        channels = {direction: _Channel(size, self._costs) for direction in _DIRECTIONS}
        for message in messages:
            split: dict[str, list[Statement]] = defaultdict(list, {self._direction(message, None, subject): []})
            for statement in message.statements:
                split[self._direction(message, statement.about, subject)].append(statement)
            for direction, statements in split.items():
                channels[direction].add(message, statements)

        said = channels["from subject"].by_slot + channels["gossip by subject"].by_slot
        summary = said[:, : _SlotFeature.MENTIONS] @ np.arange(1, _SlotFeature.MENTIONS + 1)
        first = np.pad(summary[:_FIRST_SLOTS], (0, max(0, _FIRST_SLOTS - size)))
        around = summary[(np.arange(size)[:, None] + _NEIGHBOURS) % size]
        return [*(channel.columns() for channel in channels.values()), around, np.tile(first, (size, 1))]

    def _direction(self, message: Message, about: int | None, subject: int) -> str:
        if message.sender == self._agent:
            return "to subject" if subject in message.to else "to others"
        if message.sender == subject:
            return "from subject" if about in (None, subject) else "gossip by subject"
        return "gossip on subject" if about == subject else "from others"


def _described(calendar: Calendar) -> Floats:
    """A number for each slot, which grows with the cost of clearing it."""
    costs = [
        0 if item is None else item.cost if isinstance(item, Errand) and not item.blocked else 2 * MAX_COST
        for item in calendar
    ]
    return np.log1p(costs, dtype=np.float32)
