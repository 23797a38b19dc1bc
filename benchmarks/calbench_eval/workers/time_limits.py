"""Two ways to stop code that takes too long: ending its worker process, or abandoning its thread."""

import ctypes
import faulthandler
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from threading import Thread
from time import monotonic
from typing import Any, TypeVar

from calbench_eval.workers.ordered import POLL_SECONDS

TIME_IS_UP = 1
"""The exit status of a process that a `process_limit` ended."""

_Result = TypeVar("_Result")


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
        self._seconds = seconds
        self._used, self._since = 0.0, monotonic()

    def call(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """Return `work(*args)` from a thread of its own, or raise `TimeLimitError`."""
        outcome: Future[_Result] = Future()

        def run() -> None:
            try:
                outcome.set_result(work(*args))
            except BaseException as error:
                outcome.set_exception(error)

        thread, self._since = Thread(target=copy_context().run, args=(run,), daemon=True), monotonic()
        thread.start()
        while (left := self._seconds - self._used - (monotonic() - self._since)) > 0:
            if wait([outcome], min(left, POLL_SECONDS)).done:
                self._used += monotonic() - self._since
                return outcome.result()
        # An abandoned loop would slow the other games, so it is interrupted if it can be.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(GeneratorExit))
        raise TimeLimitError(self._seconds)
