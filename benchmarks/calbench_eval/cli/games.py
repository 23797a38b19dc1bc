"""The commands for tasks and for games in words: `calbench play`, `replay`, `export` and `generate`."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import click

from calbench_env import Metrics, find_leaks, with_labels
from calbench_env.errors import FieldError, InputError, errors_in
from calbench_env.io.files import to_line
from calbench_env.render import block, printable, transcript
from calbench_env.scenarios.files import save_scenarios, scenario_line
from calbench_env.scenarios.generator import SUITES, generate_scenarios, load_suite
from calbench_env.settings import TextSettings
from calbench_env.traces.files import Trace, load_trace
from calbench_env.upgrade import repriced_figures
from calbench_eval.cli.console import errors_name_flags, say
from calbench_eval.cli.flags import generator_options, model_options, option, prompt_version_option, take_model_settings
from calbench_eval.exporting.run import export
from calbench_eval.interactive import session
from calbench_eval.interactive.person import QuitError, prepare_input, show
from calbench_eval.results.folder import differences

_TASK_COUNT = 36
_TEAMMATES_HELP = "A policy, as in calbench eval (sieve, llm:MODEL); or one for each other seat, joined by commas."


@click.command("play")
@click.option("--seat", metavar="N", default=1, help="Your seat. In each meeting, the lowest number leads.")
@click.option("--teammates", "--team", "team", metavar="SPEC", default="imap", help=_TEAMMATES_HELP)
@click.option("--seed", metavar="N", default=0, help="Seeds the generated task and the teammates.")
@click.option("--out", metavar="FILE", help="The trace, a new file.  [default: runs/play/game-N.jsonl]")
@click.option("--suite", metavar="NAME", help="Play a task of this built-in suite, in place of a generated one.")
@click.option("--tasks", metavar="FILE", help="Play a task of this file.")
@click.option("--task", metavar="ID|N", help="Which task of the suite or the file.  [default: the first]")
@click.option("--labels/--no-labels", default=True, help="Give errands private labels.")
@generator_options(**session.SMALL_GAME)
@model_options
def play_command(seat: int, team: str, seed: int, out: str | None, labels: bool, **flags: Any) -> None:
    """Take a seat yourself, among policies or language models.

    Type "help" at any prompt for what you can say. Input can be piped, one line for each prompt.
    """
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found in the working directory.
    prepare_input()
    with errors_name_flags():
        llm = take_model_settings(flags)
        task = session.choose_task(seat, seed, **flags)
        task = with_labels(task) if labels else task
        specs = session.seat_specs(task, seat, team)
        policies = session.make_teammates(task, seat, specs, seed, llm)
        path = _claim_trace(out)
    try:
        session.play_game(task, specs, policies, seed, path)
        session.debrief(load_trace(path), seat)
    except QuitError:
        pass
    except EOFError:
        raise click.ClickException(session.LEFT_EARLY[EOFError]) from None
    finally:
        show(f"The game is saved. To see every agent's turns: calbench replay {shlex.quote(str(path))}")


def _claim_trace(out: str | None) -> Path:
    """Create the trace's file, so that no other game can take its name. An existing file is never replaced."""
    for path in (Path(f"runs/play/game-{number}.jsonl") for number in count(1)) if out is None else [Path(out)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
    raise FieldError("out", f"{out} exists; name a new file")


@click.command("replay")
@click.argument("path", metavar="TRACE")
@click.option("--json", "as_json", is_flag=True, help="Print only the rescored figures, as JSON.")
@click.option("--prompts", is_flag=True, help="Also print what each model was sent, and its replies or tool calls.")
def replay_command(path: str, as_json: bool, prompts: bool) -> None:
    """Print a trace as a transcript, and rescore it.

    The exit status is 1 if the figures differ from those stored in the trace.
    """
    trace = load_trace(path)
    stored = trace.stored
    with errors_in(f"{path}, line 1"):
        metrics = trace.rescore() if stored.error is None or stored.crashed is not None else None
    if as_json:
        key = {"team": trace.team, "task_id": trace.game.scenario.task_id, "error": stored.error}
        figures = asdict(metrics) | {"fairness_cost": metrics.fairness_cost} if metrics else {}
        click.echo(json.dumps(key | figures, indent=2))
    else:
        partners = [printable(f"Agent {seat} is {member}") for seat, member in trace.partners.items()]
        story = [f"Team {printable(trace.team)}", *partners, transcript(trace.game), *_leaks(trace), *_slips(trace)]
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
    for seat, calls in trace.tool_calls.items():
        for call in calls:
            yield printable(f"Agent {seat} calls {call.tool} {call.arguments}")
            yield from block("error" if call.failed else "result", call.result) if call.result else ()


def _slips(trace: Trace) -> Iterator[str]:
    for seat, calls in trace.tool_calls.items():
        yield from (printable(f"Slip of agent {seat}, in {call.tool}: {call.result}") for call in calls if call.failed)


def _leaks(trace: Trace) -> Iterator[str]:
    for leak in find_leaks(trace.game):
        told = f"to {', '.join(map(str, leak.to))}, {'after a probe' if leak.probed else 'unasked'}"
        label = f"{leak.label!r} ({leak.tier}, cost {leak.cost})"
        yield printable(f"Leak in round {leak.round}: agent {leak.agent} gave away {label} {told}")


def _ending(trace: Trace, metrics: Metrics | None) -> list[str]:
    if trace.stored.error in session.LEFT_EARLY.values():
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


@click.command("export")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", required=True, help="The JSON Lines file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--team", metavar="SPEC", multiple=True, help="Only this team's games; wildcards work. Repeatable.")
@click.option("--seat", metavar="N", type=int, multiple=True, help="Only this seat's chats. Repeatable.")
@click.option("--min-score", metavar="X", type=float, help="Only games whose score is at least X, such as -0.2.")
@click.option("--min-strict-score", metavar="X", type=float, help="The same for the strict score.")
@click.option("--words", is_flag=True, help="Write messages in plain words, not as statements.")
@prompt_version_option
@click.option("--llm", metavar="NAME=VALUE", multiple=True, help="Another setting of the prompts. Repeatable.")
@click.option("--labels/--no-labels", default=None, help="Add private labels.  [default: in games with no model]")
@click.option("--metadata", is_flag=True, help="Add each chat's team, task, seat and scores. Providers may refuse it.")
def export_command(folders: tuple[str, ...], words: bool, **flags: Any) -> None:
    """Write a run's games as chats for fine-tuning, one line for each seat that had a turn.

    A model's seat keeps the prompts that it played with, but for the settings that you give here.
    """
    with errors_name_flags():
        text = take_model_settings(flags)
        if other := [name for name in text if name not in TextSettings.model_fields]:
            raise FieldError("llm", f"{other[0]} does not change prompts, so it does not apply to an export")
        if words and text.setdefault("statements", False):
            raise FieldError("words", "cannot go with statements=true")
        written = export(*folders, **flags, **text)
    below = f", leaving out {written.below_score:,} game(s) for their score" if written.below_score else ""
    say(f"Wrote {written.chats:,} chats of {written.games:,} game(s) to {written.file}{below}")


@click.command("generate")
@option("--out FILE", "The task file to write, as JSON Lines.", "standard output")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@option("--count N", "How many tasks.", _TASK_COUNT)
@option("--seed N", "The same seed, count and settings give the same tasks.", 0)
@option("--like SUITE", f"Fresh tasks with the settings of a built-in suite: {', '.join(SUITES)}.")
@option("--suite SUITE", "Write a built-in suite's own tasks, which no seed reproduces.")
@generator_options()
def generate_command(out: str | None, force: bool, suite: str | None, **flags: Any) -> None:
    """Write solvable tasks, a third each easy, medium and hard.

    Give the file to `calbench eval --tasks`. The flags from --agents on cannot go with --like or --suite.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    if out is not None and Path(out).exists() and not force:
        raise InputError(f"--out: {out} exists; add --force to replace it")
    with errors_name_flags():
        if suite is not None and given:
            raise FieldError(next(iter(given)), "cannot go with --suite, whose tasks are fixed; try --like")
        count = given.pop("count", _TASK_COUNT)
        scenarios = generate_scenarios(count, **given) if suite is None else load_suite(suite)
    if out is None:
        sys.stdout.buffer.writelines(map(scenario_line, scenarios))
        return
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    save_scenarios(out, scenarios)
    say(f"Wrote {len(scenarios)} tasks to {out}")
