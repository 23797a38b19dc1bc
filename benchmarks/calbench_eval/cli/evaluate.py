"""`calbench eval`, `tournament` and `report`: from the flags to a finished run, and its output."""

import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import click

from calbench_agents import Learned
from calbench_agents.loading.teams import Roster
from calbench_env import Scenario
from calbench_env.errors import FieldError
from calbench_env.exposure.measure import DEFAULT_CELLS, TOURNAMENT_CELLS
from calbench_env.io.files import StrPath
from calbench_env.render.text import printable
from calbench_env.scenarios.suites import SUITES
from calbench_env.settings import GameSettings
from calbench_env.upgrade import earlier_default_teams
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.cli.console import (
    UNFINISHED,
    errors_name_flags,
    print_previews,
    print_spending,
    print_tables,
    progress_bar,
    running_policies,
    say,
    standings_tables,
    summary_tables,
)
from calbench_eval.cli.flags import (
    TEAM_HELP,
    calling_options,
    model_options,
    option,
    parse_weights,
    reader_option,
    take_model_settings,
    together,
    weight_option,
)
from calbench_eval.llm_calls.judge import SHARED_SETTINGS
from calbench_eval.reporting.build import Report, report
from calbench_eval.results.folder import stored_manifest
from calbench_eval.results.rows import describe, setting_of
from calbench_eval.results.summary import setting_title, teams_with
from calbench_eval.results.tables import Cell, Table, share
from calbench_eval.run.dry_run import preview
from calbench_eval.run.plan import (
    DEFAULT_TEAMS,
    Arrange,
    CallOptions,
    Plan,
    RunOptions,
    one_of_each_size,
    plan_run,
    read_tasks,
)
from calbench_eval.run.runner import Run, execute
from calbench_eval.tournaments.run import Standings, TournamentSize, play_tournament
from calbench_eval.workers.pool import start_workers
from calbench_training.ray_instance import LOCAL

_MODEL_HELP = "A language model is llm:MODEL or llm:FILE.toml. Repeatable."
_POOL_HELP = "Show the teams that match, such as one method's training seeds, as one. With wildcards. Repeatable."
_LABELS_HELP = "Give errands private labels.  [default: with a model or --nosy]"
_EXPOSURE_HELP = "Measure exposure on every cell (a seat and a slot), or on none.  [default: on a sample]"
_DEFAULTS = GameSettings()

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
    click.option("--labels/--no-labels", default=None, help=_LABELS_HELP),
    click.option("--exposure/--no-exposure", default=None, help=_EXPOSURE_HELP),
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
        played = _run_from_flags(flags, team)
    _print_run(flags, *played)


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
        played = _run_from_flags(flags, policy, TournamentSize(tables=tables, crossplay=crossplay).arrange)
    _print_run(flags, *played)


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
    flags: dict[str, Any], teams: Sequence[str], arrange: Arrange | None = None
) -> tuple[Plan, Run, Standings | None]:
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
            if stored_manifest(plan.folder):  # A user's policy may have ended the process that began this run.
                users = set(filter(plan.roster.has_users_code, plan.roster.teams))
                plan = replace(plan, isolated=users - plan.config.with_model)
            progress.reset(bar, description="Playing", total=plan.num_games)
            hooks = partial(progress.advance, bar), lambda spent: progress.update(bar, description=spent.line())
            run, standings = play_tournament(plan, pool, *hooks) if arrange else (execute(plan, pool, *hooks), None)
            return plan, run, standings
        previews = [preview(plan, name) for name in plan.seatings.groups]
    print_previews(previews, flags["as_json"])
    raise click.exceptions.Exit


def _print_run(flags: dict[str, Any], plan: Plan, run: Run, standings: Standings | None) -> None:
    """Print the results and warnings, and write the report if it was asked for."""
    if flags["as_json"]:
        click.echo(json.dumps(asdict(run), indent=2, default=str))
    else:
        for tables in standings_tables(standings) if standings else [summary_tables(run.summaries, run.mediator)]:
            print_tables(tables)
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
@reader_option
@calling_options
def report_command(folders: tuple[str, ...], pool: tuple[str, ...], **options: Any) -> None:
    """Explain runs in one page: leaderboards, plots, behaviours and replays.

    It is made from the traces in the folders of calbench eval. No game is played.
    """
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
    with progress_bar() as progress:
        bar = progress.add_task("Reading", total=None)
        return report(*folders, on_game=lambda games: progress.update(bar, total=games, advance=1), **options)


def _print_report_paths(built: Report) -> None:
    if built.replays < built.games:
        advice = "For others, give calbench report --replay TEAM/TASK or --replays all."
        click.echo(f"The page can replay {built.replays:,} of {built.games:,} game(s). {advice}")
    click.echo(printable(f"Plots and tables: {built.files}"))
    click.echo(printable(f"Report: {built.page}"))
