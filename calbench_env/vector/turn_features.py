"""Keeps up to date what a whole turn's observation adds to the base. Compiled version of `turns/features.py`."""

from calbench_env.turns.layout import COUNT_SCALE, MAX_COUNT, TurnPairFeature, TurnPeerFeature
from calbench_env.vector.arrays import TALK, Array, GameState
from calbench_env.vector.features import slot_at
from calbench_env.vector.numba_adapter import compiled

_PER_PEER, _PER_PAIR = len(TurnPeerFeature), len(TurnPairFeature)


@compiled
def has_turn_features(s: GameState) -> bool:
    return bool(s.features.shape[1] > _sweep_at(s))


@compiled
def _sweep_at(s: GameState) -> int:
    return slot_at(len(s.seats), s.cells.shape[1])


@compiled
def _peer_at(s: GameState, place: int) -> int:
    return _sweep_at(s) + 1 + place * _PER_PEER


@compiled
def _pair_at(s: GameState, place: int, slot: int) -> int:
    slots: int = s.cells.shape[1]
    return _peer_at(s, len(s.seats) - 1) + (place * slots + slot) * _PER_PAIR


@compiled
def write_sweep(s: GameState, features: Array) -> None:
    features[_sweep_at(s)] = min(s.game.sweep, MAX_COUNT) / COUNT_SCALE if s.game.phase == TALK else 0


@compiled
def write_speaker_order(s: GameState, seat: int) -> None:
    guests, size, features = s.guests[s.game.round], s.meetings[s.game.round].size, s.features[seat]
    if not guests[seat].attends:
        return
    mine = 0
    while guests[mine].speaker != seat:
        mine += 1
    for ahead in range(1, size):
        block = _peer_at(s, s.links[seat, guests[(mine + ahead) % size].speaker].place)
        features[block + TurnPeerFeature.BEFORE_ME] = mine + ahead >= size
        features[block + TurnPeerFeature.NEXT] = ahead == 1
        features[block + TurnPeerFeature.PREVIOUS] = ahead == size - 1


@compiled
def write_message(s: GameState, seat: int) -> None:
    """Count a new message from the speaker to a seat, and forget which slots the last one named."""
    sender = s.game.agent
    speaker, hearer = s.features[sender], s.features[seat]
    to, origin = s.links[sender, seat].place, s.links[seat, sender].place
    said, heard = _peer_at(s, to) + TurnPeerFeature.SAID_COUNT, _peer_at(s, origin) + TurnPeerFeature.HEARD_COUNT
    speaker[said] = hearer[heard] = min(speaker[said] + 1 / COUNT_SCALE, MAX_COUNT / COUNT_SCALE)
    for slot in range(s.cells.shape[1]):
        speaker[_pair_at(s, to, slot) + TurnPairFeature.IN_LAST_SAID] = 0
        hearer[_pair_at(s, origin, slot) + TurnPairFeature.IN_LAST_HEARD] = 0


@compiled
def write_named(s: GameState, seat: int, slot: int) -> None:
    """Record that the speaker's message to a seat names a slot."""
    sender = s.game.agent
    s.features[sender, _pair_at(s, s.links[sender, seat].place, slot) + TurnPairFeature.IN_LAST_SAID] = 1
    s.features[seat, _pair_at(s, s.links[seat, sender].place, slot) + TurnPairFeature.IN_LAST_HEARD] = 1
