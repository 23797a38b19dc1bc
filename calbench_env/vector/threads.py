"""Threads that share out the games. Numba's own would end the process after a fork, and compete with PyTorch's."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

from calbench_env.io.cores import usable_cores

# Waking a thread takes about as long as stepping this many games.
_HEAD_START = 192
_GAMES_PER_THREAD = 384


def default_threads(games: int) -> int:
    return max(1, min(usable_cores(), games // _GAMES_PER_THREAD))


def split(games: int, threads: int) -> list[tuple[int, int]]:
    """A range of games for each thread. The caller's own is the longest, so that it need not sleep and be woken."""
    lead = min(_HEAD_START, (games - threads) // 2)
    ends = [lead + (games - lead) * (part + 1) // threads for part in range(threads)]
    return list(pairwise([0, *ends]))


def share_out(job: Callable[[int], int], threads: int) -> list[int]:
    """The results of `job(0)`, `job(1)` and so on, each on a thread of its own. None outlasts the call."""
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
    """One for each process, since a forked one has none of its parent's threads."""
    return ThreadPoolExecutor(workers, "calbench")
