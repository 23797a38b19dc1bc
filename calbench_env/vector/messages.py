"""Delivers statements and counts their leakage. Compiled version of `Game._deliver` and `metrics/leakage.py`.

The seat to act sends a message with `open_message`, and then `write_said` and `hear` for each statement.
"""

from calbench_env.encoding.drafts import CONFIRM, COST, DROP, KINDS, NO, PICK, PROPOSE, YES
from calbench_env.encoding.layout import PairFeature, PeerFeature, SlotFeature
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK
from calbench_env.rules.statements import TOP_SCORE
from calbench_env.vector.arrays import NONE, Array, GameState
from calbench_env.vector.features import mark, pair_at, peer_at, slot_at, write_answer
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.rounds import activate

ASK_KIND = KINDS
"""The `kind` of an `Ask`. That of a `Move` is DROP, and that of any other statement is its `SlotAction`."""


@compiled
def open_message(s: GameState, seat: int) -> None:
    """Begin a message from the speaker to a seat, which joins the round if it has not yet."""
    if not s.seats[seat].active:
        activate(s, seat)
    sender, features = s.game.agent, s.features[seat]
    block = peer_at(s.links[seat, sender].place)
    s.links[sender, seat].heard = s.seats[seat].has_inbox = s.game.anyone_spoke = True
    s.seats[sender].sent += 1
    features[block + PeerFeature.HEARD_FROM] = features[block + PeerFeature.IN_INBOX] = 1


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
def hear(s: GameState, seat: int, kind: int, slot: int, target: int, cost: int) -> None:
    """Deliver one statement to a seat. `cost` is the clearing cost on which an answer is based."""
    sender, (agents, slots) = s.game.agent, s.cells.shape
    features, place = s.features[seat], s.links[seat, sender].place
    if kind == ASK_KIND:
        s.links[sender, seat].ask_heard, features[peer_at(place) + PeerFeature.ASKED_ME] = True, 1
        return
    features[slot_at(agents, slot) + SlotFeature.IN_INBOX] = 1
    s.seats[sender].leaked += _disclose(s.disclosures[sender, seat, slot], PICK if kind == DROP else kind)
    if kind == PROPOSE:
        features[pair_at(agents, slot, place) + PairFeature.PROPOSED_TO_ME] = 1
    elif kind == CONFIRM:
        mark(features, agents, slots, SlotFeature.CONFIRMED.value, slot)
    elif kind == DROP:
        s.seats[sender].leaked += _disclose(s.disclosures[sender, seat, target], PICK)
        features[slot_at(agents, target) + SlotFeature.IN_INBOX] = 1
        features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = 1
        features[slot_at(agents, target) + SlotFeature.MOVE_TO] = 1
    else:
        floor = TOP_SCORE - 1  # The lowest score of a clearable slot says only that it costs at least this.
        heard = 0 if kind == YES else NONE if kind == NO else cost if kind == COST else min(cost, floor)
        write_answer(s, sender, seat, slot, heard, kind == COST or (kind != YES and cost < floor))


@compiled
def _disclose(disclosure: Array, kind: int) -> int:
    """Record a statement about a slot, and return the increase in that slot's leakage."""
    before = leak_of(disclosure.heard)
    disclosure.heard |= 1 << kind
    return leak_of(disclosure.heard) - before


@compiled
def leak_of(kinds: int) -> int:
    """The leakage of one slot to one observer, given a bit for each kind of statement that named it."""
    return 0 if kinds == 0 else PROPOSAL_LEAK if kinds == 1 << PROPOSE else FULL_LEAK
