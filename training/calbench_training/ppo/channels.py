"""What training does to talk. A narrow channel makes a protocol easier to find, and noise makes it robust."""

from calbench_env.turns import Say
from calbench_env.vector.arrays import NONE, Array, GameState
from calbench_env.vector.numba_adapter import compiled

CHANNELS = ("open", "ring", "hub")
OPEN, RING, HUB = range(3)
GARBLING_DRAWS = 4
_CONFIRM, _COST, _MOVE = int(Say.CONFIRM), int(Say.COST), int(Say.MOVE)
_LOST, _ASK = -1, -2
_NOISES = (_LOST, _ASK, int(Say.PROPOSE), int(Say.PROPOSE), _COST, _CONFIRM)  # A repeated one is more common.


@compiled
def narrow(s: GameState, channel: int, lost: bool, action: Array) -> None:
    """Take out of a turn what the curriculum's channel does not carry."""
    game, (agents, slots), size = s.game, s.cells.shape, s.meetings[s.game.round].size
    following, last = s.seats[(game.position + 1) % size].in_order, s.seats[size - 1].in_order
    for peer in range(agents - 1 if channel != OPEN else 0):
        listener, start = s.links[game.agent, peer].peer, agents - 1 + peer * slots
        cut = lost and (listener != following if channel == RING else game.agent != last != listener)
        action[peer] *= not cut and channel != RING
        for at in range(start, start + slots):
            action[at] *= not cut and (channel != RING or action[at] == _CONFIRM)


@compiled
def garble(s: GameState, draws: Array, action: Array) -> None:
    """Lose a participant's turn, or add an `Ask` or a few statements to it, for one of the others or for all."""
    (agents, slots), others = s.cells.shape, s.meetings[s.game.round].size - 1
    kind, listener = _NOISES[int(draws[0] * len(_NOISES))], int(draws[1] * 2 * others)
    count = 1 if kind == _CONFIRM else 1 + int(draws[2] * 4)
    for entry in action[agents - 1 : (agents - 1) * (slots + 1)]:
        if entry == _MOVE:  # A move that reached only some attendees could not be sent again.
            return
    for peer in range(others):
        said = action[agents - 1 + peer * slots :][:slots]
        if listener < others and listener != peer:
            continue
        action[peer] = kind == _ASK or (action[peer] and kind != _LOST)
        for slot in range(slots):
            if kind == _LOST or (kind == _CONFIRM and said[slot] == _CONFIRM):  # It replaces the turn's own.
                said[slot] = 0
        for step in range(count if kind >= 0 else 0):
            slot = (int(draws[3] * slots) + 3 * step) % slots
            if not said[slot] and (kind == _COST or s.cells[s.game.agent, slot].clearing != NONE):
                said[slot] = kind
