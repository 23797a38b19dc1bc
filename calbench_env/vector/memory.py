"""Refuses an environment that is too large for memory, before any of it is allocated."""

from collections.abc import Iterable
from math import prod

import numpy as np

from calbench_env.encoding.layout import Layout
from calbench_env.errors import FieldError
from calbench_env.vector.arrays import Array, game_arrays, scenario_arrays

_OUTPUTS = 4  # A step's observations, the last step's, and the final ones with the copy of them that a step returns.
_SPARE_BYTES = 2**28  # For the spaces, and for loading the compiled code.


def require_memory(games: int, pooled: int, layout: Layout, features: int, bookings: int) -> None:
    """`pooled` is the number of given scenarios, and `bookings` the most meetings in one."""
    agents, slots = layout.num_peers + 1, layout.num_slots
    output = np.dtype(np.float32).itemsize * features + layout.num_actions
    each = _row_bytes(game_arrays(0, agents, slots, bookings, features)) + _OUTPUTS * output
    needed = games * each + pooled * _row_bytes(scenario_arrays(0, agents, slots, bookings)) + _SPARE_BYTES
    try:
        # The system may grant each array on its own and kill the process when they are filled, so ask for the sum.
        np.empty(needed, np.uint8)
    except (MemoryError, ValueError):
        size = f"{games:,} game(s) of {agents} agents and {slots:,} slots"
        needs = f"they need {-(-needed // 10**6):,} MB; use fewer games, agents or slots"
        raise FieldError("num_envs", f"{size} do not fit in memory: {needs}") from None


def _row_bytes(arrays: Iterable[Array]) -> int:
    return sum(array.itemsize * prod(array.shape[1:]) for array in arrays)
