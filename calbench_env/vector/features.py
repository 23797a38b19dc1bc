"""Keeps active seats' observations up to date. Compiled version of `encoding/features.py` and `turns.py`."""

from math import log10

import numpy as np

from calbench_env.encoding import layout
from calbench_env.encoding.layout import HIGH, GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.turns import COUNT_SCALE, MAX_COUNT, TurnPairFeature, TurnPeerFeature
from calbench_env.vector.arrays import BLOCKED, ERRAND, FREE, MEETING, NONE, TALK, Array, GameState
from calbench_env.vector.numba_adapter import compiled

_GLOBALS, _PER_PEER, _PER_SLOT, _PER_PAIR = len(GlobalFeature), len(PeerFeature), len(SlotFeature), len(PairFeature)
_PER_TURN_PEER, _PER_TURN_PAIR = len(TurnPeerFeature), len(TurnPairFeature)
_LEVELS = np.array([layout.level(cost) for cost in range(4096)], np.float32)


@compiled
def level(cost: int) -> float:
    return float(_LEVELS[cost]) if cost < len(_LEVELS) else min(HIGH, log10(1 + cost) / 3)


# Each function whose name ends in `_at` gives the offset at which a block of features begins.
@compiled
def peer_at(place: int) -> int:
    return _GLOBALS + place * _PER_PEER


@compiled
def slot_at(agents: int, slot: int) -> int:
    return peer_at(agents - 1) + slot * (_PER_SLOT + (agents - 1) * _PER_PAIR)


@compiled
def pair_at(agents: int, slot: int, place: int) -> int:
    return slot_at(agents, slot) + _PER_SLOT + place * _PER_PAIR


@compiled
def mark(s: GameState, seat: int, feature: int, chosen: int) -> None:
    """In a seat's observation, set a feature for one slot, or for `NONE`, and clear it for the rest."""
    features, (agents, slots) = s.features[seat], s.cells.shape
    for slot in range(slots):
        features[slot_at(agents, slot) + feature] = slot == chosen


@compiled
def write_opening(s: GameState, seat: int) -> None:
    """Write a seat's observation as it is before any message. Its `links` and `cells` must already be set."""
    agents, slots = s.cells.shape
    features, meeting, invited = s.features[seat], s.meetings[s.game.round], s.guests[s.game.round]
    features[:] = 0
    free = errands = total = 0
    for slot in range(slots):
        item, row, clearable = s.calendars[seat, slot], slot_at(agents, slot), s.cells[seat, slot].clearing != NONE
        cost = 0.0 if item.kind == BLOCKED else level(item.cost)
        features[row + SlotFeature.POSITION] = slot / slots
        features[row + SlotFeature.FREE + item.kind] = 1  # The four kinds are in the order of their features.
        features[row + SlotFeature.COST] = cost
        features[row + SlotFeature.CLEARABLE] = clearable
        features[row + SlotFeature.TOTAL_COST] = cost * clearable
        free += item.kind == FREE
        errands += item.kind == ERRAND
        total += item.cost * (item.kind == ERRAND)
        if item.kind == MEETING:
            earlier, overlap = s.meetings[item.meeting], 0
            for place in range(earlier.size):
                agent = s.guests[item.meeting, place].speaker
                overlap += invited[agent].attends
                if agent != seat:
                    features[pair_at(agents, slot, s.links[seat, agent].place) + PairFeature.ATTENDS] = 1
            features[row + SlotFeature.MEETING_SIZE] = earlier.size / agents
            features[row + SlotFeature.MEETING_OVERLAP] = overlap / earlier.size
            features[row + SlotFeature.MEETING_LEADER] = earlier.leader == seat

    features[GlobalFeature.PARTICIPANT.value] = invited[seat].attends
    features[GlobalFeature.LEADER.value] = meeting.leader == seat
    features[GlobalFeature.ROUND.value] = s.game.round / s.counts.new
    features[GlobalFeature.MEETING_SIZE.value] = meeting.size / agents
    features[GlobalFeature.FREE_SHARE.value] = free / slots
    features[GlobalFeature.MEAN_COST.value] = min(HIGH, log10(1 + total / max(1, errands)) / 3)
    features[GlobalFeature.PAID.value] = level(s.seats[seat].paid)
    features[GlobalFeature.LAST_RESULT.value] = s.seats[seat].last_result
    for place in range(meeting.size - invited[seat].attends):
        features[peer_at(place) + PeerFeature.PARTICIPANT] = 1
    if meeting.leader != seat:
        features[peer_at(0) + PeerFeature.LEADER] = 1
    if has_turn_features(s) and invited[seat].attends:
        _write_speaker_order(s, seat)


