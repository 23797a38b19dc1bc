"""Calls functions in worker processes, on this machine or on Ray, and tries again if a worker dies."""

import os
import pickle
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from queue import LifoQueue
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Event, Lock, Semaphore
from time import monotonic
from typing import Any, TypeVar

from calbench_env import InputError
from calbench_env.io.cores import usable_cores
from calbench_env.io.files import digest
from calbench_env.version import PACKAGES
from calbench_eval.workers.threads import POLL_SECONDS, TIME_IS_UP, Stopped, TimeLimitError, in_order
from calbench_training.ray_instance import connected_ray

ATTEMPTS = 3

_Result = TypeVar("_Result")


@cache
def package_digest() -> str:
    """The digest of CalBench's own code, prompts and labels."""
    files = (path for package in PACKAGES for path in sorted(Path(*import_module(package).__path__).rglob("*")))
    return digest(path.read_bytes() for path in files if path.suffix in (".py", ".jinja", ".toml"))


class WorkerDiedError(OSError):
    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status
        """The exit status, or minus the number of the signal. Ray gives neither."""


def _death(status: int) -> WorkerDiedError:
    return WorkerDiedError(f"signal {-status}" if status < 0 else f"exit status {status}", status)


class WorkerPool(ABC):
    """Base class of the local pool and the Ray pool. It is thread-safe."""

    threads: int
    """The number of calling threads needed to keep every worker busy."""

    def __init__(self) -> None:
        self.closed = Event()
        self._parent_state = package_digest(), os.getcwd(), sys.path.copy()  # So that a SPEC finds the same policy.

    def call(self, what: str, work: Callable[..., _Result], *args: Any, seconds: float | None = None) -> _Result:
        """Return `work(*args)` from a worker, or raise `WorkerDiedError` after `ATTEMPTS` deaths that name `what`.

        If `work` sets a `process_limit` of so many `seconds`, and that ends the worker, this raises `TimeLimitError`.
        """
        for _ in range(ATTEMPTS):
            began = monotonic()
            try:
                return self.call_once(work, *args)
            except WorkerDiedError as death:
                if self.closed.is_set():
                    raise Stopped from None
                if seconds is not None and death.status in (TIME_IS_UP, None) and monotonic() - began >= seconds:
                    raise TimeLimitError(seconds) from None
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
        batches = (map(work, listed[start : start + size]) for start in range(0, len(listed), size))
        call = partial(self.call, "the tasks", list)  # A `map` is lazy, so its work is done in the worker.
        done = in_order(batches, call, waits=lambda _: True, threads=self.threads, stop=Event(), on_abort=self.close)
        return [result for batch in done for result in batch]

    @abstractmethod
    def send(self, request: bytes) -> bytes:
        """Return `_pickled_outcome(_run, request)` from a worker. Raises `WorkerDiedError` if the worker dies."""

    def close(self) -> None:
        """Abandon the calls in progress."""
        self.closed.set()


def _run(request: bytes) -> object:
    (package_code, folder, import_path), call = pickle.loads(request)
    if package_code != package_digest():
        raise InputError("a worker has other CalBench code than this process; install the same on every machine")
    with suppress(OSError):  # The folder may not exist on another machine.
        os.chdir(folder)
    sys.path += [entry for entry in import_path if entry not in sys.path]
    work, args = pickle.loads(call)
    return work(*args)


def _pickled_outcome(work: Callable[..., object], *args: object) -> bytes:
    try:
        return pickle.dumps(work(*args))
    except (InputError, OSError, KeyboardInterrupt, MemoryError) as error:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(RuntimeError(f"in a worker:\n{traceback.format_exc()}"))


# Before any import, the worker reserves standard output for replies, and redirects printing to standard error.
_BOOTSTRAP = f"""import os, sys
replies = os.dup(1); os.dup2(2, 1); sys.stdout = sys.stderr
_, lifeline, *sys.path[:] = sys.argv; del sys.argv[1:]
from {__name__} import serve; serve(replies, int(lifeline))"""


