"""Runs jobs that wait on a network side by side, and gives all results in the jobs' own order."""

import warnings
from collections.abc import Callable, Generator, Sequence
from contextvars import copy_context
from math import inf
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_PATIENCE_SECONDS = 2.0
_POLL_SECONDS = 0.2  # On Windows, an endless wait cannot be interrupted.


class Stopped(BaseException):
    """A job gives up because the run is stopping. No policy's `except Exception` can swallow it."""


def in_order(
    jobs: Sequence[_Job],
    work: Callable[[_Job], _Result],
    *,
    waits: Callable[[_Job], bool],
    threads: int,
    stop: Event,
    on_done: Callable[[], object],
) -> Generator[_Result, None, None]:
    """Jobs that `wait` run in threads, and the others here. An exception in one sets `stop` and comes through.

    The threads are our own since `ThreadPoolExecutor` joins its at exit, which a second interrupt could not cut short.
    """
    todo: SimpleQueue[int] = SimpleQueue()
    finished: SimpleQueue[tuple[int, _Result] | BaseException] = SimpleQueue()
    for index, job in enumerate(jobs):
        if waits(job):
            todo.put(index)

    def drain() -> None:
        try:
            while not stop.is_set() and (index := _take(todo, 0)) is not None:
                finished.put((index, work(jobs[index])))
        except Stopped:
            pass
        except BaseException as error:
            stop.set()
            finished.put(error)

    workers = [Thread(target=copy_context().run, args=(drain,), daemon=True) for _ in range(min(threads, todo.qsize()))]
    ahead: dict[int, _Result] = {}
    try:
        for worker in workers:
            worker.start()
        for index, job in enumerate(jobs):
            while (waits(job) and index not in ahead) or not finished.empty():
                if isinstance(news := _take(finished, _POLL_SECONDS), BaseException):
                    raise news
                if news is not None:
                    ahead[news[0]] = news[1]
                    on_done()
            if waits(job):
                yield ahead.pop(index)
            else:
                yield work(job)
                on_done()
    finally:
        stop.set()
        _join(workers)


def _take(queue: "SimpleQueue[_Result]", seconds: float) -> _Result | None:
    try:
        return queue.get(timeout=seconds)
    except Empty:
        return None


def _join(workers: list[Thread]) -> None:
    if not _ended(workers, _PATIENCE_SECONDS):
        warnings.warn("waiting to save the calls that are under way; interrupt to give them up", stacklevel=2)
        _ended(workers, inf)


def _ended(workers: list[Thread], seconds: float) -> bool:
    deadline = monotonic() + seconds
    for worker in workers:
        while worker.is_alive() and monotonic() < deadline:
            worker.join(_POLL_SECONDS)
    return not any(worker.is_alive() for worker in workers)
