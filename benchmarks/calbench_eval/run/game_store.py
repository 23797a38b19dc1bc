"""Loads each finished game from the run's folder, and plays and saves each that is missing.

Only the process that holds the folder's lock writes there, and only it calls models. So workers need neither the
folder nor a key, a worker that outlives its run can damage nothing, and one budget covers every call.
"""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from threading import Semaphore

from calbench_env import InputError
from calbench_env.io.files import write_atomically
from calbench_env.traces.files import load_trace, read_result
from calbench_eval.llm_calls.usage import JournalledCalls, UsageTracker
from calbench_eval.readers.choice import ReaderResult
from calbench_eval.results.folder import journal_path
from calbench_eval.run.jobs import Finished, GameRows, Job, play_job
from calbench_eval.run.plan import Plan


class GameStore:
    """Thread-safe. `remote` plays a game in a worker, and is None if the run has no workers."""

    def __init__(self, plan: Plan, root: Path, tracker: UsageTracker, remote: Callable[[Job], Finished] | None) -> None:
        self._plan, self._root, self._tracker, self._remote = plan, root, tracker, remote
        self._calling = Semaphore(plan.options.concurrency)  # A game or a judge makes one call at a time.

    def waits(self, job: Job) -> bool:
        """Whether the game mostly waits on a model or a worker, so that it is worth a thread of its own."""
        return self._remote is not None or bool(self._plan.config.models[job.team])

    def find_or_play(self, job: Job) -> tuple[GameRows, bool]:
        """The game's rows, and whether it was already in the folder."""
        path = os.path.join(self._root, job.trace)
        if found := self._find(job, path):
            return found, True
        trace, rows = self._play(job)
        write_atomically(path, [trace])
        if self._plan.reader.judge and rows.row["status"] == "ok" and rows.row["vps_text"] is None:
            rows = self._find(job, path) or rows
        return rows, False

    def _play(self, job: Job) -> Finished:
        plan, tracker = self._plan, self._tracker
        has_models = bool(plan.config.models[job.team])
        if self._remote is not None and not has_models:
            return self._remote(job)
        journal = journal_path(job.trace)
        with self._calling if has_models else nullcontext():
            return play_job(
                plan.config, job, plan.roster, lambda: JournalledCalls(tracker, self._root / journal, tracker.refusal)
            )

    def _find(self, job: Job, path: str) -> GameRows | None:
        """The rows of a stored game. None if its trace is missing or damaged, or the game is to be played again."""
        plan, result, reading = self._plan, read_result(path), ReaderResult()
        if result is None or not (result.status == "ok" or (result.overflow and not plan.options.retry_overflow)):
            return None
        if not result.fits(scenario := plan.config.scenario(job.packed)):
            return None
        if result.has_text and plan.reader.name is not None:
            try:
                game = load_trace(path).game
            except InputError:
                return None
            with self._calling if plan.reader.judge else nullcontext():
                reading = plan.reader.read(game, self._root, job.trace, self._tracker)
        return plan.config.rows(job, scenario, result, reading)
