"""`calbench eval`, `tournament` and `report`: from the flags to a finished run, and its output."""

import gc
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any, TypeVar

import click

from calbench_agents import Learned
from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath
from calbench_env.render import printable
from calbench_env.upgrade import earlier_default_teams
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.cli import console
from calbench_eval.cli.console import errors_name_flags, print_spending, print_tables, progress_bar, say
from calbench_eval.cli.flags import TEAM_HELP, calling_options, option, run_options, run_settings, take_model_settings
from calbench_eval.llm_calls.calls import OnCall
from calbench_eval.llm_calls.judge import SHARED_SETTINGS
from calbench_eval.reporting.build import Report, report
from calbench_eval.results.folder import stored_manifest
from calbench_eval.results.rows import describe, setting_of
from calbench_eval.results.summary import setting_title, teams_with
from calbench_eval.results.tables import Cell, Table, share
from calbench_eval.run.dry_run import preview
from calbench_eval.run.plan import DEFAULT_TEAMS, Arrange, CallOptions, Plan, RunOptions, plan_run, read_tasks
from calbench_eval.run.runner import OnGame, Run, execute
from calbench_eval.tournaments.run import TournamentSize, play_tournament
from calbench_eval.workers.pool import WorkerPool, start_workers

_T = TypeVar("_T")
_Play = Callable[[Plan, WorkerPool | None, OnGame, OnCall], _T]
_DEFAULT_HELP = f"those that fit the tasks of {', '.join(DEFAULT_TEAMS)}"
_MODEL_HELP = "A language model is llm:MODEL or llm:FILE.toml. Repeatable."
_POOL_HELP = "Show the teams that match, such as one method's training seeds, as one. With wildcards. Repeatable."


@click.command("eval")
@option("--team SPEC", f"{TEAM_HELP} {_MODEL_HELP}", _DEFAULT_HELP, multiple=True)
@click.option("--rotate", is_flag=True, help="Turn each mixed team through all seats, and average over them.")
@run_options
def eval_command(team: tuple[str, ...], **flags: Any) -> None:
    """Play teams on tasks and compare them.

    Each game is saved as it ends. Run the same command again to resume. The exit status is 3 if games
    were lost to a provider or a budget.
    """
    with errors_name_flags():
        plan, run = _on_given_tasks(flags, team, execute)
    print_run(flags, plan, run, lambda: console.print_summaries(run.summaries, run.mediator))


@click.command("tournament")
@option("--policy SPEC", f"As a seat of eval's --team. {_MODEL_HELP}", _DEFAULT_HELP, multiple=True)
@option("--tables N", "Mixed seatings, each of which plays every task; 0 for none.", "2 x seats x policies")
@click.option("--crossplay/--no-crossplay", default=True, help="Play each policy among partners of each policy.")
@run_options
def tournament_command(policy: tuple[str, ...], tables: int | None, crossplay: bool, **flags: Any) -> None:
    """Play policies with each other, and rate what each adds to a team.

    Each game is saved as it ends. Run the same command again to resume.
    """
    with errors_name_flags({"team": "policy", "policies": "policy"}):
        size = TournamentSize(tables=tables, crossplay=crossplay)
        plan, (run, standings) = _on_given_tasks(flags, policy, play_tournament, size.arrange)
    print_run(flags, plan, run, lambda: console.print_standings(standings))


def _on_given_tasks(
    flags: dict[str, Any], teams: Sequence[str], play: _Play[_T], arrange: Arrange | None = None
) -> tuple[Plan, _T]:
    def planner(pool: WorkerPool | None) -> Plan:
        tasks = read_tasks(flags["suite"], flags["tasks"], settings.oracle_seconds, pool)
        chosen = teams or earlier_default_teams(stored_manifest(flags["out"]), DEFAULT_TEAMS) or DEFAULT_TEAMS
        return plan_run(chosen, tasks, flags["seed"], options, settings, flags["out"], arrange)

    options, settings = run_settings(flags)
    return run_from_flags(flags, options, planner, play)


def run_from_flags(
    flags: dict[str, Any], options: RunOptions, planner: Callable[[WorkerPool | None], Plan], play: _Play[_T]
) -> tuple[Plan, _T]:
    """Plan the run and play it. A dry run prints its previews instead, and ends the command."""
    workers = start_workers(None, None) if flags["dry_run"] else start_workers(options.workers, options.ray)
    with console.running_policies(), progress_bar() as progress, workers as pool:
        bar = progress.add_task("Reading the tasks", total=None)
        note_surprises(plan := planner(pool))
        if not flags["dry_run"]:
            progress.reset(bar, description="Playing", total=plan.num_games)
            hooks = partial(progress.advance, bar), lambda spent: progress.update(bar, description=spent.line())
            return plan, play(plan, pool, *hooks)
        previews = [preview(plan, name) for name in plan.seatings.groups]
    show = console.print_json if flags["as_json"] else console.print_previews
    show(previews)
    raise click.exceptions.Exit


