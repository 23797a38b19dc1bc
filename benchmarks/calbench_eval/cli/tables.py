"""Prints tables in a terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from calbench_env.render.text import printable
from calbench_eval.results.ranking import blocks_of, row_of
from calbench_eval.results.summary import Summary, setting_title
from calbench_eval.results.tables import MEANS, SCORE, STRICT, Cell, Table, table_of
from calbench_eval.tournaments.standings import Standings

# 80 columns cannot hold both exposure and the worst excess.
_RANKINGS = {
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


def print_summaries(console: Console, summaries: Sequence[Summary], mediator: Sequence[Summary] = ()) -> None:
    tables = []
    for setting, group in groupby(summaries, lambda summary: summary.setting):
        teams, reference = list(group), next((each for each in mediator if each.setting == setting), None)
        tasks = max(team.tasks for team in teams)
        repeats = min((team.games // team.tasks for team in teams if team.tasks), default=1)
        title = f"{setting_title(setting)}: {tasks} task{'' if tasks == 1 else 's'}"
        title += f", {repeats} times each" if repeats > 1 else ""
        for block in blocks_of(teams, reference):
            rows, names = [row | {"rank": row["rank"] or "-"} for row in block.rows], _RANKINGS[block.ranked_by]
            notes = [*block.unranked, MEANS, "A score of 0 is the best.", *block.notes]
            tables.append(table_of(f"{title}, {block.title}", rows, {"rank": "", "team": "Team"}, names, *notes))
        for title, names in _OPTIONAL.items():
            rows = [row_of(team, is_reference=True) for team in teams if any(team.figures[name] for name in names[:3])]
            tables.append(table_of(title, rows, {"team": "Team"}, names))
    print_tables(console, tables)


def print_standings(console: Console, standings: Standings) -> None:
    for _, blocks in groupby(standings.blocks, lambda block: block.setting):
        print_tables(console, (table for block in blocks for table in (_numbered(block.crossplay), block.ratings)))


def print_tables(console: Console, tables: Iterable[Table]) -> None:
    """Print the tables that have rows, and then each of their notes once."""
    notes = []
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
