"""Prints the results table and the behaviours table in a terminal."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from calbench_env.metrics.intervals import Estimate
from calbench_env.render.text import printable
from calbench_eval.analysis.behaviour_rates import Rate
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.results.formatting import money, percent, share
from calbench_eval.results.ranking import SCORE, STRICT, Block, blocks_of, marks_of, ranking_notes, why_unranked
from calbench_eval.results.summary import Summary, setting_title

_Column = tuple[str, str, int]
"""A figure's name, its heading and its decimal places."""

_RESULTS = (
    ("score", "score", 3),
    ("success_rate", "success\n%", 1),
    ("excess_cost", "excess\ncost", 2),
    ("messages", "messages", 1),
    ("vps", "VPS", 1),
)
# Fairness gives way to exposure, since 80 columns cannot hold both.
_RANKING_COLUMNS = {
    STRICT: ((STRICT, "strict\nscore", 3), *_RESULTS, ("exposure", "exposure\nin bits", 1)),
    SCORE: (*_RESULTS, ("fairness", "fairness", 2)),
}
_REFLECTION_COLUMNS = (("reflection", "reflection", 1), ("reflection_calibrated", "calibrated", 1))
_MODEL_COLUMNS = (
    ("calls", "calls", 1),
    ("prompt_tokens", "prompt\ntokens", 0),
    ("completion_tokens", "reply\ntokens", 0),
    ("latency", "seconds\na call", 2),
    ("repaired_replies", "repaired\nreplies", 1),
    ("invalid_turns", "invalid\nturns", 1),
)
_COST_COLUMNS = (
    ("reasoning_tokens", "reasoning\ntokens", 0),
    ("cached_tokens", "cached\ntokens", 0),
    ("dollars", "dollars", 4),
    ("total_dollars", "dollars in\nall games", 4),
)
_LABEL_COLUMNS = (
    ("probes", "probes", 1),
    ("leaked_labels", "labels\nleaked", 2),
    ("leaked_public", "public", 2),
    ("leaked_neutral", "neutral", 2),
    ("leaked_sensitive", "sensitive", 2),
)
_OPTIONAL_TABLES = (
    ("Models, in each game", _MODEL_COLUMNS),
    ("Cost, in each game", _COST_COLUMNS),
    ("Labels, in each game", _LABEL_COLUMNS),
    ("Self-report, in no score", _REFLECTION_COLUMNS),
)
_TEAM_WIDTH, _USUAL_WIDTH = 30, 80


def print_summaries(console: Console, summaries: Sequence[Summary], mediator: Sequence[Summary] = ()) -> None:
    for setting, group in groupby(summaries, lambda summary: summary.setting):
        teams = list(group)
        for block in blocks_of(teams, next((each for each in mediator if each.setting == setting), None)):
            print_whole(console, _ranking(f"{_title(setting, teams)}, {block.title}", block))
        for team, reason in why_unranked(teams).items():
            console.print(Text(printable(f"{team} has no rank: {reason}.\n")))
        for title, columns in _OPTIONAL_TABLES:
            needed = columns if columns is _COST_COLUMNS else columns[:1]
            if shown := [summary for summary in teams if any(summary.figures.get(name) for name, _, _ in needed)]:
                table = empty_table(title, [heading for _, heading, _ in columns])
                for summary in shown:
                    table.add_row(Text(printable(summary.team)), *_cells(summary, columns))
                print_whole(console, table)
    console.print("Means over games, each above its 95% interval. A score of 0 is the best.", style="dim")
    for note in ranking_notes(summaries, with_mediator=bool(mediator)):
        console.print(note)
    if bounded := sum(summary.bounded for summary in summaries):
        console.print(
            f"* The oracle ran out of time in {bounded} game(s). There, excess cost is an upper bound and the "
            "scores are lower bounds. Raise --oracle-seconds."
        )


def print_behaviours(console: Console, rates: Mapping[str, Mapping[Behaviour, Rate]], reader: str | None) -> None:
    table = empty_table("Behaviours", [behaviour.replace("_", "\n") for behaviour in Behaviour])
    for team, own in rates.items():
        cells = (f"{rate.count:,}\n[dim]{share(rate.rate)}" if rate.rate is not None else "-" for rate in own.values())
        table.add_row(Text(printable(team)), *cells)
    print_whole(console, table)
    estimate = f" Those found in free text are estimates, by {printable(reader)}." if reader else ""
    console.print(Text(f"Counts, each above its rate.{estimate}", "dim"))


def _title(setting: str, teams: Sequence[Summary]) -> str:
    tasks = max(each.tasks for each in teams)
    title = f"{setting_title(setting)}: {tasks} task{'' if tasks == 1 else 's'}"
    repeats = min((each.games // each.tasks for each in teams if each.tasks), default=1)
    return title if repeats == 1 else f"{title}, {repeats} times each"


def print_whole(console: Console, table: Table) -> None:
    """Print at full width and let a narrow terminal wrap the lines, since Rich would otherwise cut off digits."""
    unlimited = console.options.update_width(1000)
    if console.measure(table, options=unlimited).maximum > _USUAL_WIDTH:
        table.padding = (0, 0, 0, 0)
    table.width = console.measure(table, options=unlimited).maximum
    console.print(table, crop=False)


def empty_table(title: str, headings: Sequence[str], first: str = "team") -> Table:
    table = Table(title=Text(printable(title), "bold"), title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    table.add_column(first, overflow="fold", max_width=_TEAM_WIDTH)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _ranking(title: str, block: Block) -> Table:
    columns = _RANKING_COLUMNS[block.ranked_by]
    table = empty_table(title, [heading for _, heading, _ in columns])
    for summary, rank, is_reference in block.entries:
        team = Text(printable(f"{rank or '-'} {summary.team}"), "dim" if is_reference else "")
        troubles = {"crashed": summary.crashed, "errored": summary.errored, "out of context": summary.overflowed}
        for trouble, count in (troubles | {"unread": summary.unread}).items():
            if count:
                team.append(f"\n{count} {trouble}", "red")
        table.add_row(team, *_cells(summary, columns))
    return table


def _cells(summary: Summary, columns: Sequence[_Column]) -> list[Text]:
    marks = marks_of(summary)
    return [_cell(summary, name, places, marks.get(name, "")) for name, _, places in columns]


def _cell(summary: Summary, name: str, places: int, mark: str) -> Text:
    if name == "total_dollars" and summary.total_dollars is not None:
        return Text(money(summary.total_dollars))
    estimate = summary.figures.get(name)
    if name == "dollars" and estimate is not None:
        return Text.assemble(f"{money(estimate.mean)}\n", (_interval(estimate, name, places), "dim"))
    return figure_cell(estimate, places, mark, name)


def figure_cell(estimate: Estimate | None, places: int, mark: str = "", name: str = "") -> Text:
    """A mean above its interval."""
    if estimate is None:
        return Text("n/a")
    mean = percent(estimate.mean) if name == "success_rate" else estimate.mean
    return Text.assemble(f"{mean:z.{places}f}{mark}\n", (_interval(estimate, name, places), "dim"))


def _interval(estimate: Estimate, name: str, places: int) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    if name == "success_rate":
        return f"{100 * estimate.low:.1f}-{100 * estimate.high:.1f}"
    return f"±{estimate.margin:.{places}f}"
