"""Builds and resolves batches. Compiled version of `encoding/batch.py` and `rules/resolution.py`."""

from calbench_env.encoding.draft import DROP, END, KINDS, PICK, SCHEDULE
from calbench_env.encoding.layout import SlotFeature
from calbench_env.vector.arrays import DECISION, ERRAND, FREE, MEETING, NONE, GameState
from calbench_env.vector.features import slot_at, write_held
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.talk import slot_actions_at


@compiled
def begin_batch(s: GameState) -> None:
    for slot in range(s.cells.shape[1]):
        cell, kind = s.cells[s.game.agent, slot], s.calendars[s.game.agent, slot].kind
        cell.free, cell.unmoved = kind == FREE, (kind == ERRAND) | (kind == MEETING)
    _set_mask(s)


@compiled
def batch_step(s: GameState, action: int) -> bool:
    """Apply a legal action, and return whether it ended the turn."""
    if action == END:  # In the decision phase END declines, so the round fails and the moves are never applied.
        return True
    game, agents = s.game, len(s.seats)
    cells, features = s.cells[game.agent], s.features[game.agent]
    slot, kind = divmod(action - slot_actions_at(agents), KINDS)
    if kind == SCHEDULE:
        if not cells[slot].free:
            landing = 0
            while not cells[landing].free:
                landing += 1
            cells[slot].target = landing
        s.seats[game.agent].choice = slot
        return True
    if game.held != NONE:
        cells[game.held].target = slot
        features[slot_at(agents, game.held) + SlotFeature.VACATED] = 1
        features[slot_at(agents, slot) + SlotFeature.FILLED] = 1
    game.held = slot if cells[slot].unmoved else NONE
    cells[slot].unmoved, cells[slot].free = False, kind == PICK
    write_held(features, cells, agents, game.held)
    _set_mask(s)
    return False


@compiled
def _set_mask(s: GameState) -> None:
    game, mask, cells, first = s.game, s.mask, s.cells[s.game.agent], slot_actions_at(len(s.seats))
    for action in range(len(mask)):
        mask[action] = 0
    if game.held != NONE:
        for slot in range(len(cells)):
            mask[first + slot * KINDS + DROP] = (cells[slot].free | cells[slot].unmoved) & (slot != game.held)
        return
    free = unmoved = 0
    for slot in range(len(cells)):
        free += cells[slot].free
        unmoved += cells[slot].unmoved
    mask[END] = 1
    for slot in range(len(cells)):
        cell, errand = cells[slot], s.calendars[game.agent, slot].kind == ERRAND
        mask[first + slot * KINDS + PICK] = cell.unmoved & (free + unmoved > 1)
        clearable = cell.free | (cell.unmoved & errand & (free > 0))
        mask[first + slot * KINDS + SCHEDULE] = clearable & (game.phase == DECISION)


@compiled
def round_succeeds(s: GameState) -> bool:
    """Whether all participants chose the same slot, and all attendees of each moved meeting chose the same target."""
    agents, slots = s.cells.shape
    chosen = s.seats[s.meetings[s.game.round].leader].choice
    for seat in range(agents):
        if s.guests[s.game.round, seat].attends and (chosen == NONE or s.seats[seat].choice != chosen):
            return False
    for position in range(s.game.active):
        seat = s.seats[position].in_order
        for slot in range(slots):
            item, target = s.calendars[seat, slot], s.cells[seat, slot].target
            if item.kind == MEETING and target != NONE:
                for place in range(s.meetings[item.meeting].size):
                    agent = s.guests[item.meeting, place].speaker
                    if not s.seats[agent].active or s.cells[agent, slot].target != target:
                        return False
    return True


@compiled
def apply_batch(s: GameState, seat: int) -> None:
    calendar, before, cells, state = s.calendars[seat], s.calendars[len(s.seats)], s.cells[seat], s.seats[seat]
    for slot in range(len(cells)):
        if cells[slot].target != NONE:
            before[slot] = calendar[slot]
            calendar[slot].kind, calendar[slot].cost = FREE, 0
    for slot in range(len(cells)):
        if cells[slot].target != NONE:
            calendar[cells[slot].target] = before[slot]
            state.paid += before[slot].cost
    if state.choice != NONE:
        item = calendar[state.choice]
        item.kind, item.meeting, item.cost = MEETING, s.game.round, s.meetings[s.game.round].cost
