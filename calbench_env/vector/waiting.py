"""The observations of seats other than the one to act, for critics. Compiled on first use."""

from collections.abc import Callable

from calbench_env.encoding.layout import GlobalFeature, SlotFeature
from calbench_env.vector.arrays import TALK, Array, Games, GameState, game_at
from calbench_env.vector.features import slot_at, write_turn
from calbench_env.vector.numba_adapter import by_reference, compiled, copy_row, entry_point, source_digest
from calbench_env.vector.seats import prepare
from calbench_env.vector.turn_features import has_turn_features, write_sweep


@compiled
def _observe_seat(s: GameState, seat: int, max_sweeps: int, out: Array) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    if not s.seats[seat].active:  # Play reads nothing that this writes, and writes it again if the seat joins.
        prepare(s, seat)
    copy_row(s.features[seat], out)
    if seat == game.agent:
        return
    write_turn(out, game.phase, game.sweep, max_sweeps)
    out[GlobalFeature.MY_TURN.value] = 0
    if has_turn_features(s):
        write_sweep(s, out)
    elif game.phase != TALK:  # A batch shows only while it is being built.
        out[GlobalFeature.HOLDING.value] = 0
        for slot in range(slots):
            for feature in range(SlotFeature.HELD.value, SlotFeature.FILLED.value + 1):
                out[slot_at(agents, slot) + feature] = 0


def _build(digest: str) -> Callable[..., int]:
    def observe_seats(games: Games, rules: Array, everyone: bool, out: Array) -> int:
        """Write the observation of every seat, or else of each participant in speaker order followed by zeros."""
        for at in range(len(out)):
            s = by_reference(game_at(games, at))
            for row in range(out.shape[1]):
                if everyone or row < s.meetings[s.game.round].size:
                    seat = row if everyone else s.guests[s.game.round, row].speaker
                    _observe_seat(s, seat, rules[at].max_sweeps, out[at, row])
                else:
                    for index in range(out.shape[2]):
                        out[at, row, index] = 0
        return len(digest)

    return entry_point(observe_seats)


observe_seats = _build(source_digest())
