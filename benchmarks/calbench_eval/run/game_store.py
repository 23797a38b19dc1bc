"""Loads each finished game from the run's folder, and plays and saves each that is missing.

Only the process that holds the folder's lock writes there, and only it calls models. So workers need neither the
folder nor a key, a worker that outlives its run can damage nothing, and one budget covers every call.
"""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from threading import Semaphore

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.model import Model
from calbench_agents.loading.teams import Team
from calbench_env import InputError
from calbench_env.exposure.measure import worst_exposure
from calbench_env.io.files import write_atomically
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.traces.files import Trace, load_trace, read_result
from calbench_env.traces.results import Result
from calbench_eval.llm_calls.usage import JournalledCalls, UsageTracker
from calbench_eval.reflection.answers import reflect
from calbench_eval.results.attachments import EXPOSURE, EXPOSURE_V1, REFLECTION, MeasuredExposure
from calbench_eval.results.folder import journal_path, reflection_journal_path, set_aside
from calbench_eval.results.reflection import Reflection
from calbench_eval.results.rows import ReaderResult, is_scored
from calbench_eval.results.trace_checks import MismatchError, check_trace
from calbench_eval.run.dead_workers import game_until_death
from calbench_eval.run.jobs import Finished, GameRows, Job, expose_job, lost_game, play_job
from calbench_eval.run.plan import Plan
from calbench_eval.run.seeding import sample_seed, seat_seed
from calbench_eval.run.team_check import TeamChecks
from calbench_eval.run.under_way import UnderWay
from calbench_eval.run.worker_setup import RemoteGames
from calbench_eval.workers.pool import KEPT_DYING, WorkerDiedError
from calbench_eval.workers.time_limits import TimeLimitError

_MOST_DEATHS = 2  # Of a run, during one game that cannot be played in a worker.


