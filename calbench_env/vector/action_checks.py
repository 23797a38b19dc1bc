"""Checks a step's actions before the compiled code reads them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calbench_env.encoding.encoder import IllegalActionError
from calbench_env.errors import InputError
from calbench_env.turns import TurnLayout
from calbench_env.vector.arrays import NONE
from calbench_env.vector.turn_kernel import first_outside


def check_shape(actions: NDArray[Any], games: int, layout: TurnLayout | None) -> None:
    shape = (games, len(layout.nvec)) if layout else (games,)
    if actions.shape != shape or actions.dtype.kind not in "iu":
        wanted = f"integers of shape {shape}, a row" if layout else f"{games} integers, one"
        raise InputError(f"actions should be {wanted} for each game, got {actions.dtype} of shape {actions.shape}")


def checked_integers(
    chosen: NDArray[Any], masks: NDArray[np.int8], num_actions: int, strict: bool
) -> NDArray[np.int64]:
    indices = chosen.astype(np.int64, order="C")
    if indices.view(np.uint64).max() >= num_actions:  # As unsigned, a negative action is huge.
        at = int(np.argmax(indices.view(np.uint64)))
        raise InputError(f"game {at}: action {chosen[at]} is out of range (0 to {num_actions - 1})")
    if strict and not (allowed := masks[np.arange(len(indices)), indices]).all():
        at = int(np.argmin(allowed))
        raise IllegalActionError(f"game {at}: action {chosen[at]} is masked out")
    return indices


def checked_turns(actions: NDArray[Any], layout: TurnLayout) -> NDArray[np.int64]:
    turns: NDArray[np.int64] = np.require(actions, np.int64, ["C", "A", "W"])
    if (at := first_outside(turns, layout.nvec)) != NONE:
        entry = np.argmax((turns[at] < 0) | (turns[at] >= layout.nvec))
        problem = f"entry {entry} of the action is {actions[at, entry]}, outside 0 to {layout.nvec[entry] - 1}"
        raise InputError(f"game {at}: {problem}")
    return turns
