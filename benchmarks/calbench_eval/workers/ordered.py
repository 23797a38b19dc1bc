"""Runs jobs concurrently in threads, and yields their results in the order of the jobs."""

import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from contextvars import copy_context
from math import inf
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

POLL_SECONDS = 0.2  # On Windows, a wait without a timeout cannot be interrupted.

_SECONDS_BEFORE_WARNING = 2.0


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
            elif started == yielded:  # No earlier result is awaited, so this one need not be queued.
                started = yielded = started + 1
                yield work(job)
                on_done()
                continue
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
        _join(workers)


def _join(workers: list[Thread]) -> None:
    if not _all_ended(workers, _SECONDS_BEFORE_WARNING):
        warnings.warn("waiting to save the calls that are in progress; interrupt to abandon them", stacklevel=2)
        _all_ended(workers, inf)


def _all_ended(workers: list[Thread], seconds: float) -> bool:
    deadline = monotonic() + seconds
    for worker in workers:
        while worker.is_alive() and monotonic() < deadline:
            worker.join(POLL_SECONDS)
    return not any(worker.is_alive() for worker in workers)
