"""Loads each finished game from the run's folder, and plays and saves each that is missing.

Only the process that holds the folder's lock writes there, and only it calls models. So workers need neither the
folder nor a key, a worker that outlives its run can damage nothing, and one budget covers every call.
"""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from threading import Semaphore

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.model import Model
from calbench_env import InputError
from calbench_env.exposure.result import Exposure
from calbench_env.io.files import write_atomically
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.traces.files import Trace, load_trace, read_result
from calbench_eval.llm_calls.usage import JournalledCalls, UsageTracker
from calbench_eval.reflection.answers import reflect
from calbench_eval.results.attachments import EXPOSURE, REFLECTION
from calbench_eval.results.folder import journal_path, reflection_journal_path
from calbench_eval.results.reflection import Reflection
from calbench_eval.results.rows import ReaderResult
from calbench_eval.run.jobs import Finished, GameRows, Job, expose_job, play_job
from calbench_eval.run.plan import Plan
from calbench_eval.run.playing import seat_seed
from calbench_eval.run.worker_setup import RemoteGames


class _DamagedTraceError(Exception):
    """A trace's last line is sound, but its turns are not, so its game is played again."""


class GameStore:
    """Thread-safe. `remote` is None if the run has no workers."""

    def __init__(self, plan: Plan, root: Path, tracker: UsageTracker, remote: RemoteGames | None) -> None:
        self._plan, self._root, self._tracker, self._remote = plan, root, tracker, remote
        self._calling = Semaphore(plan.options.concurrency)  # A game or a judge makes one call at a time.

    def waits(self, job: Job) -> bool:
        """Whether the game mostly waits on a model or a worker, so that it is worth a thread of its own."""
        return self._remote is not None or bool(self._plan.config.models[job.team])

    def find_or_play(self, job: Job) -> tuple[GameRows, bool]:
        """The game's rows, and whether it was already in the folder."""
        plan, path = self._plan, os.path.join(self._root, job.trace)
        if found := self._find(job, path):
            return found, True
        trace, rows = self._play(job)
        write_atomically(path, [trace])
        # What is measured after a game is measured from its trace, so that a failure there never loses the game.
        to_judge = plan.reader.judge is not None and rows.row.get("vps_text") is None
        if rows.row["status"] == "ok" and (to_judge or plan.options.measures_exposure or self._reflects(job)):
            rows = self._find(job, path) or rows
        return rows, False

    def _workers_for(self, job: Job) -> RemoteGames | None:
        return None if self._plan.config.models[job.team] else self._remote

    def _reflects(self, job: Job) -> bool:
        return self._plan.options.reflect and bool(self._plan.config.models[job.team])

    def _play(self, job: Job) -> Finished:
        plan, tracker = self._plan, self._tracker
        if remote := self._workers_for(job):
            return remote.play(job)
        journal = journal_path(job.trace)
        with self._calling if plan.config.models[job.team] else nullcontext():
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
        if result.metrics is None:
            return plan.config.rows(job, scenario, result, reading)
        trace = cache(partial(_load, path))
        try:
            if result.metrics.vps_words is None:  # Release 0.1 did not store it.
                result = trace().stored
            if result.has_text and plan.reader.name is not None:
                with self._calling if plan.reader.judge else nullcontext():
                    reading = plan.reader.read(trace().game, self._root, job.trace, self._tracker)
            reflection, problem = self._reflection(job, trace)
            rows = plan.config.rows(job, scenario, result, reading, self._exposure(job, trace), reflection)
            return rows._replace(unreflected=problem)
        except _DamagedTraceError:
            return None

    def _exposure(self, job: Job, trace: Callable[[], Trace]) -> Exposure | None:
        """A stored exposure is kept, unless this run asks for a more exact one."""
        plan, stored = self._plan, EXPOSURE.load(self._root, job.trace)
        cells = plan.options.exposure_cells
        if not plan.options.measures_exposure or (stored and stored.covers(cells)):
            return stored
        if remote := self._workers_for(job):
            measured = remote.expose(job, trace().game, cells)
        else:
            measured = expose_job(plan.config, job, plan.roster, trace().game, cells)
        if measured is not None:
            EXPOSURE.save(self._root, job.trace, measured)
        return measured or stored

    def _reflection(self, job: Job, trace: Callable[[], Trace]) -> tuple[Reflection | None, str | None]:
        """The stored reflection or, if the run asks for one, a new one. If that fails, the reason comes second."""
        plan = self._plan
        stored = REFLECTION.load(self._root, job.trace) if plan.config.models[job.team] else None
        if stored is not None or not self._reflects(job):
            return stored, None
        calls = JournalledCalls(self._tracker, self._root / reflection_journal_path(job.trace))

        def call(seat: int, model: Model, chat: Chat) -> Completion:
            seed = seat_seed(plan.config.seed, trace().game.scenario, seat, job.repeat)
            return calls.complete(seat, model, chat, seed)

        try:
            with self._calling:
                reflection = reflect(trace(), plan.seat_models.models[job.team], call)
        except CallError as error:
            return None, f"{job.team.spec} on task {job.task_id!r}, {error}"
        REFLECTION.save(self._root, job.trace, reflection)
        return reflection, None


def _load(path: str) -> Trace:
    try:
        return load_trace(path)
    except InputError:
        raise _DamagedTraceError from None
