"""Gives each seat its own seed, also in the global generators of Python, NumPy and PyTorch."""

import hashlib
import json
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from calbench_agents import Policy, make_nosy
from calbench_env import Scenario, Turn, View
from calbench_env.rules.player import turn_of

Maker = Callable[[], Policy]


def seat_seed(seed: int, scenario: Scenario, seat: int, repeat: int = 0) -> int:
    """A seat's seed. It depends on neither the order of the games nor the rest of the team."""
    key = [seed, scenario.task_id, seat, repeat] if repeat else [seed, scenario.task_id, seat]
    return int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()[:4], "big")


def sample_seed(seed: int, scenario: Scenario, repeat: int = 0) -> int:
    """Draws the cells whose exposure is measured. It is the same for every team, and no seat is given it."""
    return seat_seed(seed, scenario, -1, repeat)


def ready(make: Maker, seed: int, nosy: bool = False, is_users: bool = False) -> Policy:
    """A new policy, reset for a game. Make and play a user's policy within `keeping_global_generators`."""
    if is_users:
        return _Seeded(lambda: ready(make, seed, nosy), seed)
    policy = make_nosy(make()) if nosy else make()
    if hasattr(policy, "reset"):  # Anything with `act` will do.
        policy.reset(seed)
    return policy


@contextmanager
def keeping_global_generators(needed: bool = True) -> Iterator[None]:
    """Put the caller's random state back afterwards."""
    if not needed:
        yield
        return
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state() if torch else None
    cuda_states = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
            torch.cuda.set_rng_state_all(cuda_states)


class _Seeded(Policy):
    """Seeds the global generators before each call, so that what one seat draws never depends on another seat."""

    def __init__(self, make: Maker, seed: int) -> None:
        self._seeds = count(seed, 0x9E3779B9)  # A large odd step keeps the seats' sequences apart.
        self._seed_generators()
        self._policy = make()

    def act(self, view: View) -> Turn:
        self._seed_generators()
        return turn_of(self._policy, view)

    def _seed_generators(self) -> None:
        seed = next(self._seeds) % 2**32
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(seed)
