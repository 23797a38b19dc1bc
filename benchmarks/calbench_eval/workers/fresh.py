"""Calls functions in processes that have run nothing before."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from calbench_eval.workers.pool import WorkerDiedError, pickled_outcome
from calbench_eval.workers.process_pool import ProcessPool


class FreshProcesses:
    """On Linux each process is a fork of one idle worker, which saves importing CalBench each time."""

    def __init__(self) -> None:
        self._pool = ProcessPool(1)

    def call(self, work: Callable[..., Any], *args: Any) -> Any:
        """Return `work(*args)`, or raise `WorkerDiedError` if its process ends first."""
        if sys.platform == "linux":
            return self._pool.call_once(_in_a_fork, work, *args)
        with closing(ProcessPool(1)) as pool:
            return pool.call_once(work, *args)

    def close(self) -> None:
        self._pool.close()


def _in_a_fork(work: Callable[..., Any], *args: Any) -> Any:
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.register_at_fork(after_in_child=lambda: os.dup2(0, write_end))  # Or a child would keep the pipe open.
            with open(write_end, "wb") as pipe:
                pipe.write(pickled_outcome(lambda: work(*args)))
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        reply = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return pickle.loads(reply) if reply and status == 0 else WorkerDiedError.of(status)
