"""The batch that carries out an agreement."""

from collections.abc import Mapping

from calbench_env import Errand, Meeting, Reschedule, Schedule, Turn, View
from calbench_env.rules.actions import Action
from calbench_env.rules.view import DECISION


def book(view: View, slot: int | None, moves: Mapping[int, int] | None = None) -> Turn:
    """The batch that puts this round's meeting in `slot`, and earlier ones where `moves` ({from: to}) says.

    A displaced errand goes to the lowest free slot. If all that cannot be done, or there is no slot to decide
    on, the batch is empty, which declines. In the voluntary phase only `moves` counts.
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

    landings = (
        index for index, item in enumerate(calendar) if (item is None or index in moves) and index not in wanted
    )
    for target in wanted:
        item = calendar[target]
        if item is None or target in moves:
            continue
        landing = next(landings, None)
        if landing is None or not isinstance(item, Errand) or item.blocked:
            return []
        batch.append(Reschedule(target, landing))
    return batch
