"""Workers on this machine. Each reads requests from its standard input and replies on its standard output.

A worker's death must cost only its own job, and workers must exit when the run is killed, even in C code. The pools of
the standard library, loky and Pebble do neither.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from queue import LifoQueue, SimpleQueue
from threading import Lock, Thread
from time import monotonic
from typing import IO, Any

from calbench_env.io.cores import usable_cores
from calbench_eval.workers.ordered import Stopped
from calbench_eval.workers.pool import WorkerDiedError, WorkerPool, handle_request, pickled_outcome
from calbench_eval.workers.time_limits import TIME_IS_UP

# Before any import, the worker reserves standard output for replies, and redirects printing to standard error.
_BOOTSTRAP = f"""import os, sys
replies = os.dup(1); os.dup2(2, 1); sys.stdout = sys.stderr
_, lifeline, *sys.path[:] = sys.argv; del sys.argv[1:]
from {__name__} import serve; serve(replies, int(lifeline))"""


class ProcessPool(WorkerPool):
    """A pool of up to `count` subprocesses, each started when it is first needed."""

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
            worker = worker or self._start()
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

    def _start(self) -> "_Worker":
        with self._lock:
            if self.closed.is_set():
                raise Stopped
            self._started.add(worker := _Worker(self._environment))
        worker.await_start()
        return worker


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        lifeline, write_end = os.pipe()  # Never written to. It closes when this process dies, which signals the worker.
        self._lifeline = open(write_end, "wb")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(lifeline), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                pass_fds=[lifeline] if sys.platform == "linux" else [],
                start_new_session=True,  # Ctrl-C in the terminal then reaches only the parent.
            )
        finally:
            os.close(lifeline)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def await_start(self) -> None:
        try:
            self.exchange(b"")
        except WorkerDiedError as death:
            if self._process.returncode > 0:  # It failed and was not killed, so a retry would fail too.
                raise OSError(f"a worker could not start ({death})") from None
            raise

    def exchange(self, request: bytes) -> bytes:
        began = monotonic()
        try:
            _write_message(self._requests, request)
            return bytes(pickle.load(self._replies))
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # Let it exit by itself, to get its real exit status.
            status = self.kill()
            death = WorkerDiedError.of(status)
            death.seconds = monotonic() - began if status == TIME_IS_UP else 0
            raise death from None

    def kill(self) -> int:
        self._process.kill()
        status = self._process.wait()
        for pipe in (self._requests, self._replies, self._lifeline):
            with suppress(OSError):
                pipe.close()
        return status


def serve(descriptor: int, lifeline: int) -> None:
    """The worker's main loop. The process exits as soon as its parent does, even in the middle of a game."""
    replies, requests = open(descriptor, "wb"), open(os.dup(0), "rb")  # noqa: SIM115
    devnull = os.open(os.devnull, os.O_RDWR)
    os.dup2(devnull, 0)
    if hasattr(os, "register_at_fork"):  # A forked child that kept the pipe open would hide this worker's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(devnull, descriptor))
    if sys.platform == "linux":  # A policy that is stuck in C code would keep the thread below from running.
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # When the pipe closes, SIGIO ends this process and its forks.
    inbox: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(1)

    Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError):
        _write_message(replies, inbox.get())
        while True:
            _write_message(replies, handle_request(inbox.get()))
    os._exit(1)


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


def _write_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
