"""Steps a second of one seat among teammates: in the Gymnasium seat, and in the vector environment.

The learner plays IMAP's turns, which are recorded first and then replayed from the same seeds, so no time goes to a
policy of its own. Figures include resets, rewards and the oracle. All runs on one thread, and times are its CPU time.
"""

from statistics import median
from time import thread_time
from typing import Any

import gymnasium
import numpy as np

import calbench_env
from calbench_agents import Imap
from calbench_env.turns import TurnEncoder

GAMES, STREAMS, STEPS, REPEATS = 512, 32, 150, 5


def seat_env(teammates: str) -> Any:
    return gymnasium.make("calbench_env:CalBench-v0", teammates=teammates, actions="turns")


def imap_action(env: Any) -> Any:
    return TurnEncoder().to_action(env.view(), Imap().act(env.view()))


def record_seat(teammates: str) -> list[Any]:
    env, actions = seat_env(teammates), []
    env.reset(seed=0)
    for _ in range(10 * STEPS):
        actions.append(imap_action(env))
        if env.step(actions[-1])[2]:
            env.reset()
    return actions


def record_vector(teammates: str, seed: int) -> list[Any]:
    """A game names its partners only at its end, so a copy of the stream plays each game first to find them."""
    vector, scout = (calbench_env.vector_env(1, seed=[seed], teammates=teammates, actions="turns") for _ in range(2))
    env, actions, infos = seat_env(teammates), list[Any](), vector.reset()[1]
    scout.reset()
    while len(actions) < STEPS:
        while "final_info" not in (last := scout.step(np.zeros(scout.action_space.shape or (), int))[-1]):
            pass
        partners = last["final_info"]["partners"][0]
        env.reset(options={"scenario": vector.scenario(0), "seat": infos["seat"][0], "teammates": partners})
        while not env.aec.game.over:
            actions.append(imap_action(env))
            env.step(actions[-1])
            infos = vector.step(actions[-1][None])[-1]
    return actions[:STEPS]


def time_seat(env: Any, actions: list[Any]) -> float:
    start = thread_time()
    env.reset(seed=0)
    for action in actions:
        if env.step(action)[2]:
            env.reset()
    return len(actions) / (thread_time() - start)


def time_vector(env: Any, actions: Any) -> float:
    start = thread_time()
    env.reset(seed=[game % STREAMS for game in range(GAMES)])
    for row in actions:
        env.step(row)
    return GAMES * STEPS / (thread_time() - start)


def main() -> None:
    print("| teammates | Gymnasium seat | vector environment | ratio |\n|---|---|---|---|")
    for teammates in ("imap", "training"):
        seat, alone = seat_env(teammates), record_seat(teammates)
        vector = calbench_env.vector_env(GAMES, teammates=teammates, actions="turns", num_threads=1, copy=False)
        streams = np.array([record_vector(teammates, seed) for seed in range(STREAMS)])
        batched = np.ascontiguousarray(streams[np.arange(GAMES) % STREAMS].transpose(1, 0, 2))
        runs = [(time_seat(seat, alone), time_vector(vector, batched)) for _ in range(REPEATS)]
        slow, fast = (median(column) for column in zip(*runs, strict=True))
        print(f"| `{teammates}` | {slow:,.0f} | {fast:,.0f} | {median(new / old for old, new in runs):.0f} |")


if __name__ == "__main__":
    main()
