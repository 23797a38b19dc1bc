"""The AEC environment and `calbench eval`, each timed against PettingZoo's tic-tac-toe in the same run.

The measurements are interleaved and their median ratio is reported, so that machine noise affects all of them equally.
"""

import contextlib
import io
import random
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import pettingzoo
from aec_timing import masked_random, steps_per_second

import calbench_env
from calbench_env.encoding import GlobalAction
from calbench_eval.cli import calbench

REPEATS = 7
GAMES = 600


def brief_random(mask: Any) -> int:
    """End the turn half the time. Games are then much shorter, so per-turn and reset overheads weigh more."""
    return GlobalAction.END if mask[GlobalAction.END] and random.random() < 0.5 else masked_random(mask)


def seconds_per_imap_game(tasks: Path) -> float:
    """Time the command without Python's start-up: loading, the oracle, play, traces, CSV files and the table."""
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        start = perf_counter()
        calbench.main(
            ["eval", "--team=imap", "--no-exposure", f"--tasks={tasks}", f"--out={out}"], standalone_mode=False
        )
        return (perf_counter() - start) / GAMES


def report(name: str, rates: list[float], unit: str, ratios: list[float], meaning: str) -> None:
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{name:<28}{median(rates):>10,.2f} {unit:<8}{median(ratios):>7.2f} {meaning} ({spread})")


def main() -> None:
    random.seed(0)
    tic_tac_toe, env = pettingzoo.make("aec", "classic/tictactoe-v3"), calbench_env.env()
    env.reset(seed=0)
    with tempfile.TemporaryDirectory() as folder:
        tasks = Path(folder) / "tasks.jsonl"
        calbench_env.save_scenarios(tasks, calbench_env.generate_scenarios(GAMES, like="standard"))
        seconds_per_imap_game(tasks)  # Warm up the lazy imports.
        rounds = [
            (
                steps_per_second(env, masked_random),
                steps_per_second(env, brief_random),
                steps_per_second(tic_tac_toe, masked_random),
                seconds_per_imap_game(tasks),
            )
            for _ in range(REPEATS)
        ]
    masked, brief, turns, games = map(list, zip(*rounds, strict=True))
    print(f"{'tic-tac-toe, masked random':<28}{median(turns):>10,.2f} turns/s")
    for name, rates in (("CalBench, masked random", masked), ("CalBench, brief turns", brief)):
        report(name, rates, "steps/s", [a / b for a, b in zip(rates, turns, strict=True)], "times tic-tac-toe")
    costs = [a * b for a, b in zip(games, turns, strict=True)]
    report("IMAP game in calbench eval", [1000 * game for game in games], "ms", costs, "tic-tac-toe turns")


if __name__ == "__main__":
    main()
