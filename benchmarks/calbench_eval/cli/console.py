"""What commands print: tables and forecasts, progress, and errors and warnings as one line each."""

import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NoReturn

import click
import rich.table
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from calbench_agents.learned.policy import pinned_weights
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.render import block, printable
from calbench_env.text.exchanges import float_total
from calbench_eval.llm_calls.journal import CHARACTERS_PER_TOKEN, Spending
from calbench_eval.results.ranking import blocks_of, row_of
from calbench_eval.results.summary import Summary, setting_title
from calbench_eval.results.tables import MEANS, SCORE, STRICT, Cell, Table, money, table_of
from calbench_eval.run.dry_run import REPLY_CHARACTERS, Forecast, Preview
from calbench_eval.tournaments.run import Standings

_BAD_INPUT, _FAILED, _INTERRUPTED = 2, 1, 130
UNFINISHED = 3
_RANKINGS = {  # 80 columns cannot hold both exposure and the worst excess.
    STRICT: (STRICT, SCORE, "success_rate", "excess_cost", "messages", "vps", "exposure"),
    SCORE: (SCORE, "success_rate", "excess_cost", "worst_excess", "messages", "vps"),
}
_USAGE = ("calls", "prompt_tokens", "completion_tokens")
_OPTIONAL = {
    "Models, in each game": (*_USAGE, "latency", "repaired_replies", "invalid_turns"),
    "Cost, in each game": ("reasoning_tokens", "cached_tokens", "dollars", "total_dollars"),
    "Labels, in each game": ("probes", "leaked_labels", "leaked_public", "leaked_neutral", "leaked_sensitive"),
    "Self-report, in no score": ("reflection", "reflection_calibrated"),
}
"""Each has a row for the teams that have any of its first three figures."""
_TEAM_WIDTH, _USUAL_WIDTH = 30, 80


def run_command(command: click.Command, args: Sequence[str] | None = None, name: str | None = None) -> NoReturn:
    """Run a command and exit. An error that the user can fix is one line on standard error, never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            sys.exit(command.main(args, name, standalone_mode=False) or 0)
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except InputError as error:
        message, status = str(error), _BAD_INPUT
    except OSError as error:
        message, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), _FAILED
    except MemoryError as error:
        message, status = f"out of memory; try smaller settings. {error}", _FAILED
    except click.Abort:
        message, status = "interrupted", _INTERRUPTED
    say(f"error: {message}")
    sys.exit(status)


def say(line: str) -> None:
    """Print one line on standard error, which keeps standard output for results."""
    click.echo(printable(line), err=True)


@contextmanager
def errors_name_flags(parameters: Mapping[str, str] | None = None) -> Iterator[None]:
    """Reword a `FieldError` to name the flag instead of the setting. `parameters` maps settings to parameter names."""
    try:
        yield
    except FieldError as error:
        flags = {
            param.name: param.opts[0] if param.opts[0][0] == "-" else param.human_readable_name
            for param in click.get_current_context().command.params
        }
        setting = error.field.partition("[")[0]
        if (flag := flags.get((parameters or {}).get(setting, setting))) is None:
            raise
        raise InputError(f"{flag}: {error.problem}") from None


@contextmanager
def running_policies() -> Iterator[None]:
    """Set up for running users' policies: their import path, their printing and pinned weight files."""
    sys.path.append(str(Path.cwd()))  # So that `my_module:MyPolicy` is found in the working directory.
    # What a policy prints must not mix with the results. So `sys.stdout` gets a descriptor of its own, and descriptor 1
    # goes to standard error. That is never undone, since native code may flush its buffers as late as the exit.
    if (old := sys.stdout) is sys.__stdout__ and isinstance(old, io.TextIOWrapper) and sys.__stderr__ is not None:
        old.flush()
        sys.stdout = open(os.dup(1), "w", buffering=1, encoding=old.encoding, errors=old.errors)  # noqa: SIM115
        os.dup2(2, 1)
    with redirect_stdout(sys.stderr), pinned_weights():
        yield


def progress_bar() -> Progress:
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


@contextmanager
def counting(description: str, afterwards: str = "Finishing") -> Iterator[Callable[[int], None]]:
    """Show a progress bar. Call the yielded function after each step, with the number of steps."""

    def on_step(steps: int) -> None:
        progress.update(bar, total=steps, advance=1)
        progress.update(bar, description=afterwards if progress.finished else description)

    with progress_bar() as progress:
        bar = progress.add_task(description, total=None)
        yield on_step


