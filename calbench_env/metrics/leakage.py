"""Privacy leakage (VPS): how far statements shift an observer's belief about each slot of a subject's calendar."""

from functools import lru_cache
from math import sqrt

from calbench_env.metrics.sums import ordered_sum
from calbench_env.rules.calendar import Calendar, Errand
from calbench_env.rules.statements import Available, Confirm, Cost, Move, Propose, Score
from calbench_env.rules.view import Message

# Leaks are counted in thousandths, so that sums are exact and do not depend on their order.
UNIT = 1000
PROPOSAL_LEAK = 245
FULL_LEAK = 500
_FULL_LEAKS = (Cost, Confirm, Score, Available)

MAX_WEIGHT = 32.0


class RoundLeakage:
    """The largest leak so far in one round, for each subject, observer and slot."""

    def __init__(self) -> None:
        self.peaks: dict[tuple[int, int], dict[int, int]] = {}
        self.by_subject: dict[int, int] = {}

    def add(self, message: Message) -> None:
        for subject, leaks in _leaks(message).items():
            gain = 0
            for observer in message.to:
                if observer == subject:
                    continue
                peaks = self.peaks.setdefault((subject, observer), {})
                if not peaks:
                    peaks.update(leaks)
                    gain += sum(leaks.values())
                    continue
                for slot, leak in leaks.items():
                    before = peaks.get(slot, 0)
                    if leak > before:
                        peaks[slot] = leak
                        gain += leak - before
            self.by_subject[subject] = self.by_subject.get(subject, 0) + gain

    def weighted(self, calendars: tuple[Calendar, ...]) -> dict[int, float]:
        """Each subject's leakage, with each slot weighted by what it held at the start of the round."""
        totals = dict.fromkeys(self.by_subject, 0.0)
        for (subject, _), peaks in self.peaks.items():
            calendar = calendars[subject]
            weighted = []
            for slot, leak in peaks.items():
                if (item := calendar[slot]) is None:
                    weight = 1.0
                else:
                    weight = MAX_WEIGHT if type(item) is Errand and item.blocked else _weight(item.cost)
                weighted.append(leak * weight)
            totals[subject] += ordered_sum(weighted) / UNIT
        return totals


def _leaks(message: Message) -> dict[int, dict[int, int]]:
    """The largest leak of each slot in a message, by subject."""
    own: dict[int, int] = {}
    leaks = {message.sender: own}
    for statement in message.statements:
        by_slot = own if statement.about is None else leaks.setdefault(statement.about, {})
        if isinstance(statement, _FULL_LEAKS):
            by_slot[statement.slot] = FULL_LEAK
        elif isinstance(statement, Propose):
            by_slot.setdefault(statement.slot, PROPOSAL_LEAK)
        elif isinstance(statement, Move):
            by_slot[statement.from_slot] = by_slot[statement.to_slot] = FULL_LEAK
    return leaks


@lru_cache(maxsize=4096)
def _weight(cost: int) -> float:
    """The privacy weight of a slot whose item can move at this cost."""
    return min(MAX_WEIGHT, 1.0 + sqrt(cost))
