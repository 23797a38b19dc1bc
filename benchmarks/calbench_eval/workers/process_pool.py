"""Workers on this machine. Each takes requests on its standard input and answers on its standard output.

The standard pools would not do. One worker's death breaks the whole pool, with no word of which job it had; the workers
outlive a run that is killed; and they run the user's script again as they start.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from queue import LifoQueue, SimpleQueue
from threading import Lock, Thread
from typing import IO

from calbench_env.io.cores import usable_cores
from calbench_eval.workers.ordered import Stopped
from calbench_eval.workers.pool import WorkerDiedError, WorkerPool, answer

# Before anything is imported, standard output is set aside for answers, and what is printed goes to standard error.
_START = f"""import os, sys
answers = os.dup(1); os.dup2(2, 1); sys.stdout = sys.stderr
_, lifeline, *sys.path[:] = sys.argv; del sys.argv[1:]
from {__name__} import serve; serve(answers, int(lifeline))"""


class ProcessPool(WorkerPool):
    """A worker is started when there is work for it."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.threads = 2 * count  # So that no worker waits while its last game is saved.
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
            return worker.ask(request)
        except WorkerDiedError:
            worker = None
            raise
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        with self._lock:
            super().close()
        while self._started:
            self._started.pop().end()

    def _start(self) -> "_Worker":
        with self._lock:
            if self.closed.is_set():
                raise Stopped
            self._started.add(worker := _Worker(self._environment))
        worker.await_start()
        return worker


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        lifeline, ours = os.pipe()
        self._lifeline = open(ours, "wb")  # noqa: SIM115 (never written, and held for as long as the worker lives)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(lifeline), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                pass_fds=[lifeline] if sys.platform == "linux" else [],
                start_new_session=True,  # The terminal's interrupt is for the run to act on.
            )
        finally:
            os.close(lifeline)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def await_start(self) -> None:
        try:
            self.ask(b"")
        except WorkerDiedError as death:
            if self._process.returncode > 0:  # It was not killed, so the next would fare no better.
                raise OSError(f"a worker could not start ({death})") from None
            raise

    def ask(self, request: bytes) -> bytes:
        try:
            _put(self._requests, request)
            return bytes(pickle.load(self._answers))
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # For its own status, if it has one.
            status = self.end()
            raise WorkerDiedError(f"signal {-status}" if status < 0 else f"exit status {status}") from None

    def end(self) -> int:
        self._process.kill()
        status = self._process.wait()
        for pipe in (self._requests, self._answers, self._lifeline):
            with suppress(OSError):
                pipe.close()
        return status


def serve(descriptor: int, lifeline: int) -> None:
    """A worker's whole life. It ends as soon as its run does, even in the middle of a game."""
    answers, requests = open(descriptor, "wb"), open(os.dup(0), "rb")  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    if hasattr(os, "register_at_fork"):  # A policy's child that held the pipe open would hide this one's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, descriptor))
    if sys.platform == "linux":  # A policy that is stuck in C code would keep the thread below from running.
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # When it closes, SIGIO ends this process.
    inbox: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(1)

    Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError):
        _put(answers, inbox.get())
        while True:
            _put(answers, answer(inbox.get()))
    os._exit(1)


def _put(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