@compiled
def write_turn(s: GameState, features: Array, max_sweeps: int) -> None:
    """Write the phase and sweep features for the seat whose turn begins."""
    phase, sweep = s.game.phase, s.game.sweep
    for feature in range(GlobalFeature.MY_TURN.value):  # The phases are in the order of their features.
        features[feature] = feature == phase
    features[GlobalFeature.MY_TURN.value] = 1
    features[GlobalFeature.FIRST_SWEEP.value] = phase == TALK and sweep == 0
    features[GlobalFeature.SWEEPS_LEFT.value] = (max_sweeps - sweep) / max_sweeps if phase == TALK else 0
    if has_turn_features(s):
        features[_sweep_at(s)] = min(sweep, MAX_COUNT) / COUNT_SCALE if phase == TALK else 0


@compiled
def hold(s: GameState, slot: int) -> None:
    """Make the acting seat hold the item in a slot, or `NONE`."""
    seat = s.game.agent
    s.game.held = slot
    s.features[seat, GlobalFeature.HOLDING.value] = slot != NONE
    mark(s, seat, SlotFeature.HELD.value, slot)
    mark(s, seat, SlotFeature.HELD_TARGET.value, NONE if slot == NONE else s.cells[seat, slot].asked_target)


@compiled
def write_answer(s: GameState, subject: int, seat: int, slot: int, cost: int, exact: bool) -> None:
    """Record in the observation of `seat` that clearing `slot` costs `subject` at least `cost`."""
    agents, features, place = len(s.seats), s.features[seat], s.links[seat, subject].place
    pair, row = pair_at(agents, slot, place), slot_at(agents, slot)
    features[pair + PairFeature.ANSWER] = -1 if cost == NONE else 1 if exact else 0.5
    features[pair + PairFeature.COST] = level(max(0, cost))
    others = s.meetings[s.game.round].size - s.guests[s.game.round, seat].attends
    if place < others:
        answered, refused, total = 0, False, max(0, s.cells[seat, slot].clearing)
        for other in range(others):
            disclosure = s.disclosures[s.links[seat, other].peer, seat, slot]
            if disclosure.answered:
                answered += 1
                refused |= disclosure.answer == NONE
                total += max(0, disclosure.answer)
        features[row + SlotFeature.ANSWERED] = answered / others
        features[row + SlotFeature.REFUSED] = refused
        features[row + SlotFeature.TOTAL_COST] = level(total)


@compiled
def has_turn_features(s: GameState) -> bool:
    """Whether the observations are those of whole turns, which the functions below complete."""
    return bool(s.features.shape[1] > _sweep_at(s))


@compiled
def _sweep_at(s: GameState) -> int:
    return slot_at(len(s.seats), s.cells.shape[1])


@compiled
def _turn_peer_at(s: GameState, place: int) -> int:
    return _sweep_at(s) + 1 + place * _PER_TURN_PEER


@compiled
def _turn_pair_at(s: GameState, place: int, slot: int) -> int:
    return _turn_peer_at(s, len(s.seats) - 1) + (place * len(s.cells[0]) + slot) * _PER_TURN_PAIR


@compiled
def _write_speaker_order(s: GameState, seat: int) -> None:
    guests, size, features = s.guests[s.game.round], s.meetings[s.game.round].size, s.features[seat]
    mine = 0
    while guests[mine].speaker != seat:
        mine += 1
    for ahead in range(1, size):
        block = _turn_peer_at(s, s.links[seat, guests[(mine + ahead) % size].speaker].place)
        features[block + TurnPeerFeature.BEFORE_ME] = mine + ahead >= size
        features[block + TurnPeerFeature.NEXT] = ahead == 1
        features[block + TurnPeerFeature.PREVIOUS] = ahead == size - 1


@compiled
def write_message(s: GameState, seat: int, peer: int, counter: int, named: int) -> None:
    """Count a new message to or from a peer, and forget which slots the last one named."""
    if not s.seats[seat].scripted and has_turn_features(s):
        features, place = s.features[seat], s.links[seat, peer].place
        count = _turn_peer_at(s, place) + counter
        features[count] = min(features[count] + 1 / COUNT_SCALE, MAX_COUNT / COUNT_SCALE)
        for slot in range(s.cells.shape[1]):
            features[_turn_pair_at(s, place, slot) + named] = 0


@compiled
def write_named(s: GameState, seat: int, peer: int, slot: int, named: int) -> None:
    """Record that the latest message to or from a peer names a slot."""
    if not s.seats[seat].scripted and has_turn_features(s):
        s.features[seat, _turn_pair_at(s, s.links[seat, peer].place, slot) + named] = 1
