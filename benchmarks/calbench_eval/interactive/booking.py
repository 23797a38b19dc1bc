"""From a typed line to a batch, in the voluntary and decision phases."""

import re
from collections.abc import Mapping

from calbench_agents.helpers.messages import confirmed, requested_moves
from calbench_env import Meeting, Phase, Reschedule, Schedule, Turn, View
from calbench_env.rules.actions import Action
from calbench_env.rules.checks import InvalidTurnError, check_batch
from calbench_eval.interactive.slips import Choice, SlipError, require_slot
from calbench_eval.interactive.wording import describe_batch

_SLOT = r"(?:slot ?)?(-?\d+)"
_MOVE = re.compile(rf"(?:(?:move|reschedule) (?:from )?)?{_SLOT} ?(?:to|->) ?{_SLOT}")
_BOOK = re.compile(rf"(?:(?:book|schedule) )?{_SLOT}")
_BETWEEN = re.compile(r"[,;]|\b(?:and|then)\b|(?<=\d) (?=move|reschedule|book|schedule)")


def booking_parts(line: str) -> list[tuple[str, ...]] | None:
    """The numbers in each part of a line: one to book, or two to move. None if the line is anything else."""
    parts = filter(None, map(str.strip, _BETWEEN.split(" ".join(line.lower().strip("/.!").split()))))
    matches = [_MOVE.fullmatch(part) or _BOOK.fullmatch(part) for part in parts]
    return [match.groups() for match in matches if match] if matches and all(matches) else None


def booking_line(view: View, slot: int | None) -> str:
    """The line that books a slot and moves the earlier meetings that were asked to move."""
    moves = [f"move {source} to {target}" for source, target in requested_moves(view).items()]
    return ", ".join(moves if slot is None else [str(slot), *moves])


def read_booking(view: View, line: str) -> Choice:
    deciding = view.phase is Phase.DECISION
    if (parts := booking_parts(line)) is None:
        wanted = "a slot's number, or decline" if deciding else 'a move, as in "move 1 to 0", or press Enter'
        raise SlipError(f"That is not a command, and talk is over. Type {wanted}.")
    slots, moves = [], dict[int, int]()
    for part in parts:
        first, *rest = (require_slot(view, digits) for digits in part)
        if not rest:
            slots.append(first)
        elif moves.setdefault(first, rest[0]) != rest[0]:
            raise SlipError(f"Slot {first} can move to only one slot.")
    if slots and not deciding:
        raise SlipError("You are not in this meeting, so you cannot book it. You can only move things.")
    if deciding and len(slots) != 1:
        raise SlipError('Name one slot to book, with any moves on the same line, as in "3" or "3, move 3 to 5".')
    slot = slots[0] if slots else None
    batch = batch_for(view, slot, moves)
    summary = f"You {describe_batch(view, batch)}."
    return Choice(batch, summary, _other_slot(view, slot) or doubt_about_moves(view, slot, moves))


def batch_for(view: View, slot: int | None, moves: Mapping[int, int]) -> Turn:
    """Book and move as told, and send each errand that is in the way to the lowest free slot."""
    calendar, wanted = view.calendar, [*moves.values(), *([] if slot is None else [slot])]
    free = (index for index, item in enumerate(calendar) if (item is None or index in moves) and index not in wanted)
    batch: list[Action] = [Reschedule(source, target) for source, target in moves.items()]
    for target in dict.fromkeys(wanted):
        if (item := calendar[target]) is None or target in moves:
            continue
        if isinstance(item, Meeting):
            raise SlipError(f"Slot {target} holds meeting M{item.id}, which moves only if all its attendees move it.")
        if item.blocked:
            raise SlipError(f"The errand in slot {target} is blocked and cannot move.")
        if (landing := next(free, None)) is None:
            raise SlipError(f"You have no free slot for the errand in slot {target}.")
        batch.append(Reschedule(target, landing))
    try:
        return check_batch(batch if slot is None else [*batch, Schedule(slot)], view.phase, calendar)
    except InvalidTurnError as error:
        raise SlipError(f"That cannot be done: {error}.") from None


def doubt_about_moves(view: View, slot: int | None, moves: Mapping[int, int]) -> str | None:
    """The round fails unless all the attendees of an earlier meeting move it alike."""
    requested = requested_moves(view)
    for source, target in requested.items():
        if moves.get(source) != target:
            line = booking_line(view, slot)
            return f'The others may move the meeting in slot {source} to {target}. To do so too, type "{line}".'
    for source in moves.keys() - requested.keys():
        if isinstance(item := view.calendar[source], Meeting) and len(item.participants) > 1:
            return f"Nobody asked to move meeting M{item.id}, and the round fails unless all its attendees do."
    return None


def _other_slot(view: View, slot: int | None) -> str | None:
    if slot is None or (agreed := confirmed(view)) in (None, slot):
        return None
    return f"Slot {agreed} was confirmed, not slot {slot}. The meeting fails unless everyone books the same slot."