class GameStore:
    """Thread-safe. `remote` is None if the run has no workers; `spare` then gives one for the games that need it."""

    def __init__(
        self,
        plan: Plan,
        root: Path,
        tracker: UsageTracker,
        remote: RemoteGames | None,
        spare: Callable[[], RemoteGames],
    ) -> None:
        self._plan, self._root, self._tracker, self._remote = plan, root, tracker, remote
        self._calling = Semaphore(plan.options.concurrency)  # A game or a judge makes one call at a time.
        self._spare, self._under_way = spare, UnderWay(root)
        self._crashing: set[Team] = set()
        self._checks = TeamChecks(plan)
        self.corrections: list[str] = []
        """For each game of an earlier release that this release corrects, a figure that differs."""

    def close(self) -> None:
        self._checks.close()

    def waits(self, job: Job) -> bool:
        """Whether the game mostly waits on a model or a worker, so that it is worth a thread of its own."""
        return self._remote is not None or bool(self._plan.config.models[job.team])

    def find_or_play(self, job: Job) -> tuple[GameRows, bool]:
        """The game's rows, and whether it was already in the folder."""
        plan, path = self._plan, os.path.join(self._root, job.trace)
        if (existed := os.path.exists(path)) and (found := self._find(job, path)):
            return found, True
        trace, rows = self._play(job)
        self._note_crash(job, rows.row["error"])
        if existed:
            EXPOSURE.discard(self._root, job.trace)
        write_atomically(path, [trace])
        # What is measured after a game is measured from its trace, so that a failure there never loses the game.
        to_judge = plan.reader.judge is not None and rows.row.get("has_text")
        if is_scored(rows.row) and (to_judge or plan.config.replays(job.team) or self._reflects(job)):
            rows = self._rows(job, path)
        return rows, False

    def _workers_for(self, job: Job) -> RemoteGames | None:
        if self._plan.config.models[job.team]:
            return None
        if died := self._under_way.deaths(job):
            self._under_way.warn(job, "it is now played in a worker, where a crash costs only that game")
        needed = died or job.team in self._crashing or self._plan.options.game_seconds is not None
        remote = self._remote or (self._spare() if needed else None)
        if died:
            self._under_way.forget(job)
        return remote

    def _note_crash(self, job: Job, error: str | None) -> None:
        if error is not None and KEPT_DYING in error:
            self._crashing.add(job.team)

    def _keeps_ending_runs(self, job: Job) -> bool:
        """For a game that is played in this process. If so, it is skipped once, so that the run can get past it."""
        if deaths := self._under_way.deaths(job):
            self._under_way.warn(job, "it is tried again" if deaths < _MOST_DEATHS else "it is skipped this time")
        if deaths >= _MOST_DEATHS:
            self._under_way.forget(job)
        return deaths >= _MOST_DEATHS

    def _in_this_process(self, job: Job) -> AbstractContextManager[None]:
        return self._under_way.playing(job) if self._plan.roster.has_users_code(job.team) else nullcontext()

    def _reflects(self, job: Job) -> bool:
        return self._plan.options.reflect and bool(self._plan.config.models[job.team])

    def _play(self, job: Job) -> Finished:
        plan, tracker = self._plan, self._tracker
        if remote := self._workers_for(job):
            try:
                return remote.play(job)
            except WorkerDiedError as error:
                return game_until_death(remote.setup, job, str(error))
            except TimeLimitError as error:
                return game_until_death(remote.setup, job, f"{job} {error}")
        if self._keeps_ending_runs(job):
            return lost_game(plan.config, job, f"{_MOST_DEATHS} runs in a row ended abruptly during {job}")
        calls = partial(JournalledCalls, tracker, self._root / journal_path(job.trace), tracker.refusal)
        with self._calling if plan.config.models[job.team] else nullcontext(), self._in_this_process(job):
            return play_job(plan.config, job, plan.roster, calls, self._earlier_try(job))

    def _earlier_try(self, job: Job) -> Game | None:
        """The turns so far of a game with a model, if an earlier run stored them."""
        with suppress(InputError):
            if self._plan.config.models[job.team] and (self._root / job.trace).exists():
                check_trace(self._plan.identity, self._root, job.trace)
                return load_trace(self._root / job.trace).game
        return None

    def _find(self, job: Job, path: str) -> GameRows | None:
        """The rows of a stored game. None if its trace is missing or damaged, or the game is to be played again."""
        if (result := read_result(path)) is None:
            if _is_cut_short(path):
                if self._plan.config.models[job.team]:  # It may hold the only copy of some paid replies.
                    set_aside(self._root, job.trace)
                return None
        elif not (result.status == "ok" or (result.overflow and not self._plan.options.retry_overflow)):
            self._note_crash(job, result.error)
            return None
        try:
            return self._rows(job, path)
        except MismatchError as error:
            kept = set_aside(self._root, job.trace)
            warnings.warn(f"{error}. The file is kept as {kept}, and its game is played again", stacklevel=2)
            return None

    def _rows(self, job: Job, path: str) -> GameRows:
        plan, scenario, reading = self._plan, self._plan.config.scenario(job.packed), ReaderResult()
        result, correction = check_trace(plan.identity, self._root, job.trace, scenario)
        if correction is not None:
            self.corrections.append(correction)
        if result.metrics is None:
            return plan.config.rows(job, scenario, result)
        trace = cache(partial(_load, path))
        if result.has_text:
            with self._calling if plan.reader.judge else nullcontext():
                reading = plan.reader.read(trace(), self._root, job.trace, self._tracker)
        reflection, problem = self._reflection(job, trace) if result.crashed is None else (None, None)
        exposure = self._exposure(job, trace, result) if plan.config.replays(job.team) else None
        measured = {"exposure": exposure, "exposure_v1": EXPOSURE_V1.load(self._root, job.trace)}
        rows = plan.config.rows(job, scenario, result, reading=reading, reflection=reflection, **measured)
        return rows._replace(unreflected=problem)

    def _exposure(self, job: Job, trace: Callable[[], Trace], result: Result) -> MeasuredExposure:
        """A stored exposure is kept, unless this run asks for a more exact one."""
        config, stored = self._plan.config, EXPOSURE.load(self._root, job.trace)
        if stored and stored.exposure and stored.exposure.covers(config.exposure_cells):
            return stored
        if result.crashed is not None:  # If a policy raises, every other content is ruled out for everyone.
            task = config.scenario(job.packed)
            seed = sample_seed(config.seed, task, job.repeat)
            measured = MeasuredExposure(worst_exposure(task, cells=config.exposure_cells, seed=seed))
        elif refusal := self._checks.why_not_replayed(job.team):
            measured = refusal
        else:
            measured = self._replay(job, trace().game)
        if measured.exposure is None and stored and stored.exposure:
            return stored
        EXPOSURE.save(self._root, job.trace, measured)
        return measured

    def _replay(self, job: Job, game: Game) -> MeasuredExposure:
        """A user's team is replayed in a worker, since a changed task may be one that it hangs or crashes on."""
        plan = self._plan
        needs_worker = plan.roster.has_users_code(job.team) or plan.options.game_seconds is not None
        if (remote := self._remote or (self._spare() if needs_worker else None)) is None:
            return expose_job(plan.config, job, plan.roster, game)
        try:
            return remote.expose(job, game, plan.config.replay_seconds if needs_worker else None)
        except TimeLimitError as error:
            reason = f"a replay {error}"
        except WorkerDiedError as error:
            reason = f"a replay crashed its process ({error})"
        self._checks.refuse(job.team, reason)
        return MeasuredExposure(None, reason)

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


def _is_cut_short(path: str) -> bool:
    """Whether the trace is missing, or ends before its result does, as after a power cut."""
    held = Path(path).read_bytes().rstrip() if os.path.exists(path) else b""
    return not (held.endswith(b"}") and b'"type":"result"' in held)


def _load(path: str) -> Trace:
    try:
        return load_trace(path)
    except InputError as error:
        raise MismatchError(str(error)) from None
