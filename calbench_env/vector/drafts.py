"""Builds a turn from integer actions, one at a time. Compiled version of the drafts in `encoding/encoder.py`."""

from calbench_env.encoding.encoder import ASK, CONFIRM, DROP, END, KINDS, PICK, PROPOSE, SCHEDULE, TO_ATTENDEES
from calbench_env.encoding.layout import GlobalAction, GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.vector.arrays import DECISION, ERRAND, FREE, MEETING, NONE, OVER, TALK, Array, GameState
from calbench_env.vector.features import mark, pair_at, peer_at, slot_at, write_held
from calbench_env.vector.numba_adapter import compiled, copy_into
from calbench_env.vector.rounds import ASK_KIND, hear, open_message, write_said

_FIRST_PEER, _TO_PARTICIPANTS = len(GlobalAction), int(GlobalAction.TO_PARTICIPANTS)


@compiled
def begin_draft(s: GameState) -> None:
    game = s.game
    if game.phase == TALK:
        game.sends, game.said, game.opened, game.addressed = 0, 0, 0, False
        s.recipients[0], s.mask[:] = False, 0
        s.mask[END] = 1
        _unmask_addresses(s, True, True)
        return
    for slot in range(s.cells.shape[1]):
        cell, kind = s.cells[game.agent, slot], s.calendars[game.agent, slot].kind
        cell.free, cell.unmoved = kind == FREE, (kind == ERRAND) | (kind == MEETING)
    _set_batch_mask(s)


@compiled
def write_mask(s: GameState, mask: Array) -> None:
    """Write the action mask. While a meeting is picked in talk only DROP is legal, and `s.mask` is kept for later."""
    if s.game.phase == OVER:
        mask[:] = 0
        mask[END] = 1
    elif s.game.phase == TALK and s.game.held != NONE:
        mask[:] = 0
        for slot in range(s.cells.shape[1]):
            mask[_slot_actions_at(s) + slot * KINDS + DROP] = slot != s.game.held
    else:
        copy_into(s.mask, mask)


@compiled
def is_legal(s: GameState, action: int) -> bool:
    if s.game.phase == TALK and s.game.held != NONE:
        slot, kind = divmod(action - _slot_actions_at(s), KINDS)
        return bool(slot >= 0 and kind == DROP and slot != s.game.held)
    return bool(s.mask[action])


@compiled
def take_action(s: GameState, action: int) -> bool:
    """Apply a legal action, and return whether it ended the turn."""
    if s.game.phase != TALK:
        return _batch_step(s, action)
    if action != END:
        _talk_step(s, action)
    elif s.game.addressed:
        _write_address(s, False)
        _deliver(s)
    return action == END


@compiled
def forfeit(s: GameState) -> None:
    """Count a masked-out action, and discard the turn that was being built."""
    s.seats[s.game.agent].illegal += 1
    if s.game.phase == TALK:
        _discard_talk(s)
    else:
        for slot in range(s.cells.shape[1]):
            s.cells[s.game.agent, slot].target = NONE


@compiled
def _slot_actions_at(s: GameState) -> int:
    return _FIRST_PEER + len(s.seats) - 1


@compiled
def _talk_step(s: GameState, action: int) -> None:
    """Apply a legal action other than END. The speaker's observation is updated at once, before delivery."""
    game, agents = s.game, len(s.seats)
    first = _slot_actions_at(s)
    slot, kind = (action - first) // KINDS, (action - first) % KINDS
    if action == ASK:
        s.mask[action] = 0
        _say(s, ASK_KIND, 0, 0)
    elif action < first or kind == TO_ATTENDEES:
        _address(s, action)
    elif kind == PICK:
        s.mask[action], game.held = 0, slot
        write_held(s.features[game.agent], s.cells[game.agent], agents, slot)
    elif kind == DROP:
        source, game.held = game.held, NONE
        write_held(s.features[game.agent], s.cells[game.agent], agents, game.held)
        _say(s, DROP, source, slot)
    else:
        s.mask[action] = 0
        _say(s, kind, slot, slot)


