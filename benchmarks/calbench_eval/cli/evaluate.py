"""`calbench eval`."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

import click
from click.core import ParameterSource
from rich.console import Console

from calbench_agents import Learned
from calbench_agents.loading.teams import Roster
from calbench_env import InputError, load_suite
from calbench_env.errors import FieldError
from calbench_env.render.text import printable
from calbench_env.scenarios.suites import SUITES
from calbench_env.settings import GameSettings
from calbench_eval.cli.errors import errors_name_flags, say
from calbench_eval.cli.flags import TEAM_HELP, parse_weights, weight_option
from calbench_eval.cli.model_flags import model_options, reader_option, take_model_settings
from calbench_eval.cli.model_output import print_judge_note, print_previews, print_spending, warn_of_limits
from calbench_eval.cli.progress import progress_bar, running_policies
from calbench_eval.cli.report import build_report, print_report_paths
from calbench_eval.cli.tables import print_summaries
from calbench_eval.llm_calls.descriptions import usage_line
from calbench_eval.readers.choice import SHARED_SETTINGS
from calbench_eval.results.folder import stored_setting
from calbench_eval.run.dry_run import preview
from calbench_eval.run.plan import DEFAULT_TEAMS, SCRIPTED_TEAMS, RunOptions, plan_run
from calbench_eval.run.runner import Run, execute
from calbench_eval.run.task_files import read_task_files
from calbench_eval.run.tasks import Tasks
from calbench_eval.workers.pool import WorkerPool
from calbench_eval.workers.start import start_workers
from calbench_training.ray_instance import LOCAL

_DEFAULTS = GameSettings()
_MODEL_HELP = "A language model is llm:MODEL or llm:FILE.toml."


@click.command("eval")
@click.option(
    "--team", metavar="SPEC", multiple=True, default=DEFAULT_TEAMS, help=f"{TEAM_HELP} {_MODEL_HELP} Repeatable."
)
@click.option("--suite", metavar="NAME", help=f"A built-in suite: {', '.join(SUITES)}.  [default: standard]")
@click.option("--tasks", metavar="FILE", multiple=True, help="A task file, in place of a suite. Repeatable.")
@click.option("--out", metavar="DIR", help="The run's folder.  [default: one under runs/, named after the run]")
@click.option("--seed", metavar="N", default=0, help="Seeds the policies. The tasks do not depend on it.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option("--max-sweeps", metavar="N", default=_DEFAULTS.max_sweeps, help="The most sweeps of talk in a round.")
@click.option("--max-retries", metavar="N", default=_DEFAULTS.max_retries, help="Retries after an invalid turn.")
@weight_option
@click.option("--oracle-seconds", default=_DEFAULTS.oracle_seconds, help="CP-SAT's budget for one solve.")
@click.option("--limit", metavar="N", type=int, help="Play only the first N tasks. Raise it later to play more.")
@click.option("--repeats", metavar="N", default=1, help="How many times to play each task.")
@click.option("--workers", metavar="N", type=int, help="Processes that play games.  [default: 1; with --ray, all CPUs]")
@click.option(
    "--ray",
    metavar="[ADDRESS]",
    is_flag=False,
    flag_value=LOCAL,
    help="Play on the Ray cluster at HOST:PORT or `auto`; with no address, on a local instance.",
)
@click.option("--nosy", metavar="SEAT", type=int, help="In every team, this seat asks the others for their reasons.")
@click.option(
    "--labels/--no-labels", default=None, help="Give errands private labels.  [default: with a model or --nosy]"
)
@click.option("--exposure", is_flag=True, help="Measure exposure by replaying policies, in a finished run too.")
@click.option("--exposure-cells", metavar="N", type=int, help="Estimate exposure from N cells (seat and slot) a game.")
@reader_option
@click.option("--report", "with_report", is_flag=True, help="Then write report.html, as calbench report does.")
@model_options
@click.option(
    "--game-seconds", metavar="S", type=float, help="A game that takes longer is errored.  [default: no limit]"
)
def eval_command(
    team: tuple[str, ...],
    suite: str | None,
    tasks: tuple[str, ...],
    out: str | None,
    seed: int,
    as_json: bool,
    weights: tuple[str, ...],
    dry_run: bool,
    with_report: bool,
    **rest: Any,
) -> None:
    """Play teams on tasks and compare them.

    Each game is saved as it ends. Run the same command again to resume.
    """
    with errors_name_flags():
        game = {name: rest.pop(name) for name in GameSettings.model_fields if name in rest}
        settings = GameSettings(weights=parse_weights(weights), **game)
        llm = take_model_settings(rest)
        options = RunOptions(llm=llm, **rest)
        # A dry run plays nothing, so it needs no workers.
        worker_args = (None, None) if dry_run else (options.workers, options.ray)
        with running_policies(), progress_bar() as progress, start_workers(*worker_args) as pool:
            bar = progress.add_task("Reading the tasks", total=None)
            chosen = _tasks(suite, tasks, settings.oracle_seconds, pool)
            if click.get_current_context().get_parameter_source("team") is ParameterSource.DEFAULT:
                team = _default_teams(out, chosen)
            plan = plan_run(team, chosen, seed, options, settings, out)
            _note_unfamiliar_sizes(plan.roster, chosen)
            if dry_run:
                previews = preview(plan)
            else:
                progress.reset(bar, description="Playing", total=len(team) * plan.num_tasks * options.repeats)
                run = execute(
                    plan,
                    pool,
                    out,
                    on_game=lambda: progress.advance(bar),
                    on_call=lambda spent: progress.update(bar, description=usage_line(spent)),
                )
    judge = plan.reader.judge
    if dry_run:
        print_previews(previews, as_json)
        if judge and not as_json:
            print_judge_note(plan.reader.whole_rounds)
        return
    _print_run(run, as_json)
    if with_report:
        calling = judge.settings.model_dump(include=set(SHARED_SETTINGS), exclude_defaults=True) if judge else {}
        limits = options.model_dump(include={"concurrency", "token_budget", "dollar_budget", "moved_from", "workers"})
        built = build_report([run.folder], reader=options.reader, llm=calling, **limits)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            print_report_paths(built)


def _default_teams(out: str | None, tasks: Tasks) -> tuple[str, ...]:
    # Earlier releases had fewer default teams, and their runs must resume with the same ones.
    if (begun := stored_setting(out, "teams")) in ([*SCRIPTED_TEAMS], [*SCRIPTED_TEAMS, "learned"]):
        return tuple(begun)
    return tuple(spec for spec in DEFAULT_TEAMS if _can_play(spec, tasks))


def _can_play(spec: str, scenarios: Tasks) -> bool:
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


def _tasks(suite: str | None, files: tuple[str, ...], oracle_seconds: float, pool: WorkerPool | None) -> Tasks:
    if not files:
        return Tasks.of(load_suite("standard" if suite is None else suite), oracle_seconds)
    if suite is not None:
        raise InputError("give --suite or --tasks, not both")
    return Tasks(read_task_files(files, oracle_seconds, pool))


def _print_run(run: Run, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(asdict(run), indent=2, default=str))
    else:
        print_summaries(Console(highlight=False), run.summaries)
        if run.spent is not None:
            print_spending(run.spent)
        resumed = f" and found {run.resumed} already finished" if run.resumed else ""
        click.echo(printable(f"Played {run.played} games{resumed}. CSV files and traces: {run.folder}"))
    for team, trace in run.first_invalid.items():
        say(f"warning: {team} played invalid turns; to see why: calbench replay {shlex.quote(str(trace))}")
    for team, note in {each.team: each.exposure_note for each in run.summaries if each.exposure_note}.items():
        say(f"note: {team} has no exposure, so its strict figures rest on words ({note})")
    for team in dict.fromkeys(each.team for each in run.summaries if 0 < each.reflected < each.games):
        say(f"note: only some games of {team} have reflection, and its means are over those")
    warn_of_limits(run.summaries)
    if run.first_unread is not None:
        unread = sum(summary.unread for summary in run.summaries)
        say(f"warning: the text of {unread} game(s) is unread, so they have no vps_text. The first: {run.first_unread}")
    if errored := sum(summary.errored for summary in run.summaries):
        say(f"warning: {errored} game(s) errored and are left out of the means; a rerun retries them")
        for team, error in run.first_errors.items():
            say(f"the first{f' of {team}' * (len(run.first_errors) > 1)}: {error}")
