"""From a game's trace to its rows: reads its text, asks its models to reflect, and measures its exposure."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Any, NamedTuple

from calbench_agents.llm.errors import CallError
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario
from calbench_env.exposure.measure import mediated_game, mediator_exposure, worst_exposure
from calbench_env.metrics.scorecard import Scorecard
from calbench_env.rules.game import Game
from calbench_env.traces.files import Result, Trace
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.llm_calls.reflection import reflect
from calbench_eval.results import attachments
from calbench_eval.results.attachments import EXPOSURE, EXPOSURE_V1, MEDIATOR, REFLECTION, MeasuredExposure
from calbench_eval.results.reflection import Reflection
from calbench_eval.results.rows import Played, ReaderResult, Row, csv_lines, rows_of
from calbench_eval.run.jobs import Job, RunConfig, play_job, sample_seed, seat_seed
from calbench_eval.run.plan import Plan
from calbench_eval.run.remote import ServerCallError, Workers
from calbench_eval.run.replays import TeamChecks, expose_job
from calbench_eval.workers.pool import WorkerDiedError
from calbench_eval.workers.threads import TimeLimitError


class GameRows(NamedTuple):
    """All that a run keeps of a measured game."""

    row: Row
    """Its row of games.csv."""
    agents: list[Row]
    lines: dict[str, bytes]
    """Its lines of each CSV file."""
    has_traceback: bool
    unread: str | None
    """Why the judge could not read its text, if it could not."""


class Measurer:
    """Thread-safe. What it measures is saved beside the trace, and is not measured again."""

    def __init__(self, plan: Plan, root: Path, calls: Calls, workers: Workers, has_pool: bool) -> None:
        self._plan, self._root, self._calls, self._workers, self._has_pool = plan, root, calls, workers, has_pool
        self._checks, self._unreflected = TeamChecks(plan, workers), list[str]()
        self.calling = Semaphore(plan.options.concurrency)
        """Held by each game, judge or reflection that calls a model, which it does one call at a time."""

    def rows(self, job: Job, result: Result, trace: Callable[[], Trace]) -> GameRows:
        """`trace` is a function, since most games that are resumed need not be loaded."""
        plan, measured = self._plan, dict[str, Any]()
        if result.metrics is None:
            return _rows(plan.config, job, result)
        if result.has_text and plan.reader.judge:
            with self.calling:
                measured["reading"] = plan.reader.reading(trace(), job.trace, self._calls)
        if plan.config.models[job.team] and result.crashed is None:
            measured["reflection"] = REFLECTION.load(self._root, job.trace) or self._reflect(job, trace)
        if plan.config.replays(job.team):
            measured["exposure"] = self._exposure(job, result, trace)
        return _rows(plan.config, job, result, exposure_v1=EXPOSURE_V1.load(self._root, job.trace), **measured)

    def can_leave_to_a_worker(self, team: Team) -> bool:
        """Whether measuring the team's games calls no model, and needs no replay that could cost the game."""
        plan = self._plan
        if not self._has_pool or plan.reader.judge or plan.config.models[team]:
            return False
        return not (plan.config.replays(team) and (self._replays_apart(team) or self._checks.why_not_replayed(team)))

    def mediator_row(self, task: Scenario) -> Row:
        """The mediator is the reference for exposure, as the oracle is for cost. Its row is like those of games.csv."""
        config, settings, cells = self._plan.config, self._plan.config.settings, self._plan.config.exposure_cells
        row = attachments.load_mediator(self._root, task.task_id)
        if row is None or (row["exposure_cells"] is not None and (cells is None or cells > row["exposure_cells"])):
            metrics = Scorecard(
                mediated_game(task, settings.rules), settings.weights, settings.oracle_seconds
            ).metrics()
            exposure = mediator_exposure(task, settings.rules, None, cells, sample_seed(config.seed, task))
            played = Played(
                Team(MEDIATOR), task, Result(metrics), settings.weights, exposure=MeasuredExposure(exposure)
            )
            attachments.save_mediator(self._root, row := rows_of(played)["games.csv"][0])
        return row

    def warn_of_failures(self) -> None:
        if self._unreflected:
            problem = f"reflection failed in {len(self._unreflected)} game(s), which are left out of its means"
            warnings.warn(f"{problem}. The first: {min(self._unreflected)}", stacklevel=2)

    def _reflect(self, job: Job, trace: Callable[[], Trace]) -> Reflection | None:
        plan = self._plan
        if not plan.options.reflect:
            return None
        seed_of = partial(seat_seed, plan.config.seed, job.task, repeat=job.repeat)
        try:
            with self.calling:
                reflection = reflect(trace(), job.trace, plan.seat_models.models[job.team], seed_of, self._calls)
        except CallError as error:
            self._unreflected.append(f"{job}, {error}")
            return None
        REFLECTION.save(self._root, job.trace, reflection)
        return reflection

    def _exposure(self, job: Job, result: Result, trace: Callable[[], Trace]) -> MeasuredExposure:
        """A stored exposure is kept, unless this run asks for a more exact one."""
        config, stored = self._plan.config, EXPOSURE.load(self._root, job.trace)
        if stored and stored.exposure and stored.exposure.covers(config.exposure_cells):
            return stored
        if result.crashed is not None:
            measured = _exposure_of_a_crash(config, job)
        else:
            measured = self._checks.why_not_replayed(job.team) or self._replay(job, trace().game)
        if measured.exposure is None and stored and stored.exposure:
            return stored
        EXPOSURE.save(self._root, job.trace, measured)
        return measured

    def _replays_apart(self, team: Team) -> bool:
        """A user's policy may hang or crash on a changed task, and a time limit can end only a whole process."""
        return self._plan.roster.has_users_code(team) or self._plan.config.game_seconds is not None

    def _replay(self, job: Job, game: Game) -> MeasuredExposure:
        config, apart = self._plan.config, self._replays_apart(job.team)
        if not apart and not self._has_pool:
            return expose_job(config, job, self._plan.roster, game)
        seconds = config.replay_seconds if apart else None
        try:
            measured: MeasuredExposure = self._workers.replay(expose_job, job, game, seconds, seconds=seconds)
        except (ServerCallError, TimeLimitError, WorkerDiedError) as error:
            return self._checks.refuse(job.team, error)
        return measured


