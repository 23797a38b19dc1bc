"""Compiled version of `book_what_fits`. The requested moves are in the notes of the seat to act."""

from calbench_env.vector.arrays import ERRAND, FREE, NONE, GameState
from calbench_env.vector.numba_adapter import compiled


@compiled
def plan_batch(s: GameState, slot: int, first: int) -> int:
    """Choose the moves that fit beside `slot`, which may be `NONE`. Return their number, or `NONE` if nothing fits.

    If not all fit, the move from `first` is tried before the others.
    """
    notes, requests = s.notes[s.game.agent], s.seats[s.game.agent].requests
    for rank in range(requests):
        notes[rank].moved = notes[rank].requested
    if _fits(s, slot, requests):
        return int(requests)
    kept = 0
    for is_first in (True, False):
        for rank in range(requests):
            if (notes[rank].requested == first) == is_first:
                notes[kept].moved = notes[rank].requested
                kept += _fits(s, slot, kept + 1)
    return kept if _fits(s, slot, kept) else NONE


@compiled
def _fits(s: GameState, slot: int, moves: int) -> bool:
    """Mark the slots that the batch fills and empties, and check that each errand in the way has somewhere to go."""
    notes, calendar, room = s.notes[s.game.agent], s.calendars[s.game.agent], 0
    for other, note in enumerate(notes):
        note.filled, note.emptied = other == slot, calendar[other].kind == FREE
    for rank in range(moves):
        source = notes[notes[rank].moved]
        if notes[source.target].filled:
            return False
        notes[source.target].filled = source.emptied = True
    for other, note in enumerate(notes):
        if note.filled and not note.emptied and calendar[other].kind != ERRAND:
            return False
        room += int(note.emptied) - int(note.filled)
    return room >= 0


@compiled
def submit(s: GameState, slot: int, moves: int) -> None:
    """Submit the batch that `plan_batch` has just chosen."""
    notes, cells, landing = s.notes[s.game.agent], s.cells[s.game.agent], 0
    s.seats[s.game.agent].choice = slot
    for rank in range(moves + (slot != NONE)):
        filled = slot
        if rank < moves:
            filled = cells[notes[rank].moved].target = notes[notes[rank].moved].target
        if not notes[filled].emptied:
            while notes[landing].filled or not notes[landing].emptied:
                landing += 1
            cells[filled].target, landing = landing, landing + 1
