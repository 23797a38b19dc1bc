"""The curriculum's channels, which carry less than the game allows, so that a protocol is easier to find."""

from calbench_env.turns import Say
from calbench_env.vector.arrays import Array, GameState
from calbench_env.vector.numba_adapter import compiled

CHANNELS = ("open", "ring", "hub")
OPEN, RING, HUB = range(3)
_CONFIRM = int(Say.CONFIRM)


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