def play_and_measure(
    config: RunConfig, job: Job, roster: Roster
) -> tuple[list[bytes], MeasuredExposure | None, GameRows]:
    """All of a game's work in one call of a worker, so that the run's process has only to save its trace and rows."""
    (trace, lines), exposure = play_job(config, job, roster), None
    if config.replays(job.team):
        crashed = trace.stored.crashed is not None
        exposure = _exposure_of_a_crash(config, job) if crashed else expose_job(config, job, roster, trace.game)
    return lines, exposure, _rows(config, job, trace.stored, exposure=exposure)


def _exposure_of_a_crash(config: RunConfig, job: Job) -> MeasuredExposure:
    """A crash counts as exposing every cell, so that no team gains by one."""
    seed = sample_seed(config.seed, job.task, job.repeat)
    return MeasuredExposure(worst_exposure(job.task, cells=config.exposure_cells, seed=seed))


def _rows(config: RunConfig, job: Job, result: Result, **measured: Any) -> GameRows:
    """`measured` are the fields of `Played` that are found after the game."""
    measured.setdefault("reading", ReaderResult(config.reader if result.has_text else None))
    played = Played(
        job.team,
        job.task,
        result,
        config.settings.weights,
        trace=job.trace,
        repeat=job.repeat,
        nosy=config.nosy,
        models=config.models[job.team],
        prompt_versions=config.prompt_versions.get(job.team, {}),
        has_model=job.team in config.with_model,
        **measured,
    )
    rows = rows_of(played)
    lines = csv_lines(rows, played.exposure)
    return GameRows(rows["games.csv"][0], rows["agents.csv"], lines, bool(result.traceback), played.reading.problem)
