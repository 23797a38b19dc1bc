"""Notes which games are under way in the run's own process, so that a policy that ends it does not go unnoticed."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from calbench_env.io.files import errors_with_path
from calbench_env.io.hashing import digest
from calbench_eval.run.jobs import Job

_PREFIX = "under-way-"


class UnderWay:
    """A game has a file while it is played. The file outlives only a process that ends abruptly."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._left = {path.name: path.stat().st_size for path in root.glob(f"{_PREFIX}*")}

    def deaths(self, job: Job) -> int:
        """How many runs in a row ended abruptly during this game."""
        return self._left.get(_name(job), 0) if self._left else 0

    def warn(self, job: Job, remedy: str) -> None:
        cause = "it was killed, or a policy crashed or exited"
        warnings.warn(f"an earlier run ended abruptly during {job} ({cause}); {remedy}", stacklevel=2)

    @contextmanager
    def playing(self, job: Job) -> Iterator[None]:
        path = self._root / _name(job)
        with errors_with_path(path), path.open("ab") as file:
            file.write(b"\n")  # The file's size counts the attempts.
        try:
            yield
        finally:
            self.forget(job)

    def forget(self, job: Job) -> None:
        self._left.pop(name := _name(job), None)
        (self._root / name).unlink(missing_ok=True)


def _name(job: Job) -> str:
    return _PREFIX + digest([job.trace.encode()])[:16]


@contextmanager
def early_exit_fails() -> Iterator[None]:
    """Within this context, `os._exit(0)` says so and exits with status 1. A forked child keeps its own status."""
    real, process = os._exit, os.getpid()

    def exit_as_failure(status: int) -> NoReturn:
        if os.getpid() == process:
            try:
                os.write(2, f"error: a policy called os._exit({status}), so the work is unfinished\n".encode())
            finally:
                real(status or 1)
        real(status)

    os._exit = exit_as_failure
    try:
        yield
    finally:
        os._exit = real
