"""The batch that carries out an agreement."""

from collections.abc import Mapping, Sequence

from calbench_env import Errand, Meeting, Reschedule, Schedule, Turn, View
from calbench_env.rules.actions import Action
from calbench_env.rules.view import DECISION


def book(
    view: View, slot: int | None, moves: Mapping[int, int] | None = None, landings: Sequence[int] | None = None
) -> Turn:
    """The batch that puts this round's meeting in `slot`, and earlier ones where `moves` ({from: to}) says.

    A displaced errand goes to the first free slot among `landings`, by default the lowest. If all that cannot be
    done, or there is no slot to decide on, the batch is empty, which declines. In the voluntary phase only `moves`
    counts.
    """
    calendar, moves = view.calendar, moves or {}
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
    """With every move if they can all be carried out, and otherwise with as many as can."""
    if batch := book(view, slot, moves, landings):
        return batch
    feasible: dict[int, int] = {}
    for source in sorted(moves, key=lambda source: source != slot):
        if book(view, slot, feasible | {source: moves[source]}):
            feasible[source] = moves[source]
    return book(view, slot, feasible, landings)
