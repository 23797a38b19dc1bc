"""The person's turns after talk: a typed line becomes a batch of moves and a booking."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from calbench_agents.helpers.messages import confirmed, requested_moves
from calbench_env import Meeting, Phase, Reschedule, Schedule, Turn, View
from calbench_env.errors import brief
from calbench_env.rules.checks import InvalidTurnError, check_batch

_SLOT = r"(?:slot ?)?(-?\d+)"
_MOVE = re.compile(rf"(?:(?:move|reschedule) (?:from )?)?{_SLOT} ?(?:to|->) ?{_SLOT}")
_BOOK = re.compile(rf"(?:(?:book|schedule) )?{_SLOT}")
_BETWEEN = re.compile(r"[,;]|\b(?:and|then)\b|(?<=\d) (?=move|reschedule|book|schedule)")


class SlipError(Exception):
    """A line cannot be played. The message says why, and the person is asked again at no cost."""


@dataclass(frozen=True)
class Choice:
    turn: Turn
    summary: str = ""
    """What to tell the person once it is played."""
    doubt: str | None = None
    """Why it is probably a mistake. It is then played only if the person enters it again."""


def require_slot(view: View, digits: str) -> int:
    if (slot := int(digits)) not in range(view.num_slots):
        raise SlipError(f"There is no slot {brief(slot)}. The slots are 0 to {view.num_slots - 1}.")
    return slot


def parse_booking(view: View, line: str) -> tuple[list[int], dict[int, int]] | None:
    """Return the slots that a line books and its moves ({from: to}), or None if it is anything else."""
    parts = filter(None, map(str.strip, _BETWEEN.split(" ".join(line.lower().strip("/.!").split()))))
    matches = [_MOVE.fullmatch(part) or _BOOK.fullmatch(part) for part in parts]
    if not matches or not all(matches):
        return None
    slots, moves = [], dict[int, int]()
    for match in filter(None, matches):
        slot, *target = (require_slot(view, digits) for digits in match.groups())
        if not target:
            slots.append(slot)
        elif moves.setdefault(slot, target[0]) != target[0]:
            raise SlipError(f"Slot {slot} can move to only one slot.")
    return slots, moves


def read_booking(view: View, line: str) -> Choice:
    slots, moves = parse_booking(view, line) or ([], {})
    if line and not (slots or moves):
        raise SlipError(f"That is not a command. {booking_hint(view)}")
    if view.phase is Phase.VOLUNTARY and slots:
        raise SlipError("You are not in this meeting, so you cannot book it. You can only move things.")
    if view.phase is Phase.DECISION and len(slots) != 1:
        raise SlipError('Name one slot to book, as in "3" or "3, move 3 to 5", or decline to let the meeting fail.')
    slot = slots[0] if slots else None
    batch = _batch(view, slot, moves)
    return Choice(batch, f"You {_describe(view, batch)}.", _doubt(view, slot, moves))


def booking_hint(view: View) -> str:
    if view.phase is Phase.VOLUNTARY:
        example = _agreed_line(view, None)
        how = f'Type "{example}" to do as asked' if example else "Type a move (move 1 to 0) to help"
        return f"Talk is over. {how}, or press Enter to move nothing."
    if (slot := confirmed(view)) is None:
        return "Talk is over. No slot was confirmed. Type a slot's number to book it, or decline."
    try:
        batch = _batch(view, slot, requested_moves(view))
    except SlipError as slip:
        return f"Talk is over. Slot {slot} was confirmed, but: {slip} Type a booking, or decline."
    return f'Talk is over. Type "{_agreed_line(view, slot)}" to {_describe(view, batch)}.'


def _agreed_line(view: View, slot: int | None) -> str:
    """The line that books a slot and moves the earlier meetings that were asked to move."""
    moves = [f"move {source} to {target}" for source, target in requested_moves(view).items()]
    return ", ".join(moves if slot is None else [str(slot), *moves])


def _batch(view: View, slot: int | None, moves: Mapping[int, int]) -> Turn:
    """Book and move as told, and send each errand that is in the way to the lowest free slot."""
    calendar, booked = view.calendar, [] if slot is None else [slot]
    wanted = [*moves.values(), *booked]
    free = (index for index, item in enumerate(calendar) if (item is None or index in moves) and index not in wanted)
    batch = [Reschedule(source, target) for source, target in moves.items()]
    for target in dict.fromkeys(wanted):
        if (item := calendar[target]) is None or target in moves:
            continue
        if isinstance(item, Meeting):
            raise SlipError(f"Slot {target} holds meeting M{item.id}, which moves only if all its attendees move it.")
        if (landing := next(free, None)) is None:
            raise SlipError(f"You have no free slot for the errand in slot {target}.")
        batch.append(Reschedule(target, landing))
    try:
        return check_batch([*batch, *map(Schedule, booked)], view.phase, calendar)
    except InvalidTurnError as error:
        raise SlipError(f"That cannot be done: {error}.") from None


def _describe(view: View, batch: Turn) -> str:
    """As in "book slot 3 and move your errand from slot 3 to 5, at a cost of 100"."""
    parts = [f"book slot {action.slot}" for action in batch if isinstance(action, Schedule)]
    cost = 0
    for action in batch:
        if isinstance(action, Reschedule) and (item := view.calendar[action.from_slot]):
            what = f"meeting M{item.id}" if isinstance(item, Meeting) else "your errand"
            parts.append(f"move {what} from slot {action.from_slot} to {action.to_slot}")
            cost += item.cost
    return f"{' and '.join(parts) or 'move nothing'}, at {f'a cost of {cost}' if cost else 'no cost'}"


def _doubt(view: View, slot: int | None, moves: Mapping[int, int]) -> str | None:
    if slot is not None and (agreed := confirmed(view)) not in (None, slot):
        return f"Slot {agreed} was confirmed, not slot {slot}. The meeting fails unless everyone books the same slot."
    requested = requested_moves(view)
    for source, target in requested.items():
        if moves.get(source) != target:
            line = _agreed_line(view, slot)
            return f'The others may move the meeting in slot {source} to {target}. To do so too, type "{line}".'
    for source in moves.keys() - requested.keys():
        if isinstance(item := view.calendar[source], Meeting) and len(item.participants) > 1:
            return f"Nobody asked to move meeting M{item.id}, and the round fails unless all its attendees do."
    return None
