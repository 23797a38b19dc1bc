"""What `calbench eval` and `calbench tournament` share: from the flags to a finished run, and what follows it."""

import json
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

import click
from rich.console import Console

from calbench_agents import Learned
from calbench_agents.loading.teams import Roster
from calbench_env import InputError, load_suite
from calbench_env.errors import FieldError
from calbench_env.render.text import printable
from calbench_env.settings import GameSettings
from calbench_eval.cli.errors import UNFINISHED, say
from calbench_eval.cli.flags import parse_weights
from calbench_eval.cli.model_flags import take_model_settings
from calbench_eval.cli.model_output import print_judge_note, print_previews, print_spending, warn_of_limits
from calbench_eval.cli.progress import progress_bar, running_policies
from calbench_eval.cli.report import build_report, print_report_paths
from calbench_eval.llm_calls.descriptions import usage_line
from calbench_eval.readers.choice import SHARED_SETTINGS
from calbench_eval.results.summary import setting_title
from calbench_eval.run.dry_run import preview
from calbench_eval.run.plan import CallOptions, Plan, RunOptions, plan_run
from calbench_eval.run.runner import ExtraTables, Run, execute
from calbench_eval.run.sampling import settings_if_narrowed
from calbench_eval.run.seatings import Arrange
from calbench_eval.run.task_files import read_task_files
from calbench_eval.run.tasks import Tasks
from calbench_eval.workers.pool import WorkerPool
from calbench_eval.workers.start import start_workers


def run_from_flags(
    flags: dict[str, Any],
    teams: Callable[[Tasks], Sequence[str]],
    arrange: Arrange | None = None,
    extra: ExtraTables | None = None,
) -> tuple[Plan, Run | None]:
    """Plan the run and play it. A dry run prints its previews instead, and gives no `Run`."""
    game = {name: flags[name] for name in GameSettings.model_fields if flags.get(name) is not None}
    game["weights"] = parse_weights(flags["weights"])
    settings = GameSettings(**game)
    rest = dict(flags)
    llm = take_model_settings(rest)
    options = RunOptions(llm=llm, **{name: rest[name] for name in RunOptions.model_fields if name in rest})
    # A dry run plays nothing, so it needs no workers.
    worker_args = (None, None) if flags["dry_run"] else (options.workers, options.ray)
    with running_policies(), progress_bar() as progress, start_workers(*worker_args) as pool:
        bar = progress.add_task("Reading the tasks", total=None)
        tasks = _tasks(flags["suite"], flags["tasks"], settings.oracle_seconds, pool)
        plan = plan_run(teams(tasks), tasks, flags["seed"], options, settings, flags["out"], arrange)
        _note_unfamiliar_sizes(plan.roster, tasks)
        _note_unfamiliar_sweeps(plan.roster, plan.config.settings.max_sweeps)
        _note_narrow_limit(tasks, options.limit)
        if not flags["dry_run"]:
            progress.reset(bar, description="Playing", total=plan.num_games)
            return plan, execute(
                plan,
                pool,
                flags["out"],
                on_game=lambda: progress.advance(bar),
                on_call=lambda spent: progress.update(bar, description=usage_line(spent)),
                extra=extra,
            )
        previews = preview(plan)
    print_previews(previews, flags["as_json"])
    if plan.reader.judge and not flags["as_json"]:
        print_judge_note()
    return plan, None


def print_run(plan: Plan, run: Run, flags: dict[str, Any], print_tables: Callable[[Console], None]) -> None:
    """Print the results and warnings, and write the report if it was asked for."""
    if flags["as_json"]:
        click.echo(json.dumps(asdict(run), indent=2, default=str))
    else:
        print_tables(Console(highlight=False))
        if run.spent is not None:
            print_spending(run.spent)
        resumed = f" and found {run.resumed} already finished" if run.resumed else ""
        click.echo(printable(f"Played {run.played} games{resumed}. CSV files and traces: {run.folder}"))
    _warn(run)
    if flags["with_report"]:
        judge, options = plan.reader.judge, plan.options
        calling = judge.settings.model_dump(include=set(SHARED_SETTINGS), exclude_defaults=True) if judge else {}
        limits = options.model_dump(include=CallOptions.model_fields.keys() - {"reader", "llm"})
        only = {job.trace for job in plan.jobs()}
        built = build_report([run.folder], only=only, reader=options.reader, llm=calling, **limits)
        with redirect_stdout(sys.stderr if flags["as_json"] else sys.stdout):
            print_report_paths(built)
    if run.lost:
        say(f"error: the run is unfinished, since {run.lost} game(s) have no score")
        click.get_current_context().exit(UNFINISHED)


def can_play(spec: str, scenarios: Tasks) -> bool:
    try:
        Roster([spec], scenarios.samples.values())
    except FieldError as error:
        say(f"note: {spec} is left out. On {error.problem}")
        return False
    return True


def _note_unfamiliar_sizes(roster: Roster, tasks: Tasks) -> None:
    for name, policy in roster.samples.items():
        if isinstance(policy, Learned) and (
            notes := [*filter(None, map(policy.outside_training, tasks.samples.values()))]
        ):
            say(f"note: {name} {notes[0]}")


def _note_unfamiliar_sweeps(roster: Roster, max_sweeps: int) -> None:
    for name, policy in roster.samples.items():
        if isinstance(policy, Learned) and (sweeps := policy.network.sweeps) and max_sweeps not in sweeps:
            say(f"note: {name} was trained for {sweeps}, and --max-sweeps is {max_sweeps}")


def _tasks(suite: str | None, files: tuple[str, ...], oracle_seconds: float, pool: WorkerPool | None) -> Tasks:
    if not files:
        return Tasks.of(load_suite("standard" if suite is None else suite), oracle_seconds)
    if suite is not None:
        raise InputError("give --suite or --tasks, not both")
    return Tasks(read_task_files(files, oracle_seconds, pool))


def _note_narrow_limit(tasks: Tasks, limit: int | None) -> None:
    if limit is not None and limit < len(tasks) and (played := settings_if_narrowed(tasks, limit)):
        kinds = " or ".join(setting_title(setting).lower() for setting in played)
        say(f"note: --limit {limit} plays only tasks with {kinds}; --sample {limit} spreads them over all settings")


def _warn(run: Run) -> None:
    for team, trace in run.first_invalid.items():
        say(f"warning: {team} played invalid turns; to see why: calbench replay {shlex.quote(str(trace))}")
    for team in dict.fromkeys(each.team for each in run.summaries if 0 < each.reflected < each.games):
        say(f"note: only some games of {team} have reflection, and its means are over those")
    warn_of_limits(run.summaries)
    if run.first_unread is not None:
        unread = sum(summary.unread for summary in run.summaries)
        say(f"warning: the judge could not read {unread} game(s), so they have no score. The first: {run.first_unread}")
    if crashed := sum(summary.crashed for summary in run.summaries):
        say(f"warning: a policy crashed or ran out of time in {crashed} game(s), whose remaining meetings failed")
    if errored := sum(summary.errored for summary in run.summaries):
        say(f"warning: {errored} game(s) errored, so their tasks are left out of the means; a rerun retries them")
    for team, error in run.first_errors.items():
        say(f"the first of {team}: {error}" if len(run.first_errors) > 1 else f"the first: {error}")
