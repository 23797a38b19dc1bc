"""`calbench eval` and `calbench tournament`: from the flags to a finished run, and its output."""

import json
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import click
from rich.console import Console

from calbench_agents import Learned
from calbench_agents.loading.teams import Roster
from calbench_env import Scenario
from calbench_env.errors import FieldError
from calbench_env.exposure.measure import DEFAULT_CELLS, TOURNAMENT_CELLS
from calbench_env.render.text import printable
from calbench_env.scenarios.suites import SUITES
from calbench_env.settings import GameSettings
from calbench_env.upgrade import earlier_default_teams
from calbench_eval.cli.console import UNFINISHED, errors_name_flags, progress_bar, running_policies, say
from calbench_eval.cli.flags import TEAM_HELP, option, parse_weights, together, weight_option
from calbench_eval.cli.model_flags import (
    model_options,
    print_previews,
    print_spending,
    reader_option,
    take_model_settings,
    warn_of_limits,
)
from calbench_eval.cli.report import build_report, print_report_paths
from calbench_eval.cli.tables import print_standings, print_summaries
from calbench_eval.llm_calls.judge import SHARED_SETTINGS
from calbench_eval.results.folder import stored_manifest
from calbench_eval.results.rows import describe, setting_of
from calbench_eval.results.summary import setting_title
from calbench_eval.run.dry_run import preview
from calbench_eval.run.plan import DEFAULT_TEAMS, Arrange, CallOptions, Plan, RunOptions, plan_run
from calbench_eval.run.runner import OnCall, OnGame, Run, execute
from calbench_eval.run.tasks import one_of_each_size, read_tasks
from calbench_eval.tournaments.run import TournamentSize, play_tournament
from calbench_eval.workers.pool import WorkerPool, start_workers
from calbench_training.ray_instance import LOCAL

_MODEL_HELP = "A language model is llm:MODEL or llm:FILE.toml. Repeatable."
_DEFAULTS = GameSettings()
_Result = TypeVar("_Result")

_run_options = together(
    option("--suite NAME", f"A built-in suite: {', '.join(SUITES)}.", shown="standard"),
    option("--tasks FILE", "A task file, in place of a suite. Repeatable.", multiple=True),
    option("--out DIR", "The run's folder.", shown="one under runs/, named after the run"),
    option("--seed N", "Seeds the policies. The tasks do not depend on it.", default=0),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    option("--max-sweeps N", "The most sweeps of talk in a round.", f"{_DEFAULTS.max_sweeps}, or as in training"),
    option("--max-retries N", "Retries after an invalid turn.", default=_DEFAULTS.max_retries),
    weight_option,
    option("--oracle-seconds S", "CP-SAT's budget for one solve.", default=_DEFAULTS.oracle_seconds),
    option("--limit N", "Play only the first N tasks. Raise it later to play more."),
    option("--sample N", "Play only N tasks, spread evenly over their settings."),
    option("--repeats N", "How many times to play each task.", default=1),
    option("--workers N", "Processes that play games, and contain a hard crash.", "1; on Ray, all CPUs"),
    option("--ray [ADDRESS]", "Play on local Ray, or at HOST:PORT or auto.", is_flag=False, flag_value=LOCAL),
    option("--nosy SEAT", "In every team, this seat asks the others for their reasons.", type=int),
    click.option(
        "--labels/--no-labels", default=None, help="Give errands private labels.  [default: with a model or --nosy]"
    ),
    click.option(
        "--exposure/--no-exposure",
        default=None,
        help="Measure exposure on every cell (a seat and a slot), or on none.  [default: on a sample]",
    ),
    option("--exposure-cells N", "The size of that sample.", f"{DEFAULT_CELLS}; in a tournament, {TOURNAMENT_CELLS}"),
    reader_option,
    click.option("--report", "with_report", is_flag=True, help="Then write report.html, as calbench report does."),
    model_options,
    option("--game-seconds S", "A game that takes longer fails its remaining meetings.", "no limit", type=float),
)


@click.command("eval")
@option("--team SPEC", f"{TEAM_HELP} {_MODEL_HELP}", ", ".join(DEFAULT_TEAMS), multiple=True)
@click.option("--rotate", is_flag=True, help="Turn each mixed team through all seats, and average over them.")
@_run_options
def eval_command(team: tuple[str, ...], **flags: Any) -> None:
    """Play teams on tasks and compare them.

    Each game is saved as it ends. Run the same command again to resume. The exit status is 3 if games
    were lost to a provider or a budget.
    """
    with errors_name_flags():
        plan, run = _run_from_flags(flags, team, execute)
    _print_run(plan, run, flags, partial(print_summaries, summaries=run.summaries, mediator=run.mediator))


