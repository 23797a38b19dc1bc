"""Compiled version of the rules and of the leakage count: the order of play, messages, and how a round is resolved.

The seat to act sends a message with `open_message`, and then `write_said` and `hear` for each statement.
"""

from calbench_env.encoding.encoder import CONFIRM, COST, DROP, KINDS, NO, PICK, PROPOSE, SCORE, YES
from calbench_env.encoding.layout import PairFeature, PeerFeature, SlotFeature
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK
from calbench_env.rules.statements import TOP_SCORE
from calbench_env.turns import TurnPairFeature, TurnPeerFeature
from calbench_env.vector import features as observed
from calbench_env.vector.arrays import DECISION, ERRAND, FREE, MEETING, NONE, OVER, TALK, VOLUNTARY, GameState
from calbench_env.vector.features import mark, pair_at, peer_at, slot_at
from calbench_env.vector.numba_adapter import compiled, copy_into

_ALWAYS_SAYABLE = 1 << PROPOSE | 1 << COST | 1 << SCORE | 1 << CONFIRM
SCORED_UP_TO = TOP_SCORE - 1  # The lowest score of a clearable slot says only that it costs at least this.
ASK_KIND = KINDS
"""The `kind` of an `Ask`. That of a `Move` is DROP, and that of any other statement is its `SlotAction`."""


@compiled
def begin_game(s: GameState) -> None:
    """Start a game on the scenario that is already in the state."""
    for state in s.seats:
        state.paid = state.illegal = state.last_result = 0
    copy_into(s.start, s.calendars)
    s.game.round = 0
    _open_round(s)


@compiled
def finish_turn(s: GameState, max_sweeps: int) -> None:
    game = s.game
    if s.seats[game.agent].has_inbox and not s.seats[game.agent].scripted:
        mark(s, game.agent, SlotFeature.IN_INBOX.value, NONE)
        for place in range(len(s.seats) - 1):
            s.features[game.agent, peer_at(place) + PeerFeature.IN_INBOX] = 0
    s.seats[game.agent].has_inbox = False
    game.position += 1
    participants = s.meetings[game.round].size
    if game.phase == TALK and game.position == game.active:
        if game.anyone_spoke and game.sweep + 1 < max_sweeps:
            game.sweep, game.position, game.anyone_spoke = game.sweep + 1, 0, False
        else:
            game.phase, game.position = VOLUNTARY, participants
    if game.phase == VOLUNTARY and game.position == game.active:
        game.phase, game.position = DECISION, 0
    if game.phase == DECISION and game.position == participants:
        _close_round(s)


@compiled
def _open_round(s: GameState) -> None:
    _clear_round(s)
    s.game.phase, s.game.sweep, s.game.position, s.game.anyone_spoke = TALK, 0, 0, False
    for place in range(s.meetings[s.game.round].size):
        _activate(s, s.guests[s.game.round, place].speaker)


@compiled
def _close_round(s: GameState) -> None:
    game, succeeded = s.game, _round_succeeds(s)
    s.steps[game.round].scheduled = succeeded
    game.unsolved |= succeeded
    game.failed += not succeeded
    for seat, state in enumerate(s.seats):
        state.last_result = 0 if not state.active else 1 if succeeded else -1
        if succeeded and state.active:
            _apply_batch(s, seat)
        elif not succeeded:
            state.missed += s.guests[game.round, seat].attends
    if game.round + 1 < s.counts.new:
        game.round += 1
        _open_round(s)
    else:  # As in the AEC environment, the first seat is selected, and sees no messages.
        game.phase, game.agent = OVER, 0
        _clear_round(s)
        _activate(s, game.agent)


@compiled
def _round_succeeds(s: GameState) -> bool:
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
def _apply_batch(s: GameState, seat: int) -> None:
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


@compiled
def _clear_round(s: GameState) -> None:
    """Deactivate every seat, and clear the record of delivered messages."""
    for seat, state in enumerate(s.seats):
        if not state.active:
            continue
        state.active = False
        for agent, link in enumerate(s.links[seat]):
            if link.heard:
                link.heard = link.ask_said = link.ask_heard = link.ask_unread = False
                for disclosure in s.disclosures[seat, agent]:
                    disclosure.said = disclosure.heard = disclosure.alone_in = 0
                    disclosure.answered = disclosure.unread = False
                link.offered_in = 0
    s.game.active = s.game.delivered = 0


