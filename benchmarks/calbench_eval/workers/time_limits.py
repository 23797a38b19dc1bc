"""Two ways to stop code that takes too long: ending its worker process, or abandoning its thread."""

import ctypes
import faulthandler
import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from threading import Thread
from time import monotonic
from typing import Any, TypeVar

from calbench_eval.workers.ordered import POLL_SECONDS

TIME_IS_UP = 1
"""The exit status of a process that a `ProcessLimit` ended."""

_Result = TypeVar("_Result")


class TimeLimitError(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"took longer than the limit of {seconds:g} seconds")


class ProcessLimit:
    """Ends this process when the time is up. faulthandler's timer needs no GIL, so it stops C code too."""

    def __init__(self, seconds: float | None) -> None:
        """With None, there is no limit."""
        self._seconds = seconds
        self._unwanted_dump = None if seconds is None else os.open(os.devnull, os.O_WRONLY)
        self.restart()

    def restart(self) -> None:
        if self._seconds is not None and self._unwanted_dump is not None:
            faulthandler.dump_traceback_later(self._seconds, exit=True, file=self._unwanted_dump)

    def close(self) -> None:
        if self._unwanted_dump is not None:
            faulthandler.cancel_dump_traceback_later()
            os.close(self._unwanted_dump)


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