@click.command("tournament")
@option("--policy SPEC", f"As a seat of eval's --team. {_MODEL_HELP}", ", ".join(DEFAULT_TEAMS), multiple=True)
@option("--tables N", "Mixed seatings, each of which plays every task; 0 for none.", "2 x seats x policies")
@click.option("--crossplay/--no-crossplay", default=True, help="Play each policy among partners of each policy.")
@_run_options
def tournament_command(policy: tuple[str, ...], tables: int | None, crossplay: bool, **flags: Any) -> None:
    """Play policies with each other, and rate what each adds to a team.

    Each game is saved as it ends. Run the same command again to resume.
    """
    with errors_name_flags({"team": "policy", "policies": "policy"}):
        size = TournamentSize(tables=tables, crossplay=crossplay)
        plan, (run, standings) = _run_from_flags(flags, policy, play_tournament, size.arrange)
    _print_run(plan, run, flags, partial(print_standings, standings=standings))


def _default_teams(out: str | None, tasks: Sequence[Scenario]) -> Sequence[str]:
    """Those that can play the tasks."""
    teams = list(earlier_default_teams(stored_manifest(out), DEFAULT_TEAMS) or DEFAULT_TEAMS)
    for spec in teams.copy():
        try:
            Roster([spec], one_of_each_size(tasks))
        except FieldError as error:
            say(f"note: {spec} is left out. On {error.problem}")
            teams.remove(spec)
    return teams


def _run_from_flags(
    flags: dict[str, Any],
    teams: Sequence[str],
    play: Callable[[Plan, WorkerPool | None, OnGame, OnCall], _Result],
    arrange: Arrange | None = None,
) -> tuple[Plan, _Result]:
    """Plan the run and play it. A dry run prints its previews instead, and ends the command."""
    game = {name: flags[name] for name in GameSettings.model_fields if flags.get(name) is not None}
    game["weights"] = parse_weights(flags["weights"])
    settings = GameSettings(**game)
    llm = take_model_settings(flags)
    options = RunOptions(llm=llm, **{name: flags[name] for name in RunOptions.model_fields if name in flags})
    workers = start_workers(None, None) if flags["dry_run"] else start_workers(options.workers, options.ray)
    with running_policies(), progress_bar() as progress, workers as pool:
        bar = progress.add_task("Reading the tasks", total=None)
        tasks = read_tasks(flags["suite"], flags["tasks"], settings.oracle_seconds, pool)
        teams = teams or _default_teams(flags["out"], tasks)
        plan = plan_run(teams, tasks, flags["seed"], options, settings, flags["out"], arrange)
        _note_surprises(plan)
        if not flags["dry_run"]:
            progress.reset(bar, description="Playing", total=plan.num_games)
            on_game = partial(progress.advance, bar)
            return plan, play(plan, pool, on_game, lambda spent: progress.update(bar, description=spent.line()))
        previews = [preview(plan, name) for name in plan.seatings.groups]
    print_previews(previews, flags["as_json"])
    raise click.exceptions.Exit


def _print_run(plan: Plan, run: Run, flags: dict[str, Any], print_tables: Callable[[Console], None]) -> None:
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
        judge = plan.reader.judge
        calling = judge.settings.model_dump(include=set(SHARED_SETTINGS), exclude_defaults=True) if judge else {}
        shared = plan.options.model_dump(include=CallOptions.model_fields.keys() - {"llm"})
        built = build_report([run.folder], only={job.trace for job in plan.jobs()}, llm=calling, **shared)
        with redirect_stdout(sys.stderr if flags["as_json"] else sys.stdout):
            print_report_paths(built)
    if run.lost:
        say(f"error: the run is unfinished, since {run.lost} game(s) have no score")
        click.get_current_context().exit(UNFINISHED)


def _note_surprises(plan: Plan) -> None:
    """Note weights that were trained for other games, and a limit that leaves out whole kinds of task."""
    max_sweeps, limit = plan.config.settings.max_sweeps, plan.options.limit
    for name, policy in plan.roster.samples.items():
        if isinstance(policy, Learned):
            if note := next(filter(None, map(policy.outside_training, one_of_each_size(plan.all_tasks))), None):
                say(f"note: {name} {note}")
            if (sweeps := policy.network.sweeps) and max_sweeps not in sweeps:
                say(f"note: {name} was trained for {sweeps}, and --max-sweeps is {max_sweeps}")
    settings = [setting_of(describe(task)) for task in plan.all_tasks] if limit else []
    if (played := set(settings[:limit])) != set(settings):
        kinds = " or ".join(setting_title(setting).lower() for setting in sorted(played))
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