@compiled
def _activate(s: GameState, seat: int) -> None:
    """Add a seat at the end of the order of play."""
    state = s.seats[seat]
    state.active, state.has_inbox, state.confirmed, state.choice = True, False, NONE, NONE
    s.seats[s.game.active].in_order = seat
    s.game.active += 1
    prepare(s, seat)


@compiled
def prepare(s: GameState, seat: int) -> None:
    """Set up a seat's peers, statements and observation as they are before any message of the round."""
    invited, calendar, (agents, slots) = s.guests[s.game.round], s.calendars[seat], s.cells.shape
    # Number the peers as `peers` does: the participants, then the rest.
    participants, rest = 0, s.meetings[s.game.round].size - invited[seat].attends
    for agent in range(agents):
        if agent == seat:
            continue
        link = s.links[seat, agent]
        if invited[agent].attends:
            link.place, participants = participants, participants + 1
        else:
            link.place, rest = rest, rest + 1
        s.links[seat, link.place].peer = agent

    has_free_slot = False
    for item in calendar:
        has_free_slot |= item.kind == FREE
    s.seats[seat].has_free_slot = has_free_slot
    for slot in range(slots):
        item, cell = calendar[slot], s.cells[seat, slot]
        clearable = has_free_slot & (item.kind <= ERRAND)
        cell.clearing = item.cost if clearable else NONE
        cell.sayable = _ALWAYS_SAYABLE | (1 << YES if clearable else 1 << NO)
        if item.kind == MEETING:  # Whether its slot can be cleared is up to its attendees.
            cell.sayable |= 1 << YES | (slots > 1) << PICK
        cell.moved_into, cell.asked_target, cell.target = False, NONE, NONE
    if s.seats[seat].scripted:
        s.seats[seat].requests = 0
        for note in s.notes[seat]:
            note.target = NONE
    else:
        observed.write_opening(s, seat)


@compiled
def open_message(s: GameState, seat: int) -> None:
    """Begin a message from the speaker to a seat, which joins the round if it has not yet."""
    if not s.seats[seat].active:
        _activate(s, seat)
    sender, features = s.game.agent, s.features[seat]
    s.links[sender, seat].heard = s.seats[seat].has_inbox = s.game.anyone_spoke = True
    s.seats[sender].sent += 1
    s.game.delivered = s.links[sender, seat].message = s.game.delivered + 1
    if not s.seats[seat].scripted:
        block = peer_at(s.links[seat, sender].place)
        features[block + PeerFeature.HEARD_FROM] = features[block + PeerFeature.IN_INBOX] = 1
    observed.write_message(s, sender, seat, TurnPeerFeature.SAID_COUNT.value, TurnPairFeature.IN_LAST_SAID.value)
    observed.write_message(s, seat, sender, TurnPeerFeature.HEARD_COUNT.value, TurnPairFeature.IN_LAST_HEARD.value)


@compiled
def write_said(s: GameState, agent: int, kind: int, slot: int, target: int) -> None:
    """Record in the speaker's observation that it makes a statement to an agent."""
    agents, features, place = len(s.seats), s.features[s.game.agent], s.links[s.game.agent, agent].place
    features[peer_at(place) + PeerFeature.SPOKEN_TO] = 1
    if kind == ASK_KIND:
        features[peer_at(place) + PeerFeature.ASKED] = 1
        return
    feature = PairFeature.PROPOSED.value if kind == PROPOSE else PairFeature.TOLD.value
    features[pair_at(agents, slot, place) + feature] = features[pair_at(agents, target, place) + feature] = 1
    if kind == CONFIRM:
        mark(s, s.game.agent, SlotFeature.CONFIRMED.value, slot)
    elif kind == DROP:
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = 1
        features[slot_at(agents, target) + SlotFeature.MOVE_TO] = 1


