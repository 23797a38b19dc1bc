"""A run: each game is found in the folder or else played and saved, and is then measured and summed up.

Only the process that holds the folder's lock writes there, and only it calls `llm` seats and judges. So workers
need neither the folder nor a key, one that outlives its run can damage nothing, and one budget covers every call.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from calbench_agents.learned.policy import pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.teams import GivenTeams, Team
from calbench_agents.outside import is_outside
from calbench_env import InputError, Scenario, load_trace
from calbench_env.io.files import StrPath, digest, write_atomically
from calbench_env.rules.game import Game
from calbench_env.traces.files import Result, Trace, read_result
from calbench_eval.llm_calls.calls import Calls, OnCall, check_models
from calbench_eval.llm_calls.journal import Spending
from calbench_eval.results.attachments import EXPOSURE
from calbench_eval.results.folder import MismatchError, check_folder, check_trace, open_folder, set_aside
from calbench_eval.results.ranking import summarise
from calbench_eval.results.rows import CsvFiles
from calbench_eval.results.summary import FrameBuilder, Frames, Summary
from calbench_eval.run.jobs import Job, Recorded, play_job, record
from calbench_eval.run.measuring import GameRows, Measurer, play_and_measure
from calbench_eval.run.plan import Plan, checked_tasks, plan_run, split_settings
from calbench_eval.run.remote import Workers
from calbench_eval.workers.pool import WorkerDiedError, WorkerPool, start_workers
from calbench_eval.workers.threads import TimeLimitError, in_order

OnGame = Callable[[], object] | None


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    played: int
    resumed: int
    """Games that were found finished in the folder, and not played again."""
    first_error: str | None
    summaries: list[Summary]
    spent: Spending | None = None
    """The usage of language models. None unless a team or the reader has one."""
    first_unread: str | None = None
    """The first reason for which the judge could not read a game's text."""
    first_errors: dict[str, str] = field(default_factory=dict)
    """The first error of each team that had a game that errored or crashed."""
    first_invalid: dict[str, Path] = field(default_factory=dict)
    """For each team that played an invalid turn, a trace that shows one."""
    mediator: list[Summary] = field(default_factory=list)
    """The mediator's figures in each setting, if exposure was measured."""

    @property
    def lost(self) -> int:
        """The games lost to a provider, a budget or a model's context. The run is unfinished until this is 0."""
        return sum(summary.lost for summary in self.summaries)


@pinned_weights()
def evaluate(
    teams: GivenTeams,
    scenarios: Iterable[Scenario],
    *,
    out: StrPath | None = None,
    seed: int = 0,
    on_game: OnGame = None,
    on_call: OnCall = None,
    **settings: Any,
) -> Run:
    """Play each team on each scenario, as `calbench eval` does. The same call again resumes.

    A team is a SPEC, a policy, a class or a function that makes a policy, or a list with one of those for each seat.
    `teams` is a list of teams, or a dict that names them.

    `settings` are named after the command's flags: `max_sweeps`, `max_retries`, `weights`, `oracle_seconds`, `limit`,
    `sample`, `repeats`, `rotate`, `nosy`, `labels`, `reader`, `exposure`, `exposure_cells`, `game_seconds`, `workers`
    and `ray` (True or an address), and for language models `llm` (a dict of their settings), `concurrency`,
    `token_budget`, `dollar_budget`, `moved_from`, `reread`, `retry_overflow` and `reflect`.

    Exposure is estimated from a sample of cells, whose size `exposure_cells` sets. `exposure=True` measures every cell,
    and `exposure=False` none.
    """
    options, game = split_settings(settings)
    plan = plan_run(teams, checked_tasks(scenarios, game.oracle_seconds), seed, options, game, out)
    with start_workers(options.workers, options.ray) as pool:
        return execute(plan, pool, on_game, on_call)


def execute(plan: Plan, pool: WorkerPool | None, on_game: OnGame, on_call: OnCall) -> Run:
    """Play a planned run. Call it inside the same `pinned_weights` context in which the plan was made."""
    with open_run(plan, pool, on_call) as run:
        return run.play_all(on_game)[0]


