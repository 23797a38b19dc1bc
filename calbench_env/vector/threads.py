"""Steps games on Python threads. Numba's own threads would end the process after a fork, and compete with PyTorch's."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

from calbench_env.io.cores import usable_cores

# Waking a thread takes about as long as stepping this many games.
_WAKE_UP_GAMES = 192
_GAMES_PER_THREAD = 384


def default_threads(games: int) -> int:
    return max(1, min(usable_cores(), games // _GAMES_PER_THREAD))


def split(games: int, threads: int) -> list[tuple[int, int]]:
    """Return a range of games for each thread. The calling thread gets the longest, so that it need not wait."""
    lead = min(_WAKE_UP_GAMES, (games - threads) // 2)
    ends = [lead + (games - lead) * (part + 1) // threads for part in range(threads)]
    return list(pairwise([0, *ends]))


def run_in_threads(job: Callable[[int], int], threads: int) -> list[int]:
    """Run `job(0)`, `job(1)` and so on, each on its own thread. Every job has ended when this returns or raises."""
    if threads == 1:
        return [job(0)]
    futures = [_pool(os.getpid(), threads - 1).submit(job, part) for part in range(1, threads)]
    try:
        return [job(0), *[future.result() for future in futures]]
    except BaseException:
        wait(futures)
        raise


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Return a pool cached by process id, since a forked process has none of its parent's threads."""
    return ThreadPoolExecutor(workers, "calbench")
