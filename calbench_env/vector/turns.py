"""Plays a whole turn from one action. Compiled version of `TurnEncoder.turn`."""

from calbench_env.encoding.encoder import CONFIRM, COST, DROP, NO, PROPOSE, SCORE, YES
from calbench_env.turns import CLAIMED_COSTS, Claim, Say
from calbench_env.vector.arrays import DECISION, ERRAND, FREE, MEETING, NONE, TALK, Array, GameState
from calbench_env.vector.features import write_message, write_named
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.rounds import ASK_KIND, hear, open_message, write_said

_AVAILABLE, _MOVE = int(Say.AVAILABLE), int(Say.MOVE)
_KINDS = (NONE, PROPOSE, YES, COST, SCORE, CONFIRM, DROP)  # The kind of statement that each `Say` makes.
_CLAIMED = tuple(NONE if (cost := CLAIMED_COSTS.get(claim)) is None else cost for claim in Claim)


@compiled
def play_turn(s: GameState, action: Array) -> None:
    if s.game.phase == TALK:
        for place in range(len(s.seats) - 1):
            if _has_entries(action, len(s.seats) - 1, s.cells.shape[1], place):
                _send(s, action, place)
        return
    commit, deciding = len(action) - 3, s.game.phase == DECISION
    if action[commit] or not deciding:
        _submit(s, action[commit] - 1 if deciding else NONE, action[commit + 1] - 1, action[commit + 2])


@compiled
def _has_entries(action: Array, peers: int, slots: int, place: int) -> bool:
    """A quick check, since most turns say nothing to most peers."""
    said, found = action[peers + place * slots : peers + (place + 1) * slots], action[place]
    for slot in range(len(said)):
        found |= said[slot]
    return bool(found)


@compiled
def _send(s: GameState, action: Array, place: int) -> None:
    """Deliver the message that an action holds for one peer, if it holds any."""
    sender, peers, slots = s.game.agent, len(s.seats) - 1, s.cells.shape[1]
    seat, start, move_to = s.links[sender, place].peer, peers + place * slots, action[len(action) - 1]
    truthful, opened = len(action) == peers + peers * slots + 3, action[place] != 0
    if opened:
        open_message(s, seat)
        write_message(s, seat)
        _tell(s, seat, ASK_KIND, NONE, NONE, NONE)
    for slot in range(slots):
        say = action[start + slot]
        if say == 0 or (say == _MOVE and (s.calendars[sender, slot].kind != MEETING or move_to == slot)):
            continue
        if not opened:
            open_message(s, seat)
            write_message(s, seat)
            opened = True
        claim = 0 if truthful else action[start + peers * slots + slot]
        cost = _CLAIMED[claim] if claim else s.cells[sender, slot].clearing
        kind, target = NO if say == _AVAILABLE and cost == NONE else _KINDS[say], move_to if say == _MOVE else slot
        _tell(s, seat, kind, slot, target, cost)
        write_named(s, seat, slot)
        if target != slot:
            write_named(s, seat, target)


@compiled
def _tell(s: GameState, seat: int, kind: int, slot: int, target: int, cost: int) -> None:
    write_said(s, seat, kind, slot, target)
    hear(s, seat, kind, slot, target, cost)


@compiled
def _submit(s: GameState, slot: int, source: int, target: int) -> None:
    """Schedule `slot` and move the meeting in `source` to `target`. Either of the first two can be `NONE`."""
    calendar, cells = s.calendars[s.game.agent], s.cells[s.game.agent]
    if source == NONE or calendar[source].kind != MEETING or target == slot or calendar[target].kind > ERRAND:
        source = target = NONE
    if slot != NONE:
        has_room = False
        for index in range(len(cells)):
            has_room |= calendar[index].kind == FREE
        if not has_room or (calendar[slot].kind > ERRAND and slot != source):
            return
        s.seats[s.game.agent].choice = slot
    if source != NONE:
        cells[source].target = target
    landing = 0
    for filled in (min(slot, target), max(slot, target)):
        if filled != NONE and calendar[filled].kind == ERRAND:
            while (calendar[landing].kind != FREE and landing != source) or (landing == slot) | (landing == target):
                landing += 1
            cells[filled].target, landing = landing, landing + 1
