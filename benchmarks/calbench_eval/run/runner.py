"""A run: every team on every task, each game saved as it ends."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from calbench_agents.learned.weights_cache import pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.teams import GivenTeams
from calbench_env import Scenario
from calbench_env.io.files import StrPath
from calbench_eval.llm_calls.preflight import check_models
from calbench_eval.llm_calls.spending import Spending
from calbench_eval.llm_calls.usage import UsageTracker
from calbench_eval.results.code_digests import prompts_digest
from calbench_eval.results.folder import CHECKS, RUN_FORMAT, journals, open_run
from calbench_eval.results.frames import FrameBuilder
from calbench_eval.results.ranking import summarise
from calbench_eval.results.summary import Summary
from calbench_eval.results.task_digests import save_task_digests
from calbench_eval.run.game_store import GameStore
from calbench_eval.run.jobs import GameRows
from calbench_eval.run.lost_journals import restore_journals
from calbench_eval.run.mediator import mediator_rows
from calbench_eval.run.plan import Plan, plan_run, split_settings
from calbench_eval.run.policy_files import choose_folder
from calbench_eval.run.tasks import Tasks
from calbench_eval.run.under_way import early_exit_fails
from calbench_eval.run.worker_setup import RemoteGames, WorkerSetup
from calbench_eval.workers.ordered import in_order
from calbench_eval.workers.pool import WorkerPool
from calbench_eval.workers.process_pool import ProcessPool
from calbench_eval.workers.start import start_workers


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


class ExtraTables(Protocol):
    """Further files made from a run's games. Each method is called while the run holds its folder's lock."""

    def begin(self, plan: Plan, folder: Path) -> None: ...

    def add(self, rows: GameRows) -> None: ...

    def finish(self, folder: Path) -> None: ...


@pinned_weights()
@early_exit_fails()
def evaluate(
    teams: GivenTeams,
    scenarios: Iterable[Scenario],
    *,
    out: StrPath | None = None,
    seed: int = 0,
    on_game: Callable[[], object] | None = None,
    on_call: Callable[[Spending], object] | None = None,
    **settings: Any,
) -> Run:
    """Play each team on each scenario, as `calbench eval` does. The same call again resumes.

    A team is a SPEC, a policy, a class or a function that makes a policy, or a list with one of those for each seat.
    `teams` is a list of teams, or a dict that names them.

    `settings` are `max_sweeps`, `max_retries`, `weights`, `oracle_seconds`, `limit`, `sample`, `repeats`, `rotate`,
    `nosy`, `labels`, `reader`, `exposure`, `exposure_cells`, `game_seconds`, `workers` and `ray` (True or an address),
    and for language models `llm` (a dict of their settings), `concurrency`, `token_budget`, `dollar_budget`,
    `moved_from`, `reread`, `retry_overflow` and `reflect`.

    Exposure is estimated from a sample of cells, whose size `exposure_cells` sets. `exposure=True` measures every cell,
    and `exposure=False` none.
    """
    options, game = split_settings(settings)
    plan = plan_run(teams, Tasks.of(scenarios, game.oracle_seconds), seed, options, game, out)
    with start_workers(options.workers, options.ray) as pool:
        return execute(plan, pool, out, on_game, on_call)


@no_stray_calls()
def execute(
    plan: Plan,
    pool: WorkerPool | None,
    out: StrPath | None,
    on_game: Callable[[], object] | None,
    on_call: Callable[[Spending], object] | None,
    extra: ExtraTables | None = None,
) -> Run:
    """Play a planned run. Call it inside the same `pinned_weights` context in which the plan was made."""
    policy_files = plan.roster.file_digests()
    folder = choose_folder(out, plan.identity, policy_files)
    root = folder.absolute()  # A policy may change the working folder.
    stored = RUN_FORMAT.check_identity(folder, plan.identity)
    remote = None if pool is None else RemoteGames(WorkerSetup.of(plan), pool)
    # Models are checked first, or a misspelt name would be stored in run.json and block the corrected command.
    models = [*plan.seat_models.distinct_models(), *filter(None, [plan.reader.judge])]
    checks = [] if stored else check_models(models, plan.options.token_budget, plan.options.dollar_budget)

    builder, played, resumed, first_unread = FrameBuilder(), 0, 0, None
    errors, invalid, unreflected = dict[str, str](), dict[str, Path](), list[str]()
    group_of = {team.spec: name for name, teams in plan.seatings.groups.items() for team in teams}
    with open_run(folder, plan.identity, policy_files=policy_files) as files, closing(ProcessPool(1)) as spare:
        save_task_digests(root, plan.tasks.lines(), plan.config.labels)
        restore_journals(root, plan.identity)
        if extra:
            extra.begin(plan, root)
        tracker = UsageTracker(journals(root), plan.options.token_budget, on_call, plan.options.dollar_budget)
        if stored and stored.get("prompts") != prompts_digest():
            tracker.refusal = (
                f"{folder} was begun with other built-in prompts or labels; finish it with release "
                f"{stored.get('package_version')} as it was then, or choose another folder"
            )
        for check in checks:
            tracker.record(root / CHECKS, check)
        store = GameStore(plan, root, tracker, remote, spare)

        def abort() -> None:
            store.close()
            if pool is not None:
                pool.close()

        games = in_order(
            plan.jobs(),
            store.find_or_play,
            waits=store.waits,
            threads=plan.options.concurrency * bool(models) + (pool.threads if pool else 0),
            stop=tracker.stop,
            on_done=on_game or (lambda: None),
            on_abort=abort,
        )
        with closing(games), closing(store):
            for rows, found in games:
                row, name = rows.row, group_of[rows.row["team"]]
                played, resumed, first_unread = played + (not found), resumed + found, first_unread or rows.unread
                if row["status"] in ("errored", "crashed"):
                    seat = "" if row.get("crashed_seat") is None else f"agent {row['crashed_seat']}: "
                    where = f" (traceback: calbench replay {folder / row['trace']})" if rows.has_traceback else ""
                    is_own = seat and plan.seatings.tournament and "," in row["team"]
                    blamed = row["team"].split(",")[row["crashed_seat"]] if is_own else name
                    errors.setdefault(blamed, f"{seat}{row['error']}{where}")
                elif row.get("invalid_turns"):
                    invalid.setdefault(name, folder / row["trace"])
                if rows.unreflected is not None:
                    unreflected.append(rows.unreflected)
                files.add(rows.csv)
                builder.add(row, name=name)
                if extra:
                    extra.add(rows)
        reference = list(mediator_rows(plan, root)) if any(map(plan.config.replays, plan.roster.teams)) else []
        if extra:
            extra.finish(root)
    if store.corrections:
        problem = f"{len(store.corrections)} game(s) of an earlier release are scored by today's rules"
        warnings.warn(
            f"{problem}, and their traces stay as they are. The first: {min(store.corrections)}", stacklevel=2
        )
    if unreflected:
        problem = f"reflection failed in {len(unreflected)} game(s), which are left out of its means"
        warnings.warn(f"{problem}. The first: {unreflected[0]}", stacklevel=2)
    spent, first_error = tracker.spent if models else None, next(iter(errors.values()), None)
    ranked, mediator = summarise(builder.frames().games, reference, (plan.seatings.tournament or {}).get("policies"))
    return Run(folder, played, resumed, first_error, ranked, spent, first_unread, errors, invalid, mediator)
