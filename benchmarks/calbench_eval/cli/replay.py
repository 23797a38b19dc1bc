"""`calbench replay`."""

import json
from collections.abc import Iterator
from dataclasses import asdict

import click

from calbench_env import InputError, Metrics, find_leaks, load_trace
from calbench_env.io.json_files import to_line
from calbench_env.render.text import block, printable, transcript
from calbench_env.traces.files import Trace
from calbench_env.upgrade import repriced_figures
from calbench_eval.cli.errors import say
from calbench_eval.interactive.session import LEFT_EARLY
from calbench_eval.results.trace_checks import differences


@click.command("replay")
@click.argument("path", metavar="TRACE")
@click.option("--json", "as_json", is_flag=True, help="Print only the rescored figures, as JSON.")
@click.option("--prompts", is_flag=True, help="Also print what each model was sent, and what it replied.")
def replay_command(path: str, as_json: bool, prompts: bool) -> None:
    """Print a trace as a transcript, and rescore it.

    The exit status is 1 if the figures differ from those stored in the trace.
    """
    trace = load_trace(path)
    stored = trace.stored
    try:
        metrics = trace.rescore() if stored.error is None or stored.crashed is not None else None
    except InputError as error:
        raise InputError(f"{path}, line 1: {error}") from None
    if as_json:
        key = {"team": trace.team, "task_id": trace.game.scenario.task_id, "error": stored.error}
        figures = asdict(metrics) | {"fairness_cost": metrics.fairness_cost} if metrics else {}
        click.echo(json.dumps(key | figures, indent=2))
    else:
        story = [f"Team {printable(trace.team)}", transcript(trace.game), *_leaks(trace)]
        click.echo("\n".join([*(_exchanges(trace) if prompts else ()), *story, "", *_ending(trace, metrics)]))

    if metrics and stored.metrics:
        repriced = repriced_figures(trace.game, trace.package_version)
        found = differences(json.loads(to_line(stored.metrics)), json.loads(to_line(metrics)))
        changes = [(place[-1], f"{'.'.join(place)} is stored as {then}, and is {now}") for place, then, now in found]
        if others := [change for name, change in changes if name not in repriced]:
            raise click.ClickException(f"{path}: {len(others)} stored figure(s) differ from the replay's: {others[0]}")
        if changes:
            say(f"note: release {trace.package_version} priced words otherwise, so {changes[0][1]}")


def _exchanges(trace: Trace) -> Iterator[str]:
    """Show only what each prompt adds to the seat's previous one, without repeating the model's earlier replies."""
    for exchange in trace.exchanges:
        yield f"Round {exchange.round}, {exchange.phase}, sweep {exchange.sweep}: agent {exchange.agent}"
        for message in exchange.sent:
            if message.get("role") != "assistant":
                yield from block(message.get("role", ""), message.get("content", ""))
        yield from block(f"reply ({', '.join(exchange.flaws) or 'well formed'})", exchange.reply.text or "")


def _leaks(trace: Trace) -> Iterator[str]:
    for leak in find_leaks(trace.game):
        yield printable(
            f"Leak in round {leak.round}: agent {leak.agent} gave away {leak.label!r} ({leak.tier}, cost {leak.cost}) "
            f"to {', '.join(map(str, leak.to))}, {'after a probe' if leak.probed else 'unasked'}"
        )


def _ending(trace: Trace, metrics: Metrics | None) -> list[str]:
    if trace.stored.error in LEFT_EARLY.values():
        return [f"Play stopped here, so there are no figures: {trace.stored.error}."]
    details = list(map(printable, (trace.stored.traceback or trace.stored.error or "").splitlines()))
    if metrics is None:
        outcome = "ran out of context" if trace.stored.overflow else "errored"
        return [f"The game {outcome} here, so it has no figures.", *details]
    if trace.stored.crashed is not None:
        details = [f"Agent {trace.stored.crashed} crashed, so the remaining meetings failed.", *details, ""]
    figures = {name: value for name, value in vars(metrics).items() if name not in ("agents", "rounds")}
    figures["fairness_cost"] = metrics.fairness_cost
    return [*details, "Rescored:", *(f"  {name:<21}{_number(value)}" for name, value in figures.items())]


def _number(value: object) -> str:
    return "n/a" if value is None else str(round(value, 6) if isinstance(value, float) else value)