def print_summaries(summaries: Sequence[Summary], mediator: Sequence[Summary]) -> None:
    tables = []
    for setting, group in groupby(summaries, lambda summary: summary.setting):
        teams, reference = list(group), next((each for each in mediator if each.setting == setting), None)
        tasks = max(team.tasks for team in teams)
        repeats = min((team.games // team.tasks for team in teams if team.tasks), default=1)
        title = f"{setting_title(setting)}: {tasks} task{'' if tasks == 1 else 's'}"
        title += f", {repeats} times each" if repeats > 1 else ""
        for ranked in blocks_of(teams, reference):
            rows, names = [row | {"rank": row["rank"] or "-"} for row in ranked.rows], _RANKINGS[ranked.ranked_by]
            notes = [*ranked.unranked, MEANS, "A score of 0 is the best.", *ranked.notes]
            tables.append(table_of(f"{title}, {ranked.title}", rows, {"rank": "", "team": "Team"}, names, *notes))
        for title, names in _OPTIONAL.items():
            rows = [row_of(team, is_reference=True) for team in teams if any(team.figures[name] for name in names[:3])]
            tables.append(table_of(title, rows, {"team": "Team"}, names))
    print_tables(tables)


def print_standings(standings: Standings) -> None:
    for _, blocks in groupby(standings.blocks, lambda each: each.setting):
        print_tables(table for each in blocks for table in (_numbered(each.crossplay), each.ratings))


def print_tables(tables: Iterable[Table]) -> None:
    """Print the tables that have rows, and then each of their notes once."""
    console, notes = Console(highlight=False), []
    for table in (table for table in tables if table.rows):
        names = table.text_columns
        title = Text(printable(table.title), "bold")
        drawn = rich.table.Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        drawn.add_column(table.headings[names - 1].text, overflow="fold", max_width=_TEAM_WIDTH)
        for heading in table.headings[names:]:
            drawn.add_column("\n".join(f"{heading.text} {heading.detail}".split()), justify="right", no_wrap=True)
        for row in table.rows:
            name = Text(printable(" ".join(cell.text for cell in row[:names])))
            name.append("".join(f"\n{each}" for each in row[names - 1].detail.split(", ") if each), "red")
            drawn.add_row(name, *map(_figure, row[names:]))
        # Print at full width and let a narrow terminal wrap the lines, since Rich would otherwise cut off digits.
        unlimited = console.options.update_width(1000)
        if (width := console.measure(drawn, options=unlimited).maximum) > _USUAL_WIDTH:
            drawn.padding = (0, 0, 0, 0)
            width = console.measure(drawn, options=unlimited).maximum
        drawn.width = width
        console.print(drawn, crop=False)
        notes += [*table.notes, *table.legend]
    for note in dict.fromkeys(notes):
        text = "Means over tasks, each above the two ends of its 95% interval." if note == MEANS else note
        console.print(Text(printable(text)))


def _numbered(crossplay: Table) -> Table:
    """Numbers keep the columns narrow, however long the policies' names are. The brackets tell them from ranks."""
    numbers = [Cell(f"({place + 1})") for place in range(len(crossplay.rows))]
    rows = [[number, *row] for number, row in zip(numbers, crossplay.rows, strict=True)]
    return replace(crossplay, headings=[Cell(""), crossplay.headings[0], *numbers], rows=rows, text_columns=2)


def _figure(cell: Cell) -> Text:
    below = [cell.detail] if cell.detail else cell.interval or ()
    return Text.assemble(cell.text + cell.marks, *((f"\n{line}", "dim") for line in below))


def print_json(result: object) -> None:
    """Records and settings become objects, and paths text."""
    click.echo(json.dumps(result, indent=2, default=lambda part: getattr(part, "__dict__", None) or str(part)))


def print_previews(previews: Sequence[Preview]) -> None:
    for preview in previews:
        for sample in preview.samples:
            seats = ", ".join(map(str, sample.seats))
            click.echo(printable(f"{preview.team}, seat(s) {seats}: {json.dumps(sample.settings, ensure_ascii=False)}"))
            prompts = {"system": sample.system, "first turn": sample.talk, "decision": sample.decision}
            for heading, text in prompts.items():
                click.echo("\n".join(block(heading, text or "(none in the first task)")))
            click.echo()
    for preview in previews:
        click.echo(printable(f"{preview.team}: {preview.games:,} game(s){'' if preview.forecasts else ', no calls'}"))
        for forecast in preview.forecasts:
            _print_forecast(forecast)
    if len(previews) > 1:
        click.echo(f"In all: {sum(preview.games for preview in previews):,} game(s)")
        for own in zip(*(preview.forecasts for preview in previews if preview.forecasts), strict=True):
            calls, dollars = sum(each.calls for each in own), float_total([each.dollars for each in own])
            sweeps = own[0].sweeps
            click.echo(f"  with {sweeps} sweeps of talk a round, the games take {calls:,} calls, {_cost(dollars)}")
    click.echo(
        f"Nothing was called or written. Estimates are for teams with a model, at {CHARACTERS_PER_TOKEN} characters a "
        f"token and {REPLY_CHARACTERS} a reply. Retries and bystanders add calls, and reasoning can cost far more."
    )


def _print_forecast(each: Forecast) -> None:
    prompts = f"about {each.prompt_tokens:,} prompt tokens, up to {each.longest_prompt:,} in one, {_cost(each.dollars)}"
    click.echo(f"  with {each.sweeps} sweeps of talk a round: {each.calls:,} calls and {prompts}")
    if each.dollars_with_cache is not None:
        click.echo(f"    or {money(each.dollars_with_cache)} if a cache serves the {each.cached_tokens:,} that repeat")
    for purpose, calls, tokens, dollars in (
        ("reflection", each.reflection_calls, each.reflection_prompt_tokens, each.reflection_dollars),
        ("the judge", each.judge_calls, each.judge_prompt_tokens, each.judge_dollars),
    ):
        if calls:
            click.echo(f"    and for {purpose}: {calls:,} more calls and {tokens:,} prompt tokens, {_cost(dollars)}")


def _cost(dollars: float | None) -> str:
    return "cost unknown (give input_price and output_price)" if dollars is None else f"for about {money(dollars)}"


def print_spending(spent: Spending) -> None:
    for line in spent.totals():
        click.echo(printable(line))