@contextmanager
def open_run(plan: Plan, pool: WorkerPool | None = None, on_call: OnCall = None) -> Iterator["OpenRun"]:
    """Lock the run's folder. Its CSV files are written afresh, from the games that are added to `files`."""
    root, budgets = plan.folder.absolute(), (plan.options.token_budget, plan.options.dollar_budget)
    policies, prompts = plan.policy_files, plan.seat_models.prompts_digest()
    stored = check_folder(plan.folder, plan.identity, policies)
    with no_stray_calls(), closing(Workers(plan, pool)) as workers:
        # Models are checked first, or a misspelt name would be stored in run.json and block the corrected command.
        checks = [] if stored else check_models(plan.models, *budgets)
        opening = open_folder(plan.folder, plan.identity, plan.task_digests, prompts=prompts, policy_files=policies)
        with opening as backlog, closing(CsvFiles(root, backlog)) as files:
            calls = Calls(root, *budgets, on_call)
            calls.begin(plan.identity, stored, prompts, checks)
            yield OpenRun(plan, root, files, calls, workers)
            files.publish()


class OpenRun:
    """`root` is the folder's absolute path, since a policy may change the working folder."""

    def __init__(self, plan: Plan, root: Path, files: CsvFiles, calls: Calls, workers: Workers) -> None:
        self.root, self.files = root, files
        self._plan, self._calls, self._workers = plan, calls, workers
        self._measurer = Measurer(plan, root, calls, workers)
        self._isolated: set[Team] = set()  # These play in a worker, since they may have ended an earlier run.

    def play_all(self, on_game: OnGame) -> tuple[Run, Frames]:
        plan, tournament, builder = self._plan, self._plan.seatings.tournament, FrameBuilder()
        group_of = {team.spec: name for name, teams in plan.seatings.groups.items() for team in teams}
        resumed, unread, errors, invalid = 0, None, dict[str, str](), dict[str, Path]()
        pool, threads = self._workers.pool, plan.options.concurrency if plan.models else 0
        games = in_order(
            plan.jobs(),
            self.find_or_play,
            waits=lambda job: pool is not None or bool(plan.config.models[job.team]),
            threads=threads + (pool.threads if pool else 0),
            stop=self._calls.stop,
            on_done=on_game or (lambda: None),
            on_abort=self._workers.close,
        )
        with closing(games):
            for game, was_stored in games:
                row, name = game.row, group_of[game.row["team"]]
                self.files.add(game.lines)
                # Where seatings share out the tasks, a task is finished without being played in each of them.
                seating = name if plan.seatings.tasks else row["team"]
                builder.add(row, game.agents if tournament else (), name, spec=seating)
                resumed, unread = resumed + was_stored, unread or game.unread
                if row["status"] in ("errored", "crashed"):
                    errors.setdefault(*self._blame(game, name))
                elif row.get("invalid_turns"):
                    invalid.setdefault(name, plan.folder / row["trace"])
        for problem, found in self._measurer.problems.items():
            warnings.warn(f"{problem.format(len(found))}. The first: {min(found)}", stacklevel=2)
        frames = builder.frames()
        mediator_rows = map(self._measurer.mediator_row, plan.tasks if plan.config.replayed else ())
        summaries, mediator = summarise(frames.games, mediator_rows, tournament["policies"] if tournament else None)
        played, first_error = plan.num_games - resumed, next(iter(errors.values()), None)
        spent = self._calls.spent if plan.models else None
        run = Run(plan.folder, played, resumed, first_error, summaries, spent, unread, errors, invalid, mediator)
        return run, frames

    def find_or_play(self, job: Job) -> tuple[GameRows, bool]:
        """The game's rows, and whether it was already in the folder. Thread-safe."""
        if os.path.exists(path := os.path.join(self.root, job.trace)):  # Making a `Path` takes longer than the check.
            if found := self._find(job):
                return found, True
            EXPOSURE.discard(self.root, job.trace)
        try:
            if self._measurer.can_leave_to_a_worker(job.team):
                lines, exposure, rows = self._workers.play(play_and_measure, job)
                write_atomically(path, lines)
                if exposure is not None:
                    EXPOSURE.save(self.root, job.trace, exposure)
                return rows, False
            game, result, lines = self._play(job)
        except (WorkerDiedError, TimeLimitError) as error:
            reason = f"{job} {error}" if isinstance(error, TimeLimitError) else str(error)
            game, result, lines = self._workers.game_until_death(job, reason)
        write_atomically(path, lines)  # Before it is measured, so that a failure there never loses the game.
        return self._measurer.rows(job, result, game), False

    def stored_rows(self, job: Job) -> GameRows:
        """The rows of a game that has a trace, even an errored one. Raises `MismatchError` if it fails its check."""
        result, correction = check_trace(self._plan.identity, self.root, job.trace, job.task)
        if correction is not None:
            self._measurer.problems["{} older game(s) have figures that this release corrects"].append(correction)
        return self._measurer.rows(job, result)

    def _find(self, job: Job) -> GameRows | None:
        """None if the trace is damaged, or the game is to be played again."""
        if (result := read_result(self.root / job.trace)) is None:  # It is cut short, as after a power cut.
            if job.team in self._plan.config.with_model:  # It may hold the only copy of some paid replies.
                set_aside(self.root, job.trace)
            return None
        if not (result.status == "ok" or (result.overflow and not self._plan.options.retry_overflow)):
            return None
        try:
            return self.stored_rows(job)
        except MismatchError as error:
            kept = set_aside(self.root, job.trace)
            warnings.warn(f"{error}. The file is kept as {kept}, and its game is played again", stacklevel=2)
            return None

    def _play(self, job: Job) -> Recorded:
        config, roster = self._plan.config, self._plan.roster
        if self._plan.host and any(map(is_outside, job.team.names)):
            return self._plan.host(self._plan, job, self.root, self._calls, self._earlier_try(job))
        with self._marked(job) if roster.has_users_code(job.team) else nullcontext(0) as deaths:
            if not config.models[job.team]:
                if deaths:
                    self._isolated.add(job.team)
                in_a_worker = self._workers.pool or config.game_seconds or job.team in self._isolated
                return self._workers.play(play_job, job) if in_a_worker else play_job(config, job, roster)
            if deaths >= 2:  # A game with a model cannot go to a worker, so it is skipped once.
                lost = Result(None, f"{deaths} runs in a row ended abruptly during {job}")
                return record(config, job, Game(job.task, config.settings.rules), lost, {})
            earlier = trace.game if (trace := self._earlier_try(job)) else None  # It has the scripted seats' turns.
            with self._measurer.calling:
                return play_job(config, job, roster, partial(self._calls.seated, trace=job.trace, earlier=earlier))

    def _earlier_try(self, job: Job) -> Trace | None:
        try:
            check_trace(self._plan.identity, self.root, job.trace)
            return load_trace(self.root / job.trace)
        except InputError:
            return None

    @contextmanager
    def _marked(self, job: Job) -> Iterator[int]:
        """Keep a file while a game is played, and yield how many runs in a row have died during that game."""
        mark = self.root / f"under-way-{digest([job.trace.encode()])[:16]}"
        if deaths := mark.stat().st_size if mark.exists() else 0:
            warnings.warn(f"an earlier run was killed during {job}, or a policy ended its process", stacklevel=1)
        mark.write_bytes(b"\n" * (deaths + 1))
        try:
            yield deaths
        finally:
            mark.unlink(missing_ok=True)

    def _blame(self, game: GameRows, name: str) -> tuple[str, str]:
        """The team of a game that has an error, or in a tournament the policy that crashed, and the error."""
        row, seat = game.row, game.row.get("crashed_seat")
        replay = f" (traceback: calbench replay {self._plan.folder / row['trace']})" if game.has_traceback else ""
        if seat is None:
            return name, f"{row['error']}{replay}"
        is_mixed = self._plan.seatings.tournament and "," in row["team"]
        return row["team"].split(",")[seat] if is_mixed else name, f"agent {seat}: {row['error']}{replay}"
