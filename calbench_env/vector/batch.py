"""Builds batches from integer actions, and resolves them. The twin of `encoding/batch.py` and `rules/resolution.py`."""

from calbench_env.encoding.draft import DROP, END, KINDS, PICK, SCHEDULE
from calbench_env.encoding.layout import SlotFeature
from calbench_env.vector.arrays import DECISION, ERRAND, FREE, MEETING, NONE, Table
from calbench_env.vector.compiling import compiled
from calbench_env.vector.features import slot_at, write_held
from calbench_env.vector.talk import slot_actions_at


@compiled
def begin_batch(t: Table) -> None:
    for slot in range(t.cells.shape[1]):
        cell, kind = t.cells[t.game.agent, slot], t.calendars[t.game.agent, slot].kind
        cell.free, cell.unmoved = kind == FREE, (kind == ERRAND) | (kind == MEETING)
    _set_mask(t)


@compiled
def batch_step(t: Table, action: int) -> bool:
    """Take an open action. Returns whether that ended the turn."""
    if action == END:  # In the decision no slot was chosen, so the round fails and the moves count for nothing.
        return True
    game, agents = t.game, len(t.seats)
    cells, features = t.cells[game.agent], t.features[game.agent]
    slot, kind = divmod(action - slot_actions_at(agents), KINDS)
    if kind == SCHEDULE:
        if not cells[slot].free:
            landing = 0
            while not cells[landing].free:
                landing += 1
            cells[slot].target = landing
        t.seats[game.agent].choice = slot
        return True
    if game.held != NONE:
        cells[game.held].target = slot
        features[slot_at(agents, game.held) + SlotFeature.VACATED] = 1
        features[slot_at(agents, slot) + SlotFeature.FILLED] = 1
    game.held = slot if cells[slot].unmoved else NONE
    cells[slot].unmoved, cells[slot].free = False, kind == PICK
    write_held(features, cells, agents, game.held)
    _set_mask(t)
    return False


@compiled
def drop_batch(t: Table) -> None:
    for slot in range(t.cells.shape[1]):
        t.cells[t.game.agent, slot].target = NONE


@compiled
def _set_mask(t: Table) -> None:
    game, mask, cells, first = t.game, t.mask, t.cells[t.game.agent], slot_actions_at(len(t.seats))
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
        cell, errand = cells[slot], t.calendars[game.agent, slot].kind == ERRAND
        mask[first + slot * KINDS + PICK] = cell.unmoved & (free + unmoved > 1)
        clearable = cell.free | (cell.unmoved & errand & (free > 0))
        mask[first + slot * KINDS + SCHEDULE] = clearable & (game.phase == DECISION)


@compiled
def agreed(t: Table) -> bool:
    """Whether every participant chose one slot, and every moved meeting was moved alike by all its attendees."""
    agents, slots = t.cells.shape
    chosen = t.seats[t.meetings[t.game.round].leader].choice
    for seat in range(agents):
        if t.guests[t.game.round, seat].attends and (chosen == NONE or t.seats[seat].choice != chosen):
            return False
    for position in range(t.game.active):
        seat = t.seats[position].in_order
        for slot in range(slots):
            item, target = t.calendars[seat, slot], t.cells[seat, slot].target
            if item.kind == MEETING and target != NONE:
                for place in range(t.meetings[item.meeting].size):
                    agent = t.guests[item.meeting, place].speaker
                    if not t.seats[agent].active or t.cells[agent, slot].target != target:
                        return False
    return True


@compiled
def apply_batch(t: Table, seat: int) -> None:
    calendar, before, cells, state = t.calendars[seat], t.calendars[len(t.seats)], t.cells[seat], t.seats[seat]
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
        item.kind, item.meeting, item.cost = MEETING, t.game.round, t.meetings[t.game.round].cost
