"""Gives each seat its own seed, also in the global generators of Python, NumPy and PyTorch."""

import hashlib
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from itertools import count
from types import ModuleType

import numpy as np

from calbench_agents import Policy, make_nosy
from calbench_env import Scenario, Turn, View
from calbench_env.rules.player import turn_of

Maker = Callable[[], Policy]


def seat_seed(seed: int, scenario: Scenario, seat: int, repeat: int = 0) -> int:
    """A seat's seed. It depends on neither the order of the games nor the rest of the team."""
    digest = hashlib.sha256(json.dumps([seed, scenario.task_id, seat, *[repeat] * bool(repeat)]).encode()).digest()
    return int.from_bytes(digest[:4], "big")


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
def keeping_global_generators() -> Iterator[None]:
    """Put the caller's random state back afterwards."""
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
        elif torch := sys.modules.get("torch"):  # The policy imported it, so it is left as after any import.
            torch.default_generator.seed()


class _Seeded(Policy):
    """Seeds the global generators before each call, so that what one seat draws never depends on another seat."""

    def __init__(self, make: Maker, seed: int) -> None:
        self._seeds = count(seed, 0x9E3779B9)  # A large odd step keeps the seats' sequences apart.
        with _seeded(next(self._seeds) % 2**32):
            self._policy = make()

    def act(self, view: View) -> Turn:
        with _seeded(next(self._seeds) % 2**32):
            return turn_of(self._policy, view)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        _seed_torch(torch, seed)
        yield
        return
    sys.meta_path.insert(0, finder := _TorchFinder(seed))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _seed_torch(torch: ModuleType, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


class _TorchFinder(MetaPathFinder):
    """Seeds PyTorch as soon as it is imported, for a policy that imports it in the middle of a game."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch" or (spec := PathFinder.find_spec(name, path)) is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            _seed_torch(module, self._seed)

        spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
