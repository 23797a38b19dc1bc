"""Delivers a turn's messages, and counts what they leak. The twin of `Game._deliver` and `metrics/leakage.py`."""

from calbench_env.encoding.draft import CONFIRM, COST, DROP, NO, PICK, PROPOSE, YES
from calbench_env.encoding.layout import PairFeature, PeerFeature, SlotFeature
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK
from calbench_env.rules.statements import TOP_SCORE
from calbench_env.vector.arrays import NONE, Array, Table
from calbench_env.vector.compiling import compiled
from calbench_env.vector.features import mark, pair_at, peer_at, slot_at, write_answer
from calbench_env.vector.seats import activate
from calbench_env.vector.talk import ASKING


@compiled
def deliver(t: Table) -> None:
    game, sender, start = t.game, t.game.agent, 0
    while start < game.said:
        send, end = t.statements[start].send, start
        while end < game.said and t.statements[end].send == send:
            _note_plan(t.seats[sender], t.cells[sender], t.statements[end])
            end += 1
        for seat in range(len(t.seats)):
            if t.recipients[send, seat]:
                if not t.seats[seat].active:
                    activate(t, seat)
                _receive(t, seat, start, end)
        game.anyone_spoke, start = True, end


@compiled
def _receive(t: Table, seat: int, start: int, end: int) -> None:
    """One message, which is the statements from `start` to `end`."""
    sender, (agents, slots) = t.game.agent, t.cells.shape
    features, link, place = t.features[seat], t.links[sender, seat], t.links[seat, sender].place
    link.heard = t.seats[seat].has_inbox = True
    t.seats[sender].sent += 1
    features[peer_at(place) + PeerFeature.HEARD_FROM] = features[peer_at(place) + PeerFeature.IN_INBOX] = 1

    for index in range(start, end):
        statement = t.statements[index]
        kind, slot, target = statement.kind, statement.slot, statement.target
        if kind == ASKING:
            link.ask_heard, features[peer_at(place) + PeerFeature.ASKED_ME] = True, 1
            continue
        features[slot_at(agents, slot) + SlotFeature.IN_INBOX] = 1
        t.seats[sender].leaked += _disclose(t.disclosures[sender, seat, slot], PICK if kind == DROP else kind)
        _note_plan(t.seats[seat], t.cells[seat], statement)
        cost = t.cells[sender, slot].clearing
        if kind == PROPOSE:
            features[pair_at(agents, slot, place) + PairFeature.PROPOSED_TO_ME] = 1
        elif kind == CONFIRM:
            mark(features, agents, slots, SlotFeature.CONFIRMED.value, slot)
        elif kind == DROP:
            t.seats[sender].leaked += _disclose(t.disclosures[sender, seat, target], PICK)
            features[slot_at(agents, target) + SlotFeature.IN_INBOX] = 1
            features[slot_at(agents, slot) + SlotFeature.MOVE_FROM] = 1
            features[slot_at(agents, target) + SlotFeature.MOVE_TO] = 1
        else:
            floor = TOP_SCORE - 1  # The lowest score of a clearable slot says only that it costs at least this.
            heard = 0 if kind == YES else NONE if kind == NO else cost if kind == COST else min(cost, floor)
            write_answer(t, sender, seat, slot, heard, kind == COST or (kind != YES and cost < floor))


@compiled
def _note_plan(seat: Array, cells: Array, statement: Array) -> None:
    if statement.kind == CONFIRM:
        seat.confirmed = statement.slot
    elif statement.kind == DROP:
        cells[statement.slot].asked_target = statement.target
        cells[statement.target].moved_into = True


@compiled
def _disclose(told: Array, kind: int) -> int:
    """Returns how far the peak leak of the slot rose."""
    before = _leak(told.heard)
    told.heard |= 1 << kind
    return _leak(told.heard) - before


@compiled
def _leak(kinds: int) -> int:
    return 0 if kinds == 0 else PROPOSAL_LEAK if kinds == 1 << PROPOSE else FULL_LEAK