@compiled
def hear(s: GameState, seat: int, kind: int, slot: int, target: int, cost: int) -> None:
    """Deliver one statement to a seat. `cost` is the clearing cost on which an answer is based."""
    sender, link = s.game.agent, s.links[s.game.agent, seat]
    if kind == ASK_KIND:
        link.ask_heard = link.ask_unread = True
    else:
        _disclose(s, seat, slot, PICK if kind == DROP else kind)
    if kind == PROPOSE and s.seats[seat].scripted:
        _note_proposal(s, seat, slot)
    elif kind == CONFIRM:
        s.seats[sender].confirmed = s.seats[seat].confirmed = slot
    elif kind == DROP:
        _disclose(s, seat, target, PICK)
        for is_sender in (True, False):
            end = sender if is_sender else seat
            s.cells[end, slot].asked_target, s.cells[end, target].moved_into = target, True
            item = s.calendars[end, slot]
            if s.seats[end].scripted and item.kind == MEETING and s.guests[item.meeting, sender].attends:
                request_move(s, end, slot, target)
    elif kind in (YES, NO, COST, SCORE):
        answer = 0 if kind == YES else NONE if kind == NO else cost if kind == COST else min(cost, SCORED_UP_TO)
        s.disclosures[sender, seat, slot].answered, s.disclosures[sender, seat, slot].answer = True, answer
    if not s.seats[seat].scripted:
        _write_heard(s, seat, kind, slot, target)


@compiled
def _write_heard(s: GameState, seat: int, kind: int, slot: int, target: int) -> None:
    sender, agents = s.game.agent, len(s.seats)
    features, place = s.features[seat], s.links[seat, sender].place
    if kind == ASK_KIND:
        features[peer_at(place) + PeerFeature.ASKED_ME] = 1
    elif kind == PROPOSE:
        features[pair_at(agents, slot, place) + PairFeature.PROPOSED_TO_ME] = 1
    elif kind == CONFIRM:
        mark(s, seat, SlotFeature.CONFIRMED.value, slot)
    elif kind == DROP:
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = 1
        features[slot_at(agents, target) + SlotFeature.MOVE_TO] = 1
    else:
        cost = s.disclosures[sender, seat, slot].answer
        observed.write_answer(s, sender, seat, slot, cost, kind == COST or (kind != YES and cost < SCORED_UP_TO))


@compiled
def _note_proposal(s: GameState, seat: int, slot: int) -> None:
    link, disclosures = s.links[s.game.agent, seat], s.disclosures[s.game.agent, seat]
    disclosures[slot].unread = True
    if link.offered_in != link.message:
        link.offer, link.offered_in = slot, link.message
        disclosures[slot].alone_in = disclosures[slot].alone_in or link.message
    elif disclosures[link.offer].alone_in == link.message:
        disclosures[link.offer].alone_in = 0


@compiled
def request_move(s: GameState, seat: int, slot: int, target: int) -> None:
    """Note that a teammate is to move the meeting in `slot`. The latest target wins."""
    notes, state = s.notes[seat], s.seats[seat]
    if notes[slot].target == NONE:
        notes[state.requests].requested = slot
        state.requests += 1
    notes[slot].target = target


@compiled
def _disclose(s: GameState, seat: int, slot: int, kind: int) -> None:
    """Record that the speaker has named a slot to a seat, and count any increase in that slot's leakage."""
    sender, disclosure = s.game.agent, s.disclosures[s.game.agent, seat, slot]
    s.seats[sender].leaked += leak_of(disclosure.heard | 1 << kind) - leak_of(disclosure.heard)
    disclosure.heard |= 1 << kind
    observed.write_named(s, sender, seat, slot, TurnPairFeature.IN_LAST_SAID.value)
    observed.write_named(s, seat, sender, slot, TurnPairFeature.IN_LAST_HEARD.value)
    if not s.seats[seat].scripted:
        s.features[seat, slot_at(len(s.seats), slot) + SlotFeature.IN_INBOX] = 1


@compiled
def leak_of(kinds: int) -> int:
    """The leakage of one slot to one observer, given a bit for each kind of statement that named it."""
    return 0 if kinds == 0 else PROPOSAL_LEAK if kinds == 1 << PROPOSE else FULL_LEAK
