"""Builds the batch of actions that books an agreed slot."""

from collections.abc import Mapping, Sequence

from calbench_env import Errand, Meeting, Reschedule, Schedule, Turn, View
from calbench_env.rules.actions import Action
from calbench_env.rules.view import DECISION


def book(
    view: View, slot: int | None, moves: Mapping[int, int] | None = None, landings: Sequence[int] | None = None
) -> Turn:
    """Return the actions that book this round's meeting in `slot` and move earlier meetings by `moves` ({from: to}).

    A displaced errand goes to the first free slot in `landings`, by default the lowest. The result is empty, which
    declines, if this is impossible or if `slot` is None at a decision. In the voluntary phase, `slot` is ignored.
    """
    calendar, moves = view.calendar, moves or {}
    if not moves and slot is not None and view.phase is DECISION and calendar[slot] is None:  # The usual case.
        return [Schedule(slot)]
    batch: list[Action] = [Reschedule(source, target) for source, target in moves.items()]
    wanted = list(moves.values())
    if view.phase is DECISION:
        if slot is None:
            return []
        batch.append(Schedule(slot))
        wanted.append(slot)
    if len(set(wanted)) < len(wanted) or not all(isinstance(calendar[source], Meeting) for source in moves):
        return []

    order = range(len(calendar)) if landings is None else dict.fromkeys(landings)
    free = (index for index in order if (calendar[index] is None or index in moves) and index not in wanted)
    for target in wanted:
        item = calendar[target]
        if item is None or target in moves:
            continue
        landing = next(free, None)
        if landing is None or not isinstance(item, Errand) or item.blocked:
            return []
        batch.append(Reschedule(target, landing))
    return batch


def book_what_fits(
    view: View, slot: int | None, moves: Mapping[int, int], landings: Sequence[int] | None = None
) -> Turn:
    """Like `book`, but leave out the moves that cannot be carried out."""
    if batch := book(view, slot, moves, landings):
        return batch
    feasible: dict[int, int] = {}
    for source in sorted(moves, key=lambda source: source != slot):
        if book(view, slot, feasible | {source: moves[source]}):
            feasible[source] = moves[source]
    return book(view, slot, feasible, landings)
