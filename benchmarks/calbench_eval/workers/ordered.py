"""Runs jobs that wait on a network or a worker side by side, and gives all results in the jobs' own order."""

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

POLL_SECONDS = 0.2  # On Windows, an endless wait cannot be interrupted.

_PATIENCE_SECONDS = 2.0


class Stopped(BaseException):
    """A job gives up because the run is stopping. No policy's `except Exception` can swallow it."""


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
    """Jobs that `wait` run in threads, and the others here. An exception in one sets `stop` and comes through.

    `most_ahead` results can wait for an earlier job that is slow. Then no new one starts, which bounds the memory.
    The threads are our own since `ThreadPoolExecutor` joins its at exit, which a second interrupt could not cut short.
    """
    todo: SimpleQueue[tuple[int, _Job] | None] = SimpleQueue()
    finished: SimpleQueue[tuple[int, _Result] | BaseException] = SimpleQueue()
    workers: list[Thread] = []
    ahead: dict[int, _Result] = {}
    begun = given = 0

    def drain() -> None:
        try:
            while (taken := todo.get()) is not None and not stop.is_set():
                finished.put((taken[0], work(taken[1])))
        except Stopped:
            pass
        except BaseException as error:
            stop.set()
            finished.put(error)

    def gather(most_under_way: int) -> Generator[_Result, None, None]:
        nonlocal given
        while begun - given - len(ahead) > most_under_way or len(ahead) >= most_ahead or not finished.empty():
            with suppress(Empty):
                if isinstance(news := finished.get(timeout=POLL_SECONDS), BaseException):
                    raise news
                ahead[news[0]] = news[1]
                while given in ahead:
                    yield ahead.pop(given)
                    given += 1
                on_done()

    try:
        for job in jobs:
            if waits(job):
                todo.put((begun, job))
                if len(workers) < threads:
                    workers.append(Thread(target=copy_context().run, args=(drain,), daemon=True))
                    workers[-1].start()
            else:
                finished.put((begun, work(job)))
            begun += 1
            yield from gather(2 * threads)
        yield from gather(0)
    except BaseException:
        on_abort()
        raise
    finally:
        stop.set()
        for _ in workers:
            todo.put(None)
        _join(workers)


def _join(workers: list[Thread]) -> None:
    if not _ended(workers, _PATIENCE_SECONDS):
        warnings.warn("waiting to save the calls that are under way; interrupt to give them up", stacklevel=2)
        _ended(workers, inf)


def _ended(workers: list[Thread], seconds: float) -> bool:
    deadline = monotonic() + seconds
    for worker in workers:
        while worker.is_alive() and monotonic() < deadline:
            worker.join(POLL_SECONDS)
    return not any(worker.is_alive() for worker in workers)