@compiled
def _address(s: GameState, action: int) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    seat, first, mask = game.agent, _slot_actions_at(s), s.mask
    if game.said > game.opened:
        game.sends, game.opened = game.sends + 1, game.said
        s.recipients[game.sends] = False
    to, game.addressed = s.recipients[game.sends], True
    if _FIRST_PEER <= action < first:
        to[s.links[seat, action - _FIRST_PEER].peer] = True
    else:
        meeting = game.round if action == _TO_PARTICIPANTS else s.calendars[seat, (action - first) // KINDS].meeting
        for agent in range(agents):
            to[agent] |= s.guests[meeting, agent].attends & (agent != seat)

    # A statement is legal if at least one recipient has not yet been sent it.
    mask[ASK] = 0
    for agent in range(agents):
        mask[ASK] |= to[agent] & (not s.links[seat, agent].ask_said)
    for slot in range(slots):
        unsaid = 0
        for agent in range(agents):
            unsaid |= ~s.disclosures[seat, agent, slot].said * to[agent]
        unsaid &= s.cells[seat, slot].sayable
        for kind in range(PICK + 1):
            mask[first + slot * KINDS + kind] = unsaid >> kind & 1
    _unmask_addresses(s, True, False)
    _write_address(s, True)


@compiled
def _unmask_addresses(s: GameState, room: bool, is_new: bool) -> None:
    """Unmask each action that would add a recipient to the current message or, if `is_new`, to a new message."""
    game, (agents, slots) = s.game, s.cells.shape
    seat, first, to = game.agent, _slot_actions_at(s), s.recipients[game.sends]
    for place in range(agents - 1):
        s.mask[_FIRST_PEER + place] = room and (is_new or not to[s.links[seat, place].peer])
    s.mask[_TO_PARTICIPANTS] = room and _adds_anyone(s.guests[game.round], to, seat, is_new)
    for slot in range(slots):
        item = s.calendars[seat, slot]
        if item.kind == MEETING:
            attendees = s.guests[item.meeting]
            s.mask[first + slot * KINDS + TO_ATTENDEES] = room and _adds_anyone(attendees, to, seat, is_new)


@compiled
def _adds_anyone(guests: Array, to: Array, seat: int, is_new: bool) -> bool:
    found = False
    for agent in range(len(to)):
        found |= guests[agent].attends & (agent != seat) & (is_new | (not to[agent]))
    return found


@compiled
def _say(s: GameState, kind: int, slot: int, target: int) -> None:
    """Add a statement to the current message. `target` is the destination of a `Move`, and otherwise equals `slot`."""
    game, agents = s.game, len(s.seats)
    seat, features, to = game.agent, s.features[game.agent], s.recipients[game.sends]
    if game.said == game.opened:  # After the first statement, an addressing action starts a new message.
        _unmask_addresses(s, game.sends + 1 < len(s.recipients), True)
        features[GlobalFeature.MESSAGE_OPEN.value] = 1
    statement = s.statements[game.said]
    statement.send, statement.kind, statement.slot, statement.target = game.sends, kind, slot, target
    game.said += 1

    for agent in range(agents):
        if to[agent]:
            write_said(s, agent, kind, slot, target)
            if kind == ASK_KIND:
                s.links[seat, agent].ask_said = True
            else:
                s.disclosures[seat, agent, slot].said |= (kind <= CONFIRM) << kind  # A `Move` may be repeated.
    if kind != ASK_KIND:
        features[slot_at(agents, slot) + SlotFeature.IN_MESSAGE] = 1
        features[slot_at(agents, target) + SlotFeature.IN_MESSAGE] = 1


@compiled
def _write_address(s: GameState, addressed: bool) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    features, to = s.features[game.agent], s.recipients[game.sends]
    mark(features, agents, slots, SlotFeature.IN_MESSAGE.value, NONE)
    for place in range(agents - 1):
        features[peer_at(place) + PeerFeature.ADDRESSED] = addressed and to[s.links[game.agent, place].peer]
    features[GlobalFeature.ADDRESSED.value] = addressed
    features[GlobalFeature.MESSAGE_OPEN.value] = 0
    features[GlobalFeature.MESSAGES_USED.value] = addressed * game.sends / len(s.recipients)


@compiled
def _deliver(s: GameState) -> None:
    """Deliver the messages that have been built. A message is a run of statements with the same `send`."""
    sender, start = s.game.agent, 0
    while start < s.game.said:
        send, end = s.statements[start].send, start
        while end < s.game.said and s.statements[end].send == send:
            _note_plan(s.seats[sender], s.cells[sender], s.statements[end])
            end += 1
        for seat in range(len(s.seats)):
            if s.recipients[send, seat]:
                open_message(s, seat)
                for index in range(start, end):
                    said = s.statements[index]
                    _note_plan(s.seats[seat], s.cells[seat], said)
                    hear(s, seat, said.kind, said.slot, said.target, s.cells[sender, said.slot].clearing)
        start = end


@compiled
def _note_plan(seat: Array, cells: Array, statement: Array) -> None:
    """Remember a delivered `Confirm` or `Move`, for `write_held` and `_discard_talk`."""
    if statement.kind == CONFIRM:
        seat.confirmed = statement.slot
    elif statement.kind == DROP:
        cells[statement.slot].asked_target = statement.target
        cells[statement.target].moved_into = True


@compiled
def _discard_talk(s: GameState) -> None:
    """Discard the turn being built, and restore the speaker's observation to reflect only delivered messages."""
    game, (agents, slots) = s.game, s.cells.shape
    seat, features, cells = game.agent, s.features[game.agent], s.cells[game.agent]
    game.held = NONE
    _write_address(s, False)
    write_held(features, cells, agents, game.held)
    mark(features, agents, slots, SlotFeature.CONFIRMED.value, s.seats[seat].confirmed)
    for slot in range(slots):
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = cells[slot].asked_target != NONE
        features[slot_at(agents, slot) + SlotFeature.MOVE_TO] = cells[slot].moved_into
    for place in range(agents - 1):
        agent = s.links[seat, place].peer
        link = s.links[seat, agent]
        link.ask_said = features[peer_at(place) + PeerFeature.ASKED] = link.ask_heard
        features[peer_at(place) + PeerFeature.SPOKEN_TO] = link.heard
        for slot in range(slots):
            disclosure = s.disclosures[seat, agent, slot]
            disclosure.said = disclosure.heard & ~(1 << PICK)
            features[pair_at(agents, slot, place) + PairFeature.PROPOSED] = disclosure.heard & 1 << PROPOSE != 0
            features[pair_at(agents, slot, place) + PairFeature.TOLD] = disclosure.heard & ~(1 << PROPOSE) != 0


@compiled
def _batch_step(s: GameState, action: int) -> bool:
    """Apply a legal action, and return whether it ended the turn."""
    if action == END:  # In the decision phase END declines, so the round fails and the moves are never applied.
        return True
    game, agents = s.game, len(s.seats)
    cells, features = s.cells[game.agent], s.features[game.agent]
    slot, kind = divmod(action - _slot_actions_at(s), KINDS)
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
    _set_batch_mask(s)
    return False


@compiled
def _set_batch_mask(s: GameState) -> None:
    game, mask, cells, first = s.game, s.mask, s.cells[s.game.agent], _slot_actions_at(s)
    mask[:] = 0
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
