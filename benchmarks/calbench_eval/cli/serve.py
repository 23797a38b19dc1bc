"""`calbench serve`: a run in which outside agents play seats through an MCP server."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from typing import Any, NoReturn, TextIO

import click

from calbench_agents.loading.teams import Team
from calbench_agents.outside import NAME, is_outside
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError, brief, missing_extra, require_seat
from calbench_env.settings import TextSettings
from calbench_env.text.prompts import load_prompts
from calbench_eval.benchmarking.design import SIZE
from calbench_eval.benchmarking.run import Benchmark, plan_benchmark, play_benchmark
from calbench_eval.benchmarking.scorecard import scorecard_tables
from calbench_eval.cli import console
from calbench_eval.cli.evaluate import note_surprises, print_run
from calbench_eval.cli.flags import game_options, model_options, option, report_options, run_settings, spending_options
from calbench_eval.run.plan import Plan, plan_run, read_tasks, require_distinct
from calbench_eval.run.runner import Run, execute
from calbench_eval.tools.host import DisconnectedError, Host

DEFAULT_SEAT = 1  # In meetings of three among five agents, it leads as often as it follows.
DEFAULT_TURN_SECONDS = 300.0
_TEAM_HELP = "The teammates: one policy, or one for each other seat, joined by commas."
_BENCHMARK_HELP = "Play the small preset of calbench benchmark. Its track self needs --http, and five clients."
_WITH_A_BENCHMARK = {
    "benchmark",
    "name",
    "words",
    "http",
    "host",
    "turn_seconds",
    "out",
    "seed",
    "as_json",
    "with_report",
}


@click.command("serve")
@option("--seat N", "A seat for an outside agent. Repeatable, with --http.", DEFAULT_SEAT, multiple=True)
@option("--team SPEC", _TEAM_HELP, default="imap")
@option("--name NAME", "The outside agent's name in results. Give each agent its own.")
@click.option("--words", is_flag=True, help="Allow it no typed statements.")
@click.option("--benchmark", is_flag=True, help=_BENCHMARK_HELP)
@option("--http PORT", "Serve over streamable HTTP. With 0, any free port.", type=click.IntRange(0, 65535))
@option("--host ADDRESS", "Where HTTP listens.", "127.0.0.1")
@option("--turn-seconds S", "A turn that takes longer is lost.", f"{DEFAULT_TURN_SECONDS:g} over HTTP", type=float)
@game_options
@report_options
@model_options
@spending_options
def serve_command(name: str | None, words: bool, turn_seconds: float | None, **flags: Any) -> None:
    """Let agents that call tools play seats, as an MCP server over stdio or HTTP.

    Each turn is saved. Run the same command again to resume, in the middle of a game too. The exit status is 3 if the
    run is unfinished.
    """
    if problem := missing_extra("mcp", ("mcp",)):
        raise InputError(f"calbench serve {problem}")
    over_http = flags["http"] is not None
    with ExitStack() as stack:
        # Over stdio, standard output belongs to the protocol.
        wire = None if over_http else stack.enter_context(_own_standard_output())
        with console.errors_name_flags(), console.running_policies():
            if turn_seconds is not None and not 0 < turn_seconds <= 10**6:
                raise FieldError("turn_seconds", f"should be above 0, and at most a million, got {turn_seconds:g}")
            plan, seats = _plan(_spec_of(name, words), flags)
            prompts = load_prompts(TextSettings(statements=not words), plan.config.settings.weights)
            seconds = turn_seconds or (DEFAULT_TURN_SECONDS if over_http else None)
            host = Host(prompts, seats if over_http else (), seconds)
            _start_server(host, wire, flags, stack)
            console.say(f"Games are saved in {plan.folder.absolute()}")
            play = play_benchmark if flags["benchmark"] else execute
            try:
                run = play(replace(plan, host=host.play), None, None, None)
            except DisconnectedError as error:
                stack.callback(host.close)
                _leave_unfinished(f"{error}; the same command resumes it")
        # Only once all is written, since a client may end the server as soon as it hears that no game is left.
        stack.callback(host.close, is_finished=not run.lost)
        _print(flags, plan, run)


def _print(flags: dict[str, Any], plan: Plan, run: Run) -> None:
    if isinstance(run, Benchmark):
        print_run(flags, plan, run, lambda: console.print_tables(scorecard_tables(run.scorecard).values()))
        if any(track.lost for track in run.scorecard.tracks):
            _leave_unfinished("its track self was begun over HTTP, so finish it with --http")
    else:
        print_run(flags, plan, run, lambda: console.print_summaries(run.summaries, run.mediator))


def _start_server(host: Host, wire: TextIO | None, flags: dict[str, Any], stack: ExitStack) -> None:
    from calbench_eval.tools import server  # Imported late, since it needs the extra.

    if wire is not None:
        server.serve_stdio(host, wire)
        return
    url, tokens = stack.enter_context(server.serve_http(host, flags["host"] or "127.0.0.1", flags["http"]))
    for seat, token in tokens.items():
        console.say(f"Seat {seat}: {url} with the header Authorization: Bearer {token}")


def _leave_unfinished(cause: str) -> NoReturn:
    console.say(f"error: the run is unfinished: {cause}")
    raise click.exceptions.Exit(console.UNFINISHED)


@contextmanager
def _own_standard_output() -> Iterator[TextIO]:
    """Yield standard output as a file of its own. Whatever else is printed, by C code too, goes to standard error."""
    wire = open(os.dup(1), "w", encoding="utf-8", newline="\n")  # noqa: SIM115 (it lasts as long as the process)
    os.dup2(2, 1)
    with redirect_stdout(sys.stderr):
        yield wire


def _spec_of(name: str | None, words: bool) -> str:
    if name is not None and ("," in name or not name.strip()):
        raise FieldError("name", f"should be text with no comma, got {brief(name)}")
    label = f"{(name or '').strip()} {'in words' if words else ''}".strip()
    return f"{NAME}:{label}" if label else NAME


def _plan(spec: str, flags: dict[str, Any]) -> tuple[Plan, Sequence[int]]:
    """The run's plan, and the seats that outside agents play in it."""
    context, seats = click.get_current_context(), flags["seat"] or (DEFAULT_SEAT,)
    given = {name for name in flags if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE}
    if flags["http"] is None and (flags["host"] or len(seats) > 1):
        raise FieldError("host" if flags["host"] else "seat", "needs --http, since stdio has one client for one seat")
    # One game at a time, and errands have labels, as with any model.
    options, settings = run_settings(flags | {"concurrency": 1, "labels": flags["labels"] is not False})
    if not flags["benchmark"]:
        tasks = read_tasks(flags["suite"], flags["tasks"], settings.oracle_seconds)
        team = _team(spec, seats, flags["team"], tasks)
        note_surprises(plan := plan_run([team], tasks, flags["seed"], options, settings, flags["out"]))
        if not plan.models and (unused := given & {"token_budget", "dollar_budget", "moved_from"}):
            raise FieldError(min(unused), "is for teammates such as llm:MODEL, and cannot limit an outside agent")
        return plan, seats
    if unused := given - _WITH_A_BENCHMARK:
        raise FieldError(min(unused), "cannot go with --benchmark, which fixes the games")
    if flags["out"] is None:
        raise FieldError("benchmark", "needs --out, the folder that is the submission")
    plan = plan_benchmark(spec, flags["out"], "small", flags["seed"] if "seed" in given else None, options)
    if flags["http"] is None and plan.seatings.tasks:  # One client in every seat would see every calendar.
        plan.seatings.tasks[Team(spec)].clear()
    return plan, range(SIZE.num_agents)


def _team(spec: str, seats: Sequence[int], teammates: str, tasks: Sequence[Scenario]) -> str:
    task = tasks[0]
    if any(other.num_agents != task.num_agents for other in tasks):
        raise FieldError("tasks", "have different numbers of agents; serve each number in a run of its own")
    require_distinct("seat", (str(require_seat("seat", seat, task.num_agents)) for seat in seats))
    names, count = Team(teammates).names, task.num_agents - len(seats)
    if len(names) not in (1, count) or any(map(is_outside, names)):
        problem = f"give one teammate, or one for each of the {count} seats that --seat leaves, not {teammates!r}"
        raise FieldError("team", problem)
    others = iter(names * count)
    return ",".join(spec if seat in seats else next(others) for seat in range(task.num_agents))
