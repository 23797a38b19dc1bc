"""Times any PettingZoo AEC environment, such as the tic-tac-toe that the benchmarks are measured against."""

import random
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

SECONDS = 1.0

Chooser = Callable[[Any], int]


def masked_random(mask: Any) -> int:
    """Pick a random legal action, as PettingZoo's `performance_benchmark` does."""
    action: int = random.choice(np.flatnonzero(mask).tolist())
    return action


def steps_per_second(env: Any, choose: Chooser) -> float:
    """Time whole games, including observations, rewards and resets. A finished agent's last step is not counted."""
    steps, start = 0, perf_counter()
    while perf_counter() - start < SECONDS:
        env.reset()
        for _ in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            env.step(None if terminated or truncated else choose(observation["action_mask"]))
            steps += not (terminated or truncated)
    return steps / (perf_counter() - start)
