"""The vector environment's steps a second and memory, timed against PettingZoo's tic-tac-toe in the same run.

Every figure includes newly allocated observations and action masks, rewards, the oracle and resets. Random play also
includes sampling, as it does for tic-tac-toe. Sieve's actions are recorded first, then replayed from the same seeds.
"""

import tracemalloc
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random
from statistics import median
from time import perf_counter
from typing import Any

import numba
import numpy as np
import pettingzoo
from aec_timing import masked_random, steps_per_second
from numpy.typing import NDArray

import calbench_env
from calbench_agents import make_policy
from calbench_env.encoding import spell
from calbench_env.vector.env import CalBenchVectorEnv

SIZES, THREADS = (64, 256, 1024, 4096, 16384), (1, 2)
REPEATS = 3
LEAST_STEPS, LEAST_WORK = 300, 600_000  # Per environment (longer than a sieve game), and over all environments.
RECORDED_GAMES, RECORDED_STEPS = 64, 1200
_MULTIPLIER = 6364136223846793005

Actions = NDArray[np.int64]
Player = Callable[[int, Any], Actions]


def _draw(masks: Any, seed: int, stop: float) -> Actions:
    """Sample legal actions by rejection, with a linear congruential generator so that sampling takes little time."""
    actions, state = np.zeros(len(masks), np.int64), seed
    for game in range(len(masks)):
        state = (state * _MULTIPLIER + 1) & (2**62 - 1)
        found = masks[game, 0] and state < stop * 2**62
        while not found:
            state = (state * _MULTIPLIER + 1) & (2**62 - 1)
            actions[game] = (state >> 30) * masks.shape[1] >> 32
            found = masks[game, actions[game]] != 0
    return actions


draw = numba.njit(_draw)


def at_random(stop: float) -> Player:
    """End the turn with probability `stop`, and otherwise pick a legal action uniformly."""
    rng = Random(0)
    return lambda _, masks: draw(masks, rng.getrandbits(62), stop)


def sieve_actions(seed: int) -> Iterator[int]:
    """Yield sieve's actions in the successive games that one environment generates from `seed`."""
    generator = calbench_env.vector_env(1, seed=seed)
    while True:
        generator.reset()
        env = calbench_env.env(scenarios=[generator.scenario(0)], reward_timing="final")
        env.reset()
        team = [make_policy("sieve") for _ in env.agents]
        while not env.game.over:
            turn = team[env.game.agent].act(env.view())
            yield from spell(env.view(), turn)
            env.step(turn)


def rate(env: CalBenchVectorEnv, player: Player) -> float:
    steps, seconds = max(LEAST_STEPS, LEAST_WORK // env.num_envs), 0.0
    for first in range(0, steps, RECORDED_STEPS):
        start = perf_counter()
        observation, _ = env.reset(seed=[game % RECORDED_GAMES for game in range(env.num_envs)])
        for step in range(min(RECORDED_STEPS, steps - first)):
            observation, *_ = env.step(player(step, observation["action_mask"]))
        seconds += perf_counter() - start
    return steps * env.num_envs / seconds


def megabytes(games: int) -> float:
    """Return the peak memory allocated while the environment is created, reset and stepped."""
    tracemalloc.start()
    env = calbench_env.vector_env(games)
    held = [env.reset(), env.step(np.zeros(games, np.int64))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held.clear()
    return peak / 1e6


def main() -> None:
    tic_tac_toe = pettingzoo.make("aec", "classic/tictactoe-v3")
    recording = np.array([list(islice(sieve_actions(seed), RECORDED_STEPS)) for seed in range(RECORDED_GAMES)]).T
    players = [
        at_random(0.0),
        at_random(0.5),
        lambda step, masks: np.tile(recording[step], len(masks) // RECORDED_GAMES),
    ]
    rate(calbench_env.vector_env(SIZES[0]), players[0])  # Trigger Numba's compilation.

    print("| games | threads | masked random | ending half its turns | sieve's games | memory |\n" + "|---" * 6 + "|")
    turns = []
    for games in SIZES:
        for threads in THREADS:
            env = calbench_env.vector_env(games, num_threads=threads)
            runs = []
            for _ in range(REPEATS):
                turns.append(steps_per_second(tic_tac_toe, masked_random))
                runs.append([(measured := rate(env, player), measured / turns[-1]) for player in players])
            cells = [f"{speed / 1e6:.2f}M ({ratio:.0f}x)" for speed, ratio in np.median(runs, axis=0)]
            print(f"| {games:,} | {threads} | {' | '.join(cells)} | {megabytes(games):,.0f} MB |", flush=True)
    print(f"\ntic-tac-toe: {median(turns):,.0f} turns a second ({min(turns):,.0f} to {max(turns):,.0f})")


if __name__ == "__main__":
    main()
