"""Games a second in the vector environment: the same games, played as whole turns and as integer actions.

The games are recorded first, and then replayed from the same seeds. Both replays send the same messages and submit
the same batches, and the run stops if their scores differ. Figures include resets, rewards and the oracle. The players
are IMAP, and uniformly random whole turns with one sweep, since integer actions cannot repeat a statement.
Everything runs on one thread, and times are its CPU time.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import median
from time import thread_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import calbench_env
from calbench_agents import make_policy
from calbench_env.encoding import spell
from calbench_env.turns import TurnEncoder, TurnLayout
from calbench_env.vector.env import CalBenchVectorEnv

SHAPES = (256, 1024)
SWEEPS = {"imap": 15, "random": 1}
STREAMS, RECORDED_GAMES, REPEATS = 16, 6, 5
KINDS = ("integers", "turns")


def record(player: str, seed: int) -> dict[str, list[Any]]:
    """Return each kind of action for the successive games that one environment generates from `seed`."""
    generator, encoder = calbench_env.vector_env(1, seed=seed), TurnEncoder()
    rng, nvec = np.random.default_rng(seed), TurnLayout(5, 16).nvec
    actions: dict[str, list[Any]] = {kind: [] for kind in KINDS}
    for _ in range(RECORDED_GAMES):
        generator.reset()
        env = calbench_env.env(scenarios=[generator.scenario(0)], reward_timing="final", max_sweeps=SWEEPS[player])
        env.reset()
        team = [make_policy("imap") for _ in env.agents]
        while not env.game.over:
            view = env.view()
            turn = team[view.agent].act(view) if player == "imap" else encoder.turn(view, rng.integers(nvec))
            actions["turns"].append(encoder.to_action(view, turn))
            actions["integers"] += spell(view, turn)  # It may address several peers at once, which saves steps.
            env.step(turn)
    return actions


def replay(env: CalBenchVectorEnv, actions: NDArray[np.int64]) -> tuple[float, float, list[float]]:
    """Return games a second, steps a second, and the score of each environment's first game."""
    start, endings = thread_time(), []
    env.reset(seed=[game % STREAMS for game in range(env.num_envs)])
    for row in actions:
        endings.append(env.step(row)[-1].get("final_info"))
    seconds, games, scores = thread_time() - start, 0, np.zeros(env.num_envs)
    for final in filter(None, reversed(endings)):
        games, scores = games + final["_score"].sum(), np.where(final["_score"], final["score"], scores)
    return games / seconds, len(actions) * env.num_envs / seconds, scores.tolist()


def microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(200):
        start = thread_time()
        call()
        times.append(thread_time() - start)
    return 1e6 * median(times)


def main() -> None:
    recorded = {player: [record(player, seed) for seed in range(STREAMS)] for player in SWEEPS}
    print("| player | games | integers | whole turns | ratio |\n" + "|---" * 5 + "|")
    for (player, recordings), games in product(recorded.items(), SHAPES):
        plays = []
        for kind in KINDS:
            steps = min(len(recording[kind]) for recording in recordings)
            actions = np.stack([np.array(one[kind][:steps]) for one in recordings] * (games // STREAMS), axis=1)
            env = calbench_env.vector_env(games, num_threads=1, actions=kind, max_sweeps=SWEEPS[player])
            plays.append(partial(replay, env, actions))
        if plays[0]()[2] != plays[1]()[2]:  # This also triggers Numba's compilation.
            raise SystemExit("the two kinds of action did not play the same games")
        runs = np.array([[play()[:2] for play in plays] for _ in range(REPEATS)])
        cells = [f"{rate:,.0f} ({steps / 1e6:.2f}M steps)" for rate, steps in np.median(runs, axis=0)]
        ratios = runs[:, 1, 0] / runs[:, 0, 0]
        ratio = f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})"
        print(f"| {player} | {games:,} | {' | '.join(cells)} | {ratio} |", flush=True)

    env = calbench_env.vector_env(SHAPES[0], seed=0, actions="turns")
    env.reset()
    for call in (env.participant_observations, env.choices, env.seat_observations, env.state):
        print(f"{call.__name__}() for {env.num_envs} games: {microseconds(call):,.0f} microseconds")


if __name__ == "__main__":
    main()