class ProcessPool(WorkerPool):
    """Up to `count` subprocesses, each started when it is first needed.

    A worker's death must cost only its own job, and workers must exit when the run is killed, even in C code. The pools
    of the standard library, loky and Pebble do not do both.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.threads = 2 * count  # Two per worker, so that a worker is not idle while its last game is saved.
        self._environment = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count)), **os.environ}
        self._idle: LifoQueue[_Worker | None] = LifoQueue()
        for _ in range(count):
            self._idle.put(None)
        self._started: set[_Worker] = set()
        self._lock = Lock()

    def send(self, request: bytes) -> bytes:
        worker = self._idle.get()
        try:
            with self._lock:
                if self.closed.is_set():
                    raise Stopped
                self._started.add(worker := worker or _Worker(self._environment))
            return worker.exchange(request)
        except WorkerDiedError:
            worker = None
            raise
        finally:
            self._idle.put(worker)

    def call_afresh(self, work: Callable[..., Any], *args: Any) -> Any:
        """As `call_once`, in a process that has run nothing before. A fork of an idle worker saves the imports."""
        if sys.platform == "linux":
            return self.call_once(_in_a_fork, work, *args)
        with closing(ProcessPool(1)) as pool:
            return pool.call_once(work, *args)

    def close(self) -> None:
        with self._lock:
            super().close()
        while self._started:
            self._started.pop().kill()


class _Worker:
    def __init__(self, env: dict[str, str]) -> None:
        lifeline, write_end = os.pipe()  # Never written to. It closes when this process dies, which signals the worker.
        self._lifeline = open(write_end, "wb")  # noqa: SIM115
        command = [sys.executable, "-c", _BOOTSTRAP, str(lifeline), *map(str, sys.path)]
        inherited = [lifeline] if sys.platform == "linux" else []
        with open(lifeline, "rb"):  # Closes this process's copy of the worker's end.
            # In a session of its own, the worker does not get the terminal's Ctrl-C.
            process = Popen(command, stdin=PIPE, stdout=PIPE, env=env, pass_fds=inherited, start_new_session=True)
        self._process: Any = process

    def exchange(self, request: bytes) -> bytes:
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return bytes(pickle.load(self._process.stdout))
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with suppress(TimeoutExpired):
                self._process.wait(1)  # Let it exit by itself, to get its real exit status.
            raise _death(self.kill()) from None

    def kill(self) -> int:
        self._process.kill()
        status: int = self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout, self._lifeline):
            with suppress(OSError):
                pipe.close()
        return status


def serve(descriptor: int, lifeline: int) -> None:
    """The worker's main loop. The process exits with its parent: on Linux at once, and elsewhere after its call."""
    replies, requests = open(descriptor, "wb"), open(os.dup(0), "rb")  # noqa: SIM115
    devnull = os.open(os.devnull, os.O_RDWR)
    os.dup2(devnull, 0)
    if hasattr(os, "register_at_fork"):  # A forked child that kept the pipe open would hide this worker's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(devnull, descriptor))
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # When the pipe closes, SIGIO ends this process and its forks.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(_pickled_outcome(_run, pickle.load(requests)), replies)
            replies.flush()
    os._exit(1)


def _in_a_fork(work: Callable[..., Any], *args: Any) -> Any:
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.register_at_fork(after_in_child=lambda: os.dup2(0, write_end))  # Or a child would keep the pipe open.
            with open(write_end, "wb") as pipe:
                pipe.write(_pickled_outcome(work, *args))
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        reply = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return pickle.loads(reply) if reply and status == 0 else _death(status)


class RayPool(WorkerPool):
    """Each call is a Ray task. `limit` caps the concurrent tasks; the default is one running and one queued per CPU."""

    def __init__(self, limit: int | None) -> None:
        import ray

        super().__init__()
        self.threads = limit or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._task = ray.remote(num_cpus=1, max_retries=0, enable_task_events=False)(_pickled_outcome)
        self._capacity = Semaphore(self.threads)  # A run's threads for model calls may also submit tasks.

    def send(self, request: bytes) -> bytes:
        import ray

        pending = None
        with self._capacity:
            while not self.closed.is_set():
                pending = pending or self._task.remote(_run, request)
                try:
                    return bytes(ray.get(pending, timeout=POLL_SECONDS))
                except TimeoutError:
                    continue
                except ray.exceptions.RayTaskError as error:
                    cause = str(error.cause).strip().rpartition("\n")[2]
                    raise OSError(f"a worker could not start ({cause}); every machine needs CalBench") from None
                except ray.exceptions.RayError as error:
                    raise WorkerDiedError(type(error).__name__) from None
        if pending and ray.is_initialized():  # Without a connection, `cancel` would start a new instance.
            ray.cancel(pending, force=True)
        raise Stopped


@contextmanager
def start_workers(workers: int | None, ray_address: str | None) -> Iterator[WorkerPool | None]:
    """Yield the pool and close it on exit. Yields None if the games should run in this process."""
    if ray_address is not None:
        with connected_ray(ray_address, cpus=workers) as own, closing(RayPool(None if own else workers)) as pool:
            yield pool
    else:
        with closing(ProcessPool(workers)) if workers and workers > 1 else nullcontext() as local:
            yield local
