"""The interface of a worker pool: call a function in a worker, and retry in another if that worker dies."""

import os
import pickle
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from calbench_env import InputError
from calbench_env.io.hashing import digest
from calbench_env.version import PACKAGES
from calbench_eval.workers.ordered import Stopped, in_order
from calbench_eval.workers.time_limits import TimeLimitError

ATTEMPTS = 3

_Result = TypeVar("_Result")


@cache
def package_digest() -> str:
    """The digest of CalBench's own code, prompts and labels."""
    files = (path for package in PACKAGES for path in sorted(Path(*import_module(package).__path__).rglob("*")))
    return digest(path.read_bytes() for path in files if path.suffix in (".py", ".jinja", ".toml"))


class WorkerDiedError(OSError):
    """A worker process died. The message gives the signal, the exit status or Ray's error."""

    seconds = 0.0
    """How long the worker had had the call, at most. 0 if a time limit cannot have ended it."""
    status: int | None = None
    """Its exit status, or minus the number of the signal that ended it."""

    @classmethod
    def of(cls, status: int) -> "WorkerDiedError":
        death = cls(f"signal {-status}" if status < 0 else f"exit status {status}")
        death.status = status
        return death


class WorkerPool(ABC):
    """Base class of the local pool and the Ray pool. It is thread-safe."""

    threads: int
    """The number of calling threads needed to keep every worker busy."""
    late_deaths = 1
    """How many workers must die after a call's time limit to show that the limit ended them."""

    def __init__(self) -> None:
        self.closed = Event()
        self._parent_state = pickle.dumps((package_digest(), os.getcwd(), sys.path))

    def call(self, what: str, work: Callable[..., _Result], *args: Any, seconds: float | None = None) -> _Result:
        """Return `work(*args)` from a worker, or raise `WorkerDiedError` after `ATTEMPTS` deaths that name `what`.

        If `work` sets a `process_limit` of so many `seconds`, and that ends the worker, this raises `TimeLimitError`.
        """
        late = 0
        for _ in range(ATTEMPTS):
            try:
                return self.call_once(work, *args)
            except WorkerDiedError as death:
                if self.closed.is_set():
                    raise Stopped from None
                if seconds is not None and death.seconds >= seconds:
                    if (late := late + 1) == self.late_deaths:
                        raise TimeLimitError(seconds) from None
                    continue
                warnings.warn(f"a worker died ({death}) with {what}", stacklevel=1)
        raise WorkerDiedError(f"{ATTEMPTS} workers in a row died with {what}")

    def call_once(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """Return `work(*args)` from a worker, or raise `WorkerDiedError` if that worker dies."""
        request = pickle.dumps((self._parent_state, pickle.dumps((work, args))))
        result: _Result | BaseException = pickle.loads(self.send(request))
        if isinstance(result, BaseException):
            raise result
        return result

    def map(self, work: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        """Return `work(item)` for each item. Items are sent in batches, since one may take less time than a call."""
        listed = list(items)
        size = min(20, 1 + len(listed) // (4 * self.threads))
        batches = (listed[start : start + size] for start in range(0, len(listed), size))
        call = partial(self.call, "the tasks", _map, work)
        done = in_order(batches, call, waits=lambda _: True, threads=self.threads, stop=Event(), on_abort=self.close)
        return [result for batch in done for result in batch]

    @abstractmethod
    def send(self, request: bytes) -> bytes:
        """Have a worker run `handle_request`, and return its reply. Raises `WorkerDiedError` if the worker dies."""

    def close(self) -> None:
        """Abandon the calls in progress."""
        self.closed.set()


def _map(work: Callable[[Any], _Result], items: list[Any]) -> list[_Result]:
    return list(map(work, items))


def handle_request(request: bytes) -> bytes:
    """Run one call inside a worker, and return the pickled result or the pickled exception."""

    def run() -> object:
        parent_state, call = pickle.loads(request)
        _adopt_parent_state(parent_state)
        work, args = pickle.loads(call)
        return work(*args)

    return pickled_outcome(run)


def pickled_outcome(work: Callable[[], object]) -> bytes:
    try:
        return pickle.dumps(work())
    except (InputError, OSError, KeyboardInterrupt, MemoryError) as error:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(RuntimeError(f"in a worker:\n{traceback.format_exc()}"))


@lru_cache(maxsize=1)
def _adopt_parent_state(parent_state: bytes) -> None:
    """Take the parent's working directory and import path, so that a SPEC resolves to the same policy."""
    package_code, folder, import_path = pickle.loads(parent_state)
    if package_code != package_digest():
        raise InputError("a worker has other CalBench code than this process; install the same on every machine")
    with suppress(OSError):  # The directory may not exist on another machine.
        os.chdir(folder)
    sys.path += [entry for entry in import_path if entry not in sys.path]
