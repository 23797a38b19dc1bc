"""Runs jobs in threads and in order, and stops code that takes too long."""

import ctypes
import faulthandler
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic
from typing import Any, TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

POLL_SECONDS = 0.2  # On Windows, a wait without a timeout cannot be interrupted.


class Stopped(BaseException):
    """Raised in a job when the run is stopping. A policy's `except Exception` does not catch it."""


def in_order(
    jobs: Iterable[_Job],
    work: Callable[[_Job], _Result],
    *,
    waits: Callable[[_Job], bool],
    threads: int,
    stop: Event,
    on_done: Callable[[], object] = lambda: None,
    on_abort: Callable[[], object] = lambda: None,
    most_ahead: int = 4000,
) -> Generator[_Result, None, None]:
    """Yield `work(job)` for each job. A job runs in a thread if `waits(job)`, and otherwise in the caller's thread.

    An exception in a job sets `stop` and is raised here. To bound memory, no job starts while `most_ahead` results
    are queued behind a slow job. `ThreadPoolExecutor` would not let a second Ctrl-C skip joining its threads at exit.
    """
    todo: SimpleQueue[tuple[int, _Job] | None] = SimpleQueue()
    finished: SimpleQueue[tuple[int, _Result] | BaseException] = SimpleQueue()
    workers: list[Thread] = []
    buffered: dict[int, _Result] = {}
    started = yielded = 0

    def run_jobs() -> None:
        try:
            while (entry := todo.get()) is not None and not stop.is_set():
                finished.put((entry[0], work(entry[1])))
        except Stopped:
            pass
        except BaseException as error:
            stop.set()
            finished.put(error)

    def collect(max_running: int) -> Generator[_Result, None, None]:
        nonlocal yielded
        while started - yielded - len(buffered) > max_running or len(buffered) >= most_ahead or not finished.empty():
            with suppress(Empty):
                if isinstance(outcome := finished.get(timeout=POLL_SECONDS), BaseException):
                    raise outcome
                buffered[outcome[0]] = outcome[1]
                while yielded in buffered:
                    yield buffered.pop(yielded)
                    yielded += 1
                on_done()

    try:
        for job in jobs:
            if waits(job):
                todo.put((started, job))
                if len(workers) < threads:
                    workers.append(Thread(target=copy_context().run, args=(run_jobs,), daemon=True))
                    workers[-1].start()
            else:
                finished.put((started, work(job)))
            started += 1
            yield from collect(2 * threads)
        yield from collect(0)
    except BaseException:
        on_abort()
        raise
    finally:
        stop.set()
        for _ in workers:
            todo.put(None)
        warn_at = monotonic() + 2
        for worker in workers:
            while worker.is_alive():
                worker.join(POLL_SECONDS)
                if monotonic() > warn_at:
                    warnings.warn("waiting to save the calls in progress; interrupt to abandon them", stacklevel=2)
                    warn_at = inf


TIME_IS_UP = 1
"""The exit status of a process that a `process_limit` ended."""


class TimeLimitError(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"took longer than the limit of {seconds:g} seconds")


@contextmanager
def process_limit(seconds: float | None) -> Iterator[Callable[[], None]]:
    """End this process when the time is up. Yields a function that starts the time again. None sets no limit."""
    if seconds is None:
        yield lambda: None
        return
    with open(os.devnull, "wb") as unwanted_dump:
        # faulthandler's timer needs no GIL, so it stops C code too.
        restart = partial(faulthandler.dump_traceback_later, seconds, exit=True, file=unwanted_dump)
        restart()
        try:
            yield restart
        finally:
            faulthandler.cancel_dump_traceback_later()


class ThreadLimit:
    """Time that several calls share, for code that cannot leave this process. It cannot stop C that holds the GIL."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._left = seconds

    def call(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """Return `work(*args)` from a thread of its own, or raise `TimeLimitError`."""
        outcome: Future[_Result] = Future()

        def run() -> None:
            try:
                outcome.set_result(work(*args))
            except BaseException as error:
                outcome.set_exception(error)

        thread, deadline = Thread(target=copy_context().run, args=(run,), daemon=True), monotonic() + self._left
        thread.start()
        while monotonic() < deadline:
            if wait([outcome], POLL_SECONDS).done:
                self._left = deadline - monotonic()
                return outcome.result()
        # An abandoned loop would slow the other games, so it is interrupted if it can be.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(GeneratorExit))
        raise TimeLimitError(self._seconds)
