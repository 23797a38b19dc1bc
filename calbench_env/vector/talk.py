"""Builds a talk turn from integer actions. Compiled version of `encoding/talk.py`."""

from calbench_env.encoding.draft import ASK, CONFIRM, DROP, END, KINDS, PICK, PROPOSE, TO_ATTENDEES, TO_PARTICIPANTS
from calbench_env.encoding.layout import GlobalAction, GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.vector.arrays import MEETING, NONE, Array, GameState
from calbench_env.vector.features import mark, pair_at, peer_at, slot_at, write_held
from calbench_env.vector.numba_adapter import compiled

ASK_KIND = KINDS
"""The `kind` stored for an `Ask`. A `Move` is stored as DROP, and any other statement as its `SlotAction`."""

_FIRST_PEER = len(GlobalAction)


@compiled
def slot_actions_at(agents: int) -> int:
    return _FIRST_PEER + agents - 1


@compiled
def begin_talk(s: GameState) -> None:
    game, mask = s.game, s.mask
    game.sends, game.said, game.opened, game.addressed = 0, 0, 0, False
    for agent in range(len(s.seats)):
        s.recipients[0, agent] = False
    for action in range(len(mask)):
        mask[action] = 0
    mask[END] = 1
    _unmask_addresses(s, True, True)


@compiled
def talk_step(s: GameState, action: int) -> None:
    """Apply a legal action other than END. The speaker's observation is updated at once, before delivery."""
    game, agents = s.game, len(s.seats)
    first = slot_actions_at(agents)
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
def write_talk_mask(s: GameState, mask: Array) -> None:
    """Write the action mask. While a meeting is picked only DROP is legal, and `s.mask` keeps the mask for later."""
    own, holding = s.mask, s.game.held != NONE
    for action in range(len(mask)):
        mask[action] = 0 if holding else own[action]
    if holding:
        for slot in range(s.cells.shape[1]):
            mask[slot_actions_at(len(s.seats)) + slot * KINDS + DROP] = slot != s.game.held


@compiled
def _address(s: GameState, action: int) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    seat, first, mask = game.agent, slot_actions_at(agents), s.mask
    if game.said > game.opened:
        game.sends, game.opened = game.sends + 1, game.said
        for agent in range(agents):
            s.recipients[game.sends, agent] = False
    to, game.addressed = s.recipients[game.sends], True
    if _FIRST_PEER <= action < first:
        to[s.links[seat, action - _FIRST_PEER].peer] = True
    else:
        meeting = game.round if action == TO_PARTICIPANTS else s.calendars[seat, (action - first) // KINDS].meeting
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
    write_address(s, True)


@compiled
def _unmask_addresses(s: GameState, room: bool, is_new: bool) -> None:
    """Unmask each action that would add a recipient to the current message or, if `is_new`, to a new message."""
    game, (agents, slots) = s.game, s.cells.shape
    seat, first, to = game.agent, slot_actions_at(agents), s.recipients[game.sends]
    for place in range(agents - 1):
        s.mask[_FIRST_PEER + place] = room and (is_new or not to[s.links[seat, place].peer])
    s.mask[TO_PARTICIPANTS] = room and _adds_anyone(s.guests[game.round], to, seat, is_new)
    for slot in range(slots):
        item = s.calendars[seat, slot]
        if item.kind == MEETING:
            s.mask[first + slot * KINDS + TO_ATTENDEES] = room and _adds_anyone(
                s.guests[item.meeting], to, seat, is_new
            )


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
def write_said(s: GameState, agent: int, kind: int, slot: int, target: int) -> None:
    """Record in the speaker's observation that it makes a statement to an agent."""
    (agents, slots), features, place = s.cells.shape, s.features[s.game.agent], s.links[s.game.agent, agent].place
    features[peer_at(place) + PeerFeature.SPOKEN_TO] = 1
    if kind == ASK_KIND:
        features[peer_at(place) + PeerFeature.ASKED] = 1
        return
    feature = PairFeature.PROPOSED.value if kind == PROPOSE else PairFeature.TOLD.value
    features[pair_at(agents, slot, place) + feature] = features[pair_at(agents, target, place) + feature] = 1
    if kind == CONFIRM:
        mark(features, agents, slots, SlotFeature.CONFIRMED.value, slot)
    elif kind == DROP:
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = 1
        features[slot_at(agents, target) + SlotFeature.MOVE_TO] = 1


@compiled
def write_address(s: GameState, addressed: bool) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    features, to = s.features[game.agent], s.recipients[game.sends]
    mark(features, agents, slots, SlotFeature.IN_MESSAGE.value, NONE)
    for place in range(agents - 1):
        features[peer_at(place) + PeerFeature.ADDRESSED] = addressed and to[s.links[game.agent, place].peer]
    features[GlobalFeature.ADDRESSED.value] = addressed
    features[GlobalFeature.MESSAGE_OPEN.value] = 0
    features[GlobalFeature.MESSAGES_USED.value] = addressed * game.sends / len(s.recipients)


@compiled
def discard_talk(s: GameState) -> None:
    """Discard the turn being built, and restore the speaker's observation to reflect only delivered messages."""
    game, (agents, slots) = s.game, s.cells.shape
    seat, features, cells = game.agent, s.features[game.agent], s.cells[game.agent]
    game.said, game.held = 0, NONE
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
