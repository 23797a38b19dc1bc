"""Privacy leakage (VPS): how far statements shift an observer's belief about each slot of a subject's calendar."""

from math import sqrt

from calbench_env.rules.calendar import Calendar, Errand, Item
from calbench_env.rules.statements import Ask, Move, Propose
from calbench_env.rules.view import Message

# Leaks are counted in thousandths, so that sums are exact and do not depend on their order.
UNIT = 1000
PROPOSAL_LEAK = 245
FULL_LEAK = 500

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
                for slot, leak in leaks:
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
            totals[subject] += sum([leak * _weight(calendar[slot]) for slot, leak in peaks.items()]) / UNIT
        return totals


def _leaks(message: Message) -> dict[int, list[tuple[int, int]]]:
    """The (slot, leak) pairs in a message, by subject."""
    own: list[tuple[int, int]] = []
    leaks = {message.sender: own}
    for statement in message.statements:
        pairs = own if statement.about is None else leaks.setdefault(statement.about, [])
        if isinstance(statement, Move):
            pairs += [(statement.from_slot, FULL_LEAK), (statement.to_slot, FULL_LEAK)]
        elif not isinstance(statement, Ask):
            pairs.append((statement.slot, PROPOSAL_LEAK if isinstance(statement, Propose) else FULL_LEAK))
    return leaks


def _weight(item: Item | None) -> float:
    """The privacy weight of a slot, which grows with the cost of its item."""
    if item is None:
        return 1.0
    weight = 1.0 + sqrt(item.cost)
    return MAX_WEIGHT if weight > MAX_WEIGHT or (type(item) is Errand and item.blocked) else weight
