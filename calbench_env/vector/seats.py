"""Adds a seat to a round, and sets up its peers, its truthful statements and its first observation."""

from calbench_env.encoding.draft import CONFIRM, COST, NO, PICK, PROPOSE, SCORE, YES
from calbench_env.vector.arrays import ERRAND, FREE, MEETING, NONE, GameState
from calbench_env.vector.features import write_opening
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.turn_features import has_turn_features, write_speaker_order

_ALWAYS = 1 << PROPOSE | 1 << COST | 1 << SCORE | 1 << CONFIRM


@compiled
def activate(s: GameState, seat: int) -> None:
    """Add a seat at the end of the order of play."""
    state = s.seats[seat]
    state.active, state.has_inbox, state.confirmed, state.choice = True, False, NONE, NONE
    s.seats[s.game.active].in_order = seat
    s.game.active += 1
    prepare(s, seat)


@compiled
def prepare(s: GameState, seat: int) -> None:
    """Set up a seat's peers, statements and observation as they are before any message of the round."""
    _link(s, seat)
    _read_calendar(s, seat)
    write_opening(s, seat)
    if has_turn_features(s):
        write_speaker_order(s, seat)


@compiled
def _link(s: GameState, seat: int) -> None:
    invited = s.guests[s.game.round]
    participants, rest = 0, s.meetings[s.game.round].size - invited[seat].attends
    for agent in range(len(s.seats)):
        if agent == seat:
            continue
        link = s.links[seat, agent]
        if invited[agent].attends:
            link.place, participants = participants, participants + 1
        else:
            link.place, rest = rest, rest + 1
        s.links[seat, link.place].peer = agent


@compiled
def _read_calendar(s: GameState, seat: int) -> None:
    calendar, cells = s.calendars[seat], s.cells[seat]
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
def clear_round(s: GameState) -> None:
    """Deactivate every seat, and clear the record of delivered messages."""
    agents, slots = s.cells.shape
    for seat in range(agents):
        if not s.seats[seat].active:
            continue
        s.seats[seat].active = False
        for agent in range(agents):
            link = s.links[seat, agent]
            if link.heard:
                link.heard = link.ask_said = link.ask_heard = False
                for slot in range(slots):
                    disclosure = s.disclosures[seat, agent, slot]
                    disclosure.said, disclosure.heard, disclosure.answered = 0, 0, False
    s.game.active = 0
