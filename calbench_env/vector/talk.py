"""Builds a turn of talk from integer actions. The twin of `encoding/talk.py`.

The speaker's features take in each statement as it is made. `withdraw` undoes that, for a turn that is thrown away.
"""

from calbench_env.encoding.draft import ASK, CONFIRM, DROP, END, KINDS, PICK, PROPOSE, TO_ATTENDEES, TO_PARTICIPANTS
from calbench_env.encoding.layout import GlobalAction, GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.vector.arrays import MEETING, NONE, Array, Table
from calbench_env.vector.compiling import compiled
from calbench_env.vector.features import mark, pair_at, peer_at, slot_at, write_held

ASKING = KINDS
"""The kind of an `Ask` among a turn's statements. That of a `Move` is DROP, and any other's is its action's."""

_FIRST_PEER = len(GlobalAction)


@compiled
def slot_actions_at(agents: int) -> int:
    return _FIRST_PEER + agents - 1


@compiled
def begin_talk(t: Table) -> None:
    game, mask = t.game, t.mask
    game.sends, game.said, game.opened, game.addressed = 0, 0, 0, False
    for agent in range(len(t.seats)):
        t.recipients[0, agent] = False
    for action in range(len(mask)):
        mask[action] = 0
    mask[END] = 1
    _open_addresses(t, True, True)


@compiled
def talk_step(t: Table, action: int) -> None:
    """Take an open action other than END."""
    game, agents = t.game, len(t.seats)
    first = slot_actions_at(agents)
    slot, kind = (action - first) // KINDS, (action - first) % KINDS
    if action == ASK:
        t.mask[action] = 0
        _say(t, ASKING, 0, 0)
    elif action < first or kind == TO_ATTENDEES:
        _address(t, action)
    elif kind == PICK:
        t.mask[action], game.held = 0, slot
        write_held(t.features[game.agent], t.cells[game.agent], agents, slot)
    elif kind == DROP:
        source, game.held = game.held, NONE
        write_held(t.features[game.agent], t.cells[game.agent], agents, game.held)
        _say(t, DROP, source, slot)
    else:
        t.mask[action] = 0
        _say(t, kind, slot, slot)


@compiled
def write_talk_mask(t: Table, mask: Array) -> None:
    """While a meeting is held, `t.mask` keeps what will be open again once it is dropped."""
    own, holding = t.mask, t.game.held != NONE
    for action in range(len(mask)):
        mask[action] = 0 if holding else own[action]
    if holding:
        for slot in range(t.cells.shape[1]):
            mask[slot_actions_at(len(t.seats)) + slot * KINDS + DROP] = slot != t.game.held


