"""Makes turns from actions. Compiled version of the drafts in `encoding/encoder.py`, and of `TurnEncoder.turn`."""

from calbench_env.encoding.encoder import ASK, CONFIRM, DROP, END, KINDS, NO, PICK, PROPOSE, SCHEDULE, TO_ATTENDEES
from calbench_env.encoding.layout import GlobalAction, GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.turns import CLAIMED_COSTS, KIND_OF_SAY, Claim, Say
from calbench_env.vector.arrays import DECISION, ERRAND, FREE, MEETING, NONE, TALK, Array, GameState
from calbench_env.vector.features import hold, mark, pair_at, peer_at, slot_at
from calbench_env.vector.numba_adapter import compiled, copy_into
from calbench_env.vector.rounds import ASK_KIND, hear, open_message, write_said

_FIRST_PEER, _TO_PARTICIPANTS = len(GlobalAction), int(GlobalAction.TO_PARTICIPANTS)
_AVAILABLE, _MOVE = int(Say.AVAILABLE), int(Say.MOVE)
_CLAIMED = tuple(NONE if (cost := CLAIMED_COSTS.get(claim)) is None else cost for claim in Claim)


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
def _slot_actions_at(s: GameState) -> int:
    return _FIRST_PEER + len(s.seats) - 1


@compiled
def take_action(s: GameState, action: int) -> bool:
    """Apply a legal action, and return whether it ended the turn. The speaker's observation is updated at once."""
    if s.game.phase != TALK:
        return _batch_step(s, action)
    first, held = _slot_actions_at(s), s.game.held
    slot, kind = divmod(action - first, KINDS)
    if action == END:
        if s.game.addressed:
            _write_address(s, False)
            _deliver(s)
        return True
    s.mask[action] = 0
    if action == ASK:
        _say(s, ASK_KIND, 0, 0)
    elif action < first or kind == TO_ATTENDEES:
        _address(s, action)
    elif kind == PICK:
        hold(s, slot)
        copy_into(s.mask, s.kept_mask)
        s.mask[:] = 0
        for target in range(s.cells.shape[1]):
            s.mask[first + target * KINDS + DROP] = target != slot
    elif kind == DROP:
        hold(s, NONE)
        copy_into(s.kept_mask, s.mask)
        _say(s, DROP, held, slot)
    else:
        _say(s, kind, slot, slot)
    return False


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
    seat, first, to = s.game.agent, _slot_actions_at(s), s.recipients[s.game.sends]
    for place in range(len(s.seats) - 1):
        s.mask[_FIRST_PEER + place] = room and (is_new or not to[s.links[seat, place].peer])
    s.mask[_TO_PARTICIPANTS] = room and _adds_anyone(s.guests[s.game.round], to, seat, is_new)
    for slot, item in enumerate(s.calendars[seat]):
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
    game, features, to = s.game, s.features[s.game.agent], s.recipients[s.game.sends]
    mark(s, game.agent, SlotFeature.IN_MESSAGE.value, NONE)
    for place in range(len(s.seats) - 1):
        features[peer_at(place) + PeerFeature.ADDRESSED] = addressed and to[s.links[game.agent, place].peer]
    features[GlobalFeature.ADDRESSED.value] = addressed
    features[GlobalFeature.MESSAGE_OPEN.value] = 0
    features[GlobalFeature.MESSAGES_USED.value] = addressed * game.sends / len(s.recipients)


@compiled
def _deliver(s: GameState) -> None:
    """Deliver the messages that have been built. A message is a run of statements with the same `send`."""
    for index in range(s.game.said):
        said = s.statements[index]
        for seat in range(len(s.seats)):
            if s.recipients[said.send, seat]:
                if index == 0 or s.statements[index - 1].send != said.send:
                    open_message(s, seat)
                hear(s, seat, said.kind, said.slot, said.target, s.cells[s.game.agent, said.slot].clearing)


@compiled
def forfeit(s: GameState) -> None:
    """Count a masked-out action, and discard the turn being built. The observation goes back to what was delivered."""
    game, (agents, slots) = s.game, s.cells.shape
    seat, features, cells = game.agent, s.features[game.agent], s.cells[game.agent]
    s.seats[seat].illegal += 1
    if game.phase != TALK:
        for slot in range(slots):
            cells[slot].target = NONE
        return
    hold(s, NONE)
    _write_address(s, False)
    mark(s, seat, SlotFeature.CONFIRMED.value, s.seats[seat].confirmed)
    for slot in range(slots):
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = cells[slot].asked_target != NONE
        features[slot_at(agents, slot) + SlotFeature.MOVE_TO] = cells[slot].moved_into
    for place in range(agents - 1):
        agent = s.links[seat, place].peer
        link = s.links[seat, agent]
        link.ask_said = features[peer_at(place) + PeerFeature.ASKED] = link.ask_heard
        features[peer_at(place) + PeerFeature.SPOKEN_TO] = link.heard
        for slot, disclosure in enumerate(s.disclosures[seat, agent]):
            disclosure.said = disclosure.heard & ~(1 << PICK)
            features[pair_at(agents, slot, place) + PairFeature.PROPOSED] = disclosure.heard & 1 << PROPOSE != 0
            features[pair_at(agents, slot, place) + PairFeature.TOLD] = disclosure.heard & ~(1 << PROPOSE) != 0


@compiled
def _batch_step(s: GameState, action: int) -> bool:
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
    hold(s, slot if cells[slot].unmoved else NONE)
    cells[slot].unmoved, cells[slot].free = False, kind == PICK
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
        write_said(s, seat, ASK_KIND, NONE, NONE)
        hear(s, seat, ASK_KIND, NONE, NONE, NONE)
    for slot in range(slots):
        say = action[start + slot]
        if say == 0 or (say == _MOVE and (s.calendars[sender, slot].kind != MEETING or move_to == slot)):
            continue
        if not opened:
            open_message(s, seat)
            opened = True
        claim = 0 if truthful else action[start + peers * slots + slot]
        cost = _CLAIMED[claim] if claim else s.cells[sender, slot].clearing
        kind = NO if say == _AVAILABLE and cost == NONE else KIND_OF_SAY[say]
        target = move_to if say == _MOVE else slot
        write_said(s, seat, kind, slot, target)
        hear(s, seat, kind, slot, target, cost)


@compiled
def _submit(s: GameState, slot: int, source: int, target: int) -> None:
    """Schedule `slot` and move the meeting in `source` to `target`. Either of the first two can be `NONE`."""
    calendar, cells = s.calendars[s.game.agent], s.cells[s.game.agent]
    if source == NONE or calendar[source].kind != MEETING or target == slot or calendar[target].kind > ERRAND:
        source = target = NONE
    if slot != NONE:
        if not s.seats[s.game.agent].has_free_slot or (calendar[slot].kind > ERRAND and slot != source):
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
