"""Progress bars, and the context in which commands run policies."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from calbench_agents.learned.weights import pinned_weights


@contextmanager
def running_policies() -> Iterator[None]:
    """Set up for running users' policies: their import path, their printing and pinned weight files."""
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found in the working directory.
    _reserve_standard_output()
    # What a policy prints must not mix with the results.
    with redirect_stdout(sys.stderr), pinned_weights():
        yield


def _reserve_standard_output() -> None:
    """Move `sys.stdout` to a descriptor of its own, and point descriptor 1 at standard error.

    This is never undone, since native code may flush its buffers as late as the process's exit.
    """
    if (old := sys.stdout) is sys.__stdout__ and isinstance(old, io.TextIOWrapper) and sys.__stderr__ is not None:
        old.flush()
        sys.stdout = open(os.dup(1), "w", buffering=1, encoding=old.encoding, errors=old.errors)  # noqa: SIM115
        os.dup2(2, 1)


def progress_bar() -> Progress:
    """Return a progress bar on standard error, shown only in a terminal."""
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


@contextmanager
def playing(games: int, afterwards: str = "Finishing") -> Iterator[Callable[[], None]]:
    """Show a progress bar while policies play. Call the yielded function after each game."""

    def on_game() -> None:
        progress.advance(bar)
        if progress.finished:
            progress.update(bar, description=afterwards)

    with running_policies(), progress_bar() as progress:
        bar = progress.add_task("Playing", total=games)
        yield on_game
