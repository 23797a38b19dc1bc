"""Brings a seat into a round: its peers, what it can truthfully say, and its first observation."""

from calbench_env.encoding.draft import CONFIRM, COST, NO, PICK, PROPOSE, SCORE, YES
from calbench_env.vector.arrays import ERRAND, FREE, MEETING, NONE, Table
from calbench_env.vector.compiling import compiled
from calbench_env.vector.features import write_opening

_ALWAYS = 1 << PROPOSE | 1 << COST | 1 << SCORE | 1 << CONFIRM


@compiled
def activate(t: Table, seat: int) -> None:
    """The seat joins at the end of the order of play."""
    state = t.seats[seat]
    state.active, state.has_inbox, state.confirmed, state.choice = True, False, NONE, NONE
    t.seats[t.game.active].in_order = seat
    t.game.active += 1
    _link(t, seat)
    _read_calendar(t, seat)
    write_opening(t, seat)


@compiled
def _link(t: Table, seat: int) -> None:
    invited = t.guests[t.game.round]
    participants, rest = 0, t.meetings[t.game.round].size - invited[seat].attends
    for agent in range(len(t.seats)):
        if agent == seat:
            continue
        link = t.links[seat, agent]
        if invited[agent].attends:
            link.place, participants = participants, participants + 1
        else:
            link.place, rest = rest, rest + 1
        t.links[seat, link.place].peer = agent


@compiled
def _read_calendar(t: Table, seat: int) -> None:
    calendar, cells = t.calendars[seat], t.cells[seat]
    slots, has_room = len(cells), False
    for slot in range(slots):
        has_room |= calendar[slot].kind == FREE
    for slot in range(slots):
        item, cell = calendar[slot], cells[slot]
        clearable = has_room & (item.kind <= ERRAND)
        cell.clearing = item.cost if clearable else NONE
        cell.sayable = _ALWAYS | (1 << YES if clearable else 1 << NO)
        if item.kind == MEETING:  # Whether its slot can be cleared is up to its attendees.
            cell.sayable |= 1 << YES | (slots > 1) << PICK
        cell.moved_into, cell.asked_target, cell.target = False, NONE, NONE


@compiled
def forget_round(t: Table) -> None:
    """Nobody is active, and nothing has been said."""
    agents, slots = t.cells.shape
    for seat in range(agents):
        if not t.seats[seat].active:
            continue
        t.seats[seat].active = False
        for agent in range(agents):
            link = t.links[seat, agent]
            if link.heard:
                link.heard = link.ask_said = link.ask_heard = False
                for slot in range(slots):
                    told = t.disclosures[seat, agent, slot]
                    told.said, told.heard, told.answered = 0, 0, False
    t.game.active = 0
