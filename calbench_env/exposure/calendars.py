"""A seat's calendars as they would be if one slot held something else."""

from collections.abc import Sequence

from calbench_env.exposure.prior import Content
from calbench_env.rules.calendar import Calendar, Errand, Meeting, shared_errand


class Counterfactuals:
    """`real` has the seat's calendar in each round in which it had a turn. The first is its opening calendar."""

    def __init__(self, real: Sequence[Calendar]) -> None:
        self._real = real
        self._errands = sum(isinstance(item, Errand) for item in real[0])
        self._renumbered: dict[int, tuple[Sequence[Calendar], int]] = {}

    def with_content(self, slot: int, content: Content) -> list[Calendar]:
        """A calendar that this does not change is the same object as before."""
        calendars, new_id, opening = self._real, self._errands + 1, self._real[0][slot]
        if not isinstance(opening, Meeting) and (opening is None) != (content == "free"):
            if slot not in self._renumbered:
                self._renumbered = {slot: self._renumber(slot)}
            calendars, new_id = self._renumbered[slot]
        return [_put(calendar, slot, content, new_id) for calendar in calendars]

    def _renumber(self, slot: int) -> tuple[Sequence[Calendar], int]:
        """The calendars with the ids of a game that opened with the slot filled or emptied, and an id that is unused.

        Errands are numbered in slot order. A gap or an id out of order would let a policy see the change and undo it.
        """
        own = 1 + sum(isinstance(item, Errand) for item in self._real[0][:slot])
        filled = self._real[0][slot] is None

        def moved(errand: Errand) -> Errand:
            number = errand.id + 1 if filled else self._errands if errand.id == own else errand.id - 1
            return shared_errand(number, errand.cost, errand.blocked, errand.label)

        return [
            tuple([moved(item) if type(item) is Errand and item.id >= own else item for item in calendar])
            for calendar in self._real
        ], own if filled else self._errands + 1


def _put(calendar: Calendar, slot: int, content: Content, new_id: int) -> Calendar:
    item = calendar[slot]
    if isinstance(item, Meeting) or content == ("free" if item is None else "blocked" if item.blocked else item.cost):
        return calendar
    old = item or shared_errand(new_id, 1)
    cost = old.cost if isinstance(content, str) else content
    other = None if content == "free" else shared_errand(old.id, cost, content == "blocked", old.label)
    return (*calendar[:slot], other, *calendar[slot + 1 :])
