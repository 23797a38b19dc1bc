"""Has a worker do a piece of work, and another if that one dies."""

import os
import pickle
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from threading import Event
from typing import Any, TypeVar

from calbench_env import InputError
from calbench_eval.results.code_digests import package_digest
from calbench_eval.workers.ordered import Stopped

ATTEMPTS = 3

_Result = TypeVar("_Result")


class WorkerDiedError(OSError):
    """Its text says how."""


class WorkerPool(ABC):
    """Any thread may use it."""

    threads: int
    """How many it takes to keep every worker busy."""

    def __init__(self) -> None:
        self.closed = Event()
        self._origin = pickle.dumps((package_digest(), os.getcwd(), sys.path))

    def call(self, what: str, work: Callable[..., _Result], *args: Any) -> _Result:
        """`work(*args)` in a worker. Raises `WorkerDiedError` if it kills each one that tries it."""
        request = pickle.dumps((self._origin, pickle.dumps((work, args))))
        for _ in range(ATTEMPTS):
            try:
                answer: _Result | BaseException = pickle.loads(self.send(request))
            except WorkerDiedError as death:
                if self.closed.is_set():
                    raise Stopped from None
                warnings.warn(f"a worker died ({death}) with {what}", stacklevel=1)
                continue
            if isinstance(answer, BaseException):
                raise answer
            return answer
        raise WorkerDiedError(f"{ATTEMPTS} workers in a row died with {what}")

    @abstractmethod
    def send(self, request: bytes) -> bytes:
        """Wait for a worker's `answer`, or raise `WorkerDiedError`."""

    def close(self) -> None:
        """Give up the work that is under way."""
        self.closed.set()


def answer(request: bytes) -> bytes:
    """In a worker. An exception goes back in place of the result."""
    try:
        origin, call = pickle.loads(request)
        _settle_in(origin)
        work, args = pickle.loads(call)
        return pickle.dumps(work(*args))
    except (InputError, OSError, KeyboardInterrupt, MemoryError) as error:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(RuntimeError(f"in a worker:\n{traceback.format_exc()}"))


@lru_cache(maxsize=1)
def _settle_in(origin: bytes) -> None:
    """So that a SPEC means here what it means there."""
    package_code, folder, import_path = pickle.loads(origin)
    if package_code != package_digest():
        raise InputError("a worker has other CalBench code than this process; install the same on every machine")
    with suppress(OSError):  # Another machine need not have it.
        os.chdir(folder)
    sys.path += [entry for entry in import_path if entry not in sys.path]
