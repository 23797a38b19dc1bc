"""A separate random stream (SplitMix64) for each game, so that results do not depend on threads or on other games."""

import numpy as np

from calbench_env.vector.arrays import Array
from calbench_env.vector.numba_adapter import compiled

_STRIDE, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@compiled
def random(game: Array) -> float:
    game.rng += _STRIDE
    bits = (game.rng ^ game.rng >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return float(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11))) / 2.0**53


@compiled
def below(game: Array, count: int) -> int:
    return int(random(game) * count)


@compiled
def shuffle(game: Array, values: Array, count: int, keys: Array) -> None:
    """Shuffle the first `count` values as the generator's `shuffled` does: by a random key for each."""
    for index in range(count):
        keys[index] = random(game)
    sort_by(values, count, keys)


@compiled
def sort_by(values: Array, count: int, keys: Array) -> None:
    """Sort the first `count` values by `keys`, in place. This Shell sort is an insertion sort at the usual sizes."""
    gap = 1
    while gap < count // 16:
        gap = 3 * gap + 1
    while gap:
        for index in range(gap, count):
            key, value, place = keys[index], values[index], index
            while place >= gap and keys[place - gap] > key:
                keys[place], values[place] = keys[place - gap], values[place - gap]
                place -= gap
            keys[place], values[place] = key, value
        gap //= 3
