"""The report's tables as LaTeX (booktabs) and Markdown, in which any text stays text."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from calbench_env.render import printable
from calbench_eval.analysis.correlations import ACROSS
from calbench_eval.analysis.leaderboards import Leaderboard, TaskGroup, slice_value
from calbench_eval.analysis.runs import LoadedRuns, Rate
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES, Behaviour
from calbench_eval.results.ranking import SUCCESS_SLACK
from calbench_eval.results.rows import Row
from calbench_eval.results.tables import MEANS, METRICS, MISSING, SCORE, STRICT, Cell, Table, share, table_of

# Everything here works in plain pdflatex, with any font encoding and no package.
_LATEX = {char: f"\\{char}" for char in "&%_#{}"} | {
    "$": r"$\mathdollar$",  # \$ may bring in a bitmap font, which publishers refuse.
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": "--{}",
    "\N{EM DASH}": "---{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'{}",
}
_SYMBOLS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
_GREEK = {char: unicodedata.name(char).split()[-1].lower() for char in "αβγδεζηθικμνξπρστυφχψω"} | {"λ": "lambda"}
_LATEX |= {char: f"\\text{name}{{}}" for char, name in _SYMBOLS.items()}
_LATEX |= {char: f"\\{name}{{}}" for char, name in _LETTERS.items()}
_LATEX |= {char: f"$\\{name}$" for char, name in _GREEK.items()}
_LATEX |= {char: f"{{{char}}}" for char in "[]*"}  # After \\ or a rule, these would be read as its arguments.
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvc", strict=True))


def latex_text(text: str) -> str:
    """The result is ASCII. A character that plain pdflatex lacks, such as a Chinese one, shows as its code point."""
    # TeX would join two hyphens into a dash, and two commas or apostrophes into a quotation mark.
    parts = re.split(r"(?<=([-,']))(?=\1)", unicodedata.normalize("NFC", printable(text)))[::2]
    return "{}".join("".join(map(_latex_character, part)) for part in parts)


def markdown_text(text: str) -> str:
    """Entities stand for the characters that not every dialect lets a backslash escape."""
    escaped = re.sub(r"[|~$^`]", lambda found: f"&#{ord(found[0])};", html.escape(printable(text), quote=False))
    return re.sub(r"[\\*_\[\]]", r"\\\g<0>", escaped)


def _latex_character(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    parts = unicodedata.normalize("NFD", char)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"


FIGURES = ("success_rate", "excess_cost", "worst_excess", "exposure", "exposure_v1", "vps", "messages")
_TOKENS = ("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens")
LETTERS = "Teams that share a letter cannot be told apart by their score (paired tests, Holm's correction, 5%)."
_PAIRS = (
    "One team minus another, task by task, with uncorrected 95% intervals. p is for the score that ranks both teams. "
    "A difference is bold if its p-value is at most 0.05 after Holm's correction over all pairs in its column."
)
_CORRELATIONS = (
    "Below 0, those that leak more pay less. Across teams, each point is a team's mean on the tasks that all "
    f"finished, and teams more than {100 * SUCCESS_SLACK:.0f} points below the best success rate are left out.",
    "Across games, teams are ranked within each task, so its difficulty plays no part, and only games that "
    "scheduled every meeting count.",
    "The 95% intervals are for these teams on other tasks. They say nothing of other teams or training seeds.",
)
_REPLIES = "These count the replies that were played, and no checks, failed calls, judges or reflection."
_BELIEFS = "This is a self-report, and is in no score. The calibrated figure counts only moves towards the truth."
_OPTIONAL = {
    "models": ("what models used in a game", ("calls", *_TOKENS, "dollars", "total_dollars"), _REPLIES),
    "reflection": ("what models say they learned", ("reflection", "reflection_calibrated", "reflected"), _BELIEFS),
}
"""Each has a row for the teams that have its first figure."""
_ROWS_ON_A_PAGE, _LATEX_MARKS = 16, {"~": r"$\sim$", "*": "*"}
_LATEX_START = r"""\centering\small\setlength{\tabcolsep}{4pt}
\def\twolines#1#2{\begin{tabular}[t]{@{}r@{}}#1\\[-3pt]{\scriptsize#2}\end{tabular}}
\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"""


def board_tables(boards: Sequence[Leaderboard], by: str = "all", prefix: str = "") -> dict[str, Table]:
    """One leaderboard's tables, or those of several slices, joined. A ranking is under its score's name."""

    def table(title: str, rows: list[Row], labels: dict[str, str], names: Sequence[str], *notes: str) -> Table:
        if by != "all":
            title, labels = f"{title}, by {by}", {"slice": by.capitalize()} | labels
            notes += (f"Each {by} is compared on its own.",)
        return table_of(prefix + title, rows, labels, names, *dict.fromkeys(notes), *pools)

    sizes = {name: len(seeds) for board in boards for name, seeds in board.pools.items()}
    pools = [f"{name} pools {size} seed(s), and its intervals include their spread." for name, size in sizes.items()]
    keys = [(board, {"slice": slice_value(board.value)}) for board in boards]
    pairs = [row | key for board, key in keys for row in board.pairs.values()]
    names = ["p_holm", STRICT, SCORE, *FIGURES, "tasks"]
    tables = {"paired": table("paired differences", pairs, {"team": "Team", "other": "Minus"}, names, _PAIRS)}
    for score in dict.fromkeys(block.ranked_by for board in boards for block in board.blocks):
        blocks = [(block, key) for board, key in keys for block in board.blocks if block.ranked_by == score]
        rows = [row | key for block, key in blocks for row in block.rows]
        notes = [MEANS, LETTERS, *(note for block, _ in blocks for note in block.notes + block.unranked)]
        shown = [name for name in names if score == STRICT or name not in (STRICT, "exposure")]
        labels = {"rank": "Rank", "team": "Team", "group": "Group"}
        tables[score] = table(f"ranking on the {METRICS[score].heading}", rows, labels, shown, *notes)
    for kind, (title, figures, note) in _OPTIONAL.items():
        rows = [row | key | {"team_detail": ""} for board, key in keys for row in board.rows if figures[0] in row]
        tables[kind] = table(title, rows, {"team": "Team"}, figures, MEANS, note)
    return tables


def correlations_table(group: TaskGroup) -> Table:
    found = group.correlations if any("correlation" in row for row in group.correlations) else []
    rows = [row | {"leakage": METRICS[row["leakage"]].title, "across": ACROSS[row["across"]]} for row in found]
    title, labels = "correlation of leakage with excess cost", {"leakage": "Leakage", "across": "Across"}
    return table_of(f"{group.title}: {title}", rows, labels, ["correlation", "teams", "tasks"], *_CORRELATIONS)


def paper_tables(runs: LoadedRuns) -> Iterator[tuple[str, Table]]:
    """Each table, with the name of its files."""
    for group in runs.groups:
        yield f"{group.name}-correlations", correlations_table(group)
        # The first block has the plain name. That of the teams with a model is `leaderboard-score`, if it is second.
        first, *rest = dict.fromkeys(block.ranked_by for board in group.boards for block in board.blocks)
        names = {first: "leaderboard"} | {score: f"leaderboard-{score}" for score in rest}
        for by, boards in groupby(group.boards, lambda board: board.by):
            for kind, table in board_tables(list(boards), by, f"{group.title}: ").items():
                yield f"{group.name}-{names.get(kind, kind)}{'' if by == 'all' else f'-by-{by}'}", table

    def cell(rate: Rate) -> Cell:
        return Cell(MISSING) if rate.rate is None else Cell(share(rate.rate), f"({rate.count:,} of {rate.chances:,})")

    rows = [[Cell(team), *(cell(own[behaviour]) for behaviour in BEHAVIOURS)] for team, own in runs.rates.items()]
    notes = [f"Rates over all of a team's games. {MISSING}: the behaviour could not occur, or was not searched for."]
    notes += [f"Those found in free text are estimates, by {name}." for name in sorted(set(runs.readers.values()))]
    columns = [Cell("Team"), *(Cell(entry.title, f"of {entry.out_of}") for entry in BEHAVIOURS.values())]
    yield "behaviours", Table("Behaviours", columns, rows, notes)

    failed = {team: own[Behaviour.FAILURE].causes for team, own in runs.rates.items() if own[Behaviour.FAILURE].count}
    causes = [cause for cause in CAUSES if any(own[cause] for own in failed.values())]
    rows = [[Cell(team), *(Cell(f"{own[cause]:,}") for cause in causes)] for team, own in failed.items()]
    columns, note = [Cell("Team"), *(Cell(CAUSES[cause]) for cause in causes)], "Each has the first cause that fits."
    yield "failures", Table("Failed meetings, by cause", columns, rows, [note])


def to_markdown(table: Table) -> str:
    rule = "|" + "".join(":--|" if column < table.text_columns else "--:|" for column in range(len(table.headings)))
    heading, *rows = (f"| {' | '.join(map(_markdown_cell, row))} |" for row in (table.headings, *table.rows))
    # A note must not start as a heading, a list or a block of code does.
    notes = (re.sub(r"^(\d*)([-+#.)])", r"\1\\\2", markdown_text(own.strip())) for own in (*table.notes, *table.legend))
    return "\n\n".join([f"**{markdown_text(table.title.strip())}**", "\n".join([heading, rule, *rows]), *notes]) + "\n"


def to_latex(table: Table, label: str) -> str:
    """One `table` float for each page of rows. It is scaled down if it is wider than the line."""
    columns = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    heading, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in (table.headings, *table.rows))
    title, lines = latex_text(table.title), [r"% Needs \usepackage{booktabs,graphicx}."]
    for page, start in enumerate(range(0, len(rows), _ROWS_ON_A_PAGE)):
        if page % 10 == 9:  # LaTeX can hold back only so many floats.
            lines.append(r"\clearpage")
        caption = rf"\caption{{{title} (continued)}}" if page else rf"\caption{{{title}}}\label{{{label}}}"
        lines += [r"\begin{table}[htbp]", caption, _LATEX_START, rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}"]
        lines += [r"\toprule", heading, r"\midrule", *rows[start : start + _ROWS_ON_A_PAGE], r"\bottomrule"]
        lines += [r"\end{tabular}}", r"\par\smallskip\footnotesize\raggedright"]
        lines += [*(rf"{latex_text(note)}\par" for note in (*table.notes, *table.legend)), r"\end{table}"]
    return "\n".join(lines) + "\n"


def _parts(cell: Cell) -> tuple[str, str]:
    """A cell's text, and what is shown small. An estimate gets true minus signs."""
    if cell.interval is None:
        return cell.text, cell.detail
    text, *ends = (each.replace("-", "\N{MINUS SIGN}") for each in (cell.text, *cell.interval))
    return text, f"({' to '.join(ends)})" if ends else ""


def _markdown_cell(cell: Cell) -> str:
    text, small = map(markdown_text, _parts(cell))
    return f"{f'**{text}**' if cell.bold else text}{markdown_text(cell.marks)} {small}".strip()


def _latex_cell(cell: Cell) -> str:
    text, small = map(latex_text, _parts(cell))
    text = rf"\textbf{{\boldmath {text}}}" if cell.bold else text
    text += rf"\textsuperscript{{{_LATEX_MARKS[cell.marks]}}}" if cell.marks else ""
    return rf"\twolines{{{text}}}{{{small}}}" if small else text
