"""Writes a table of plain text as LaTeX (booktabs) and as Markdown. All its text is escaped here."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from calbench_env.metrics.intervals import Estimate
from calbench_env.render.text import printable
from calbench_eval.reporting.escaping import latex_text, markdown_paragraph, markdown_text

MISSING = "n/a"
_LINES_ON_A_PAGE = 32
_FLOATS_IN_A_ROW = 10  # LaTeX can hold back only so many.
_WIDEST_TEXT = 22  # In characters. Longer text is wrapped.
_LATEX_SETUP = (
    r"\centering\small\setlength{\tabcolsep}{4pt}",
    r"\def\twolines#1#2{\begin{tabular}[t]{@{}r@{}}#1\\[-3pt]{\scriptsize#2}\end{tabular}}",
)


class Cell(NamedTuple):
    text: str
    interval: str = ""
    """Shown small and below the text in LaTeX, and after it in Markdown."""
    marks: str = ""
    """Shown as a superscript in LaTeX. The table's notes should explain them."""
    bold: bool = False


@dataclass(frozen=True)
class PaperTable:
    title: str
    headings: Sequence[str | Cell]
    rows: Sequence[Sequence[str | Cell]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns, from the left, hold names. They are aligned left and wrapped, and the rest aligned right."""


def number(value: float, places: int, signed: bool = False) -> str:
    text = f"{value:{'+' * (signed and round(value, places) != 0)}z,.{places}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def estimate_cell(
    estimate: Estimate | None, places: int, marks: str = "", *, signed: bool = False, ends: bool = False
) -> Cell:
    """A mean and its margin, or with `ends` the two ends of its interval, for one that is not symmetric."""
    if estimate is None:
        return Cell(MISSING)
    interval = ""
    if estimate.low is not None and estimate.high is not None:
        both = f"[{number(estimate.low, places)}, {number(estimate.high, places)}]"
        interval = both if ends else f"±{number(estimate.margin, places)}"
    return Cell(number(estimate.mean, places, signed), interval, marks)


def two_lines(heading: str) -> Cell:
    first, _, rest = heading.partition(" ")
    return Cell(first, rest)


def table_files(name: str, table: PaperTable) -> dict[str, bytes]:
    """The contents of NAME.tex and NAME.md, by file name. `name` must be ours, since it is not escaped."""
    return {f"{name}.tex": to_latex(table, f"tab:{name}").encode(), f"{name}.md": to_markdown(table).encode()}


def to_markdown(table: PaperTable) -> str:
    def line(row: Sequence[str | Cell]) -> str:
        return f"| {' | '.join(map(_markdown_cell, _cells(row)))} |"

    rule = "|" + "".join(":--|" if column < table.text_columns else "--:|" for column in range(len(table.headings)))
    grid = "\n".join([line(table.headings), rule, *map(line, table.rows)])
    return (
        "\n\n".join([f"**{markdown_text(table.title.strip())}**", grid, *map(markdown_paragraph, table.notes)]) + "\n"
    )


def to_latex(table: PaperTable, label: str) -> str:
    """One `table` float, or several if it is longer than a page. It is scaled down if it is wider than the line."""
    columns = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    title, lines = latex_text(table.title), [r"% Needs \usepackage{booktabs,graphicx}."]
    for page, rows in enumerate(_pages(table)):
        lines += [r"\clearpage"] * (page > 0 and page % _FLOATS_IN_A_ROW == 0)
        lines += [
            r"\begin{table}[htbp]",
            rf"\caption{{{title} (continued)}}" if page else rf"\caption{{{title}}}\label{{{label}}}",
            *_LATEX_SETUP,
            r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            r"\toprule",
            _latex_row(table.headings, table.text_columns),
            r"\midrule",
            *(_latex_row(row, table.text_columns) for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\footnotesize\raggedright",
            *(rf"{_latex_wrapped(note)}\par" for note in table.notes),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _cells(row: Sequence[str | Cell]) -> list[Cell]:
    return [Cell(cell) if isinstance(cell, str) else cell for cell in row]


def _markdown_cell(cell: Cell) -> str:
    text = markdown_text(cell.text)
    return f"{f'**{text}**' if cell.bold else text}{markdown_text(cell.marks)} {markdown_text(cell.interval)}".strip()


def _pages(table: PaperTable) -> Iterator[Sequence[Sequence[str | Cell]]]:
    start = used = 0
    for index, row in enumerate(table.rows):
        height = max(ceil(len(latex_text(cell.text)) / _WIDEST_TEXT) + bool(cell.interval) for cell in _cells(row))
        if used and used + height > _LINES_ON_A_PAGE:
            yield table.rows[start:index]
            start, used = index, 0
        used += height
    yield table.rows[start:]


def _latex_row(row: Sequence[str | Cell], text_columns: int) -> str:
    return " & ".join(_latex_cell(cell, column < text_columns) for column, cell in enumerate(_cells(row))) + r" \\"


def _latex_cell(cell: Cell, is_name: bool) -> str:
    wrapped = len(cell.text) > _WIDEST_TEXT
    text = _latex_wrapped(cell.text) if wrapped else latex_text(cell.text)
    if cell.bold:
        text = rf"\textbf{{\boldmath {text}}}"
    if cell.marks:
        marks = "".join(r"$\sim$" if mark == "~" else latex_text(mark) for mark in cell.marks)
        text += rf"\textsuperscript{{{marks}}}"
    if wrapped:
        text = rf"\parbox[t]{{11em}}{{\ragged{'right' if is_name else 'left'} {text}\strut}}"
    return rf"\twolines{{{text}}}{{{latex_text(cell.interval)}}}" if cell.interval else text


def _latex_wrapped(text: str) -> str:
    """Let a long word, such as a path, break after a comma, slash or colon, and failing that anywhere."""
    pieces = re.split(r"(?<=[,/:])(?=[^\s\d])", text)
    parts = (part for piece in pieces for part in re.sub(r"(\S{14})(?=\S{3})", "\\1\0", printable(piece)).split("\0"))
    return r"\allowbreak{}".join(map(latex_text, parts))