def print_run(flags: dict[str, Any], plan: Plan, run: Run, print_figures: Callable[[], None]) -> None:
    if flags["as_json"]:
        console.print_json(run)
    else:
        print_figures()
        if run.spent is not None:
            print_spending(run.spent)
        resumed = f" and found {run.resumed} already finished" if run.resumed else ""
        click.echo(printable(f"Played {run.played} games{resumed}. CSV files and traces: {run.folder}"))
    _warn(run)
    if flags["with_report"]:
        judge = plan.reader.judge
        calling = judge.settings.model_dump(include=set(SHARED_SETTINGS), exclude_defaults=True) if judge else {}
        shared = plan.options.model_dump(include=CallOptions.model_fields.keys() - {"llm"})
        built = _build_report([run.folder], only={job.trace for job in plan.jobs()}, llm=calling, **shared)
        with redirect_stdout(sys.stderr if flags["as_json"] else sys.stdout):
            _print_report_paths(built)
    if run.lost:
        say(f"error: the run is unfinished, since {run.lost} game(s) have no score")
        click.get_current_context().exit(console.UNFINISHED)


def note_surprises(plan: Plan) -> None:
    """Note weights that were trained for other games, and a limit that leaves out whole kinds of task."""
    max_sweeps, limit = plan.config.settings.max_sweeps, plan.options.limit
    for name, policy in plan.roster.samples.items():
        if isinstance(policy, Learned):
            if note := next(filter(None, map(policy.outside_training, plan.sizes)), None):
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
    if overflowed := sum(summary.overflowed for summary in run.summaries):
        problem = f"{overflowed} game(s) outgrew a model's context, so their tasks are left out of the means"
        say(f"warning: {problem}; give the server a longer context, then add --retry-overflow")
    for team in teams_with("shrunk_prompts", run.summaries):
        say(f"warning: {team}: the server's token counts show that it cut prompts short; give it a longer context")
    for team in teams_with("replies_cut_off", run.summaries):
        say(f"warning: {team} had replies cut off, which count against it; a higher --max-tokens may help")
    if run.first_unread is not None:
        unread = sum(summary.unread for summary in run.summaries)
        say(f"warning: the judge could not read {unread} game(s), so they have no score. The first: {run.first_unread}")
    if crashed := sum(summary.crashed for summary in run.summaries):
        say(f"warning: a policy crashed or ran out of time in {crashed} game(s), whose remaining meetings failed")
    if errored := sum(summary.errored for summary in run.summaries):
        say(f"warning: {errored} game(s) errored, so their tasks are left out of the means; a rerun retries them")
    for team, error in run.first_errors.items():
        say(f"the first of {team}: {error}" if len(run.first_errors) > 1 else f"the first: {error}")


@click.command("report")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@option("--out DIR", "Where the report goes.", "the first run's folder")
@option("--replays N|all", "How many games the page can replay.", "1,000, or 25 MB")
@option("--replay GAME", "A game to include: TASK or TEAM/TASK, with wildcards. Repeatable.", multiple=True)
@option("--pool NAME=PATTERN", _POOL_HELP, multiple=True)
@option("--workers N", "Processes that read traces.", "all cores on big runs")
@calling_options
def report_command(folders: tuple[str, ...], pool: tuple[str, ...], **options: Any) -> None:
    """Explain runs in one page: leaderboards, plots, behaviours and replays.

    It is made from the traces in the folders of calbench eval. No game is played.
    """
    gc.set_threshold(50_000)  # A report keeps nearly all that it builds, so frequent collections would only waste time.
    with errors_name_flags():
        llm = take_model_settings(options)
        built = _build_report(folders, llm=llm, pool=_pool_patterns(pool), **options)
    columns, rows = [Cell("Team"), *(Cell(behaviour.replace("_", " ")) for behaviour in Behaviour)], []
    for team, own in built.rates.items():
        cells = (Cell("-") if each.rate is None else Cell(f"{each.count:,}", share(each.rate)) for each in own.values())
        rows.append([Cell(team), *cells])
    estimates = f" Those found in free text are estimates, by {built.reader}." if built.reader else ""
    notes = [f"Counts, each above its rate.{estimates}"]
    print_tables([Table("Behaviours", columns, rows, notes)])
    for folder, spent in built.spent.items():
        if len(folders) > 1:
            click.echo(printable(f"{folder}:"))
        print_spending(spent)
    for caution in built.cautions:
        say(f"note: {caution}")
    _print_report_paths(built)


def _pool_patterns(flags: Sequence[str]) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for flag in flags:
        name, _, pattern = (part.strip() for part in flag.partition("="))
        if not (name and pattern):
            raise FieldError("pool", f"should be NAME=PATTERN, as in 'ppo=learned:runs/seed-*', got {flag!r}")
        patterns.setdefault(name, []).append(pattern)
    return patterns


def _build_report(folders: Sequence[StrPath], **options: Any) -> Report:
    with console.counting("Reading") as on_game:
        return report(*folders, on_game=on_game, **options)


def _print_report_paths(built: Report) -> None:
    if built.replays < built.games:
        advice = "For others, give calbench report --replay TEAM/TASK or --replays all."
        click.echo(f"The page can replay {built.replays:,} of {built.games:,} game(s). {advice}")
    click.echo(printable(f"Plots and tables: {built.files}"))
    click.echo(printable(f"Report: {built.page}"))