@compiled
def _address(t: Table, action: int) -> None:
    game, (agents, slots) = t.game, t.cells.shape
    seat, first, mask = game.agent, slot_actions_at(agents), t.mask
    if game.said > game.opened:
        game.sends, game.opened = game.sends + 1, game.said
        for agent in range(agents):
            t.recipients[game.sends, agent] = False
    to, game.addressed = t.recipients[game.sends], True
    if _FIRST_PEER <= action < first:
        to[t.links[seat, action - _FIRST_PEER].peer] = True
    else:
        meeting = game.round if action == TO_PARTICIPANTS else t.calendars[seat, (action - first) // KINDS].meeting
        for agent in range(agents):
            to[agent] |= t.guests[meeting, agent].attends & (agent != seat)

    # A statement is open while any recipient has yet to have it.
    mask[ASK] = 0
    for agent in range(agents):
        mask[ASK] |= to[agent] & (not t.links[seat, agent].ask_said)
    for slot in range(slots):
        unsaid = 0
        for agent in range(agents):
            unsaid |= ~t.disclosures[seat, agent, slot].said * to[agent]
        unsaid &= t.cells[seat, slot].sayable
        for kind in range(PICK + 1):
            mask[first + slot * KINDS + kind] = unsaid >> kind & 1
    _open_addresses(t, True, False)
    _write_address(t, True)


@compiled
def _open_addresses(t: Table, room: bool, anew: bool) -> None:
    """Open each action that would add a recipient to the message in hand or, if `anew`, to an empty one."""
    game, (agents, slots) = t.game, t.cells.shape
    seat, first, to = game.agent, slot_actions_at(agents), t.recipients[game.sends]
    for place in range(agents - 1):
        t.mask[_FIRST_PEER + place] = room and (anew or not to[t.links[seat, place].peer])
    t.mask[TO_PARTICIPANTS] = room and _adds_anyone(t.guests[game.round], to, seat, anew)
    for slot in range(slots):
        item = t.calendars[seat, slot]
        if item.kind == MEETING:
            t.mask[first + slot * KINDS + TO_ATTENDEES] = room and _adds_anyone(t.guests[item.meeting], to, seat, anew)


@compiled
def _adds_anyone(guests: Array, to: Array, seat: int, anew: bool) -> bool:
    found = False
    for agent in range(len(to)):
        found |= guests[agent].attends & (agent != seat) & (anew | (not to[agent]))
    return found


@compiled
def _say(t: Table, kind: int, slot: int, target: int) -> None:
    """`target` is where a move goes, and otherwise the same as `slot`."""
    game, (agents, slots) = t.game, t.cells.shape
    seat, features, to = game.agent, t.features[game.agent], t.recipients[game.sends]
    if game.said == game.opened:  # From here on, to address someone is to begin another message.
        _open_addresses(t, game.sends + 1 < len(t.recipients), True)
        features[GlobalFeature.MESSAGE_OPEN.value] = 1
    statement = t.statements[game.said]
    statement.send, statement.kind, statement.slot, statement.target = game.sends, kind, slot, target
    game.said += 1

    feature = PairFeature.PROPOSED.value if kind == PROPOSE else PairFeature.TOLD.value
    for agent in range(agents):
        if to[agent]:
            link = t.links[seat, agent]
            features[peer_at(link.place) + PeerFeature.SPOKEN_TO] = 1
            if kind == ASKING:
                link.ask_said, features[peer_at(link.place) + PeerFeature.ASKED] = True, 1
            else:
                t.disclosures[seat, agent, slot].said |= (kind <= CONFIRM) << kind  # A move can be said again.
                features[pair_at(agents, slot, link.place) + feature] = 1
                features[pair_at(agents, target, link.place) + feature] = 1
    if kind != ASKING:
        features[slot_at(agents, slot) + SlotFeature.IN_MESSAGE] = 1
        features[slot_at(agents, target) + SlotFeature.IN_MESSAGE] = 1
    if kind == CONFIRM:
        mark(features, agents, slots, SlotFeature.CONFIRMED.value, slot)
    elif kind == DROP:
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = 1
        features[slot_at(agents, target) + SlotFeature.MOVE_TO] = 1


@compiled
def _write_address(t: Table, addressed: bool) -> None:
    game, (agents, slots) = t.game, t.cells.shape
    features, to = t.features[game.agent], t.recipients[game.sends]
    mark(features, agents, slots, SlotFeature.IN_MESSAGE.value, NONE)
    for place in range(agents - 1):
        features[peer_at(place) + PeerFeature.ADDRESSED] = addressed and to[t.links[game.agent, place].peer]
    features[GlobalFeature.ADDRESSED.value] = addressed
    features[GlobalFeature.MESSAGE_OPEN.value] = 0
    features[GlobalFeature.MESSAGES_USED.value] = addressed * game.sends / len(t.recipients)


@compiled
def end_talk(t: Table) -> None:
    """Take the half-built turn out of the speaker's features."""
    if t.game.addressed:
        _write_address(t, False)


@compiled
def withdraw(t: Table) -> None:
    """Put the speaker back to what has been delivered, and empty its turn."""
    game, (agents, slots) = t.game, t.cells.shape
    seat, features, cells = game.agent, t.features[game.agent], t.cells[game.agent]
    game.said, game.held = 0, NONE
    write_held(features, cells, agents, game.held)
    mark(features, agents, slots, SlotFeature.CONFIRMED.value, t.seats[seat].confirmed)
    for slot in range(slots):
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = cells[slot].asked_target != NONE
        features[slot_at(agents, slot) + SlotFeature.MOVE_TO] = cells[slot].moved_into
    for place in range(agents - 1):
        agent = t.links[seat, place].peer
        link = t.links[seat, agent]
        link.ask_said = features[peer_at(place) + PeerFeature.ASKED] = link.ask_heard
        features[peer_at(place) + PeerFeature.SPOKEN_TO] = link.heard
        for slot in range(slots):
            told = t.disclosures[seat, agent, slot]
            told.said = told.heard & ~(1 << PICK)
            features[pair_at(agents, slot, place) + PairFeature.PROPOSED] = told.heard & 1 << PROPOSE != 0
            features[pair_at(agents, slot, place) + PairFeature.TOLD] = told.heard & ~(1 << PROPOSE) != 0
