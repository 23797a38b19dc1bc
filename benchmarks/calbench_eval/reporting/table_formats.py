"""Writes a table as LaTeX (booktabs) and as Markdown. All its text is escaped here."""

import re
from collections.abc import Iterator, Sequence
from math import ceil

from calbench_env.render.text import printable
from calbench_eval.reporting.escaping import latex_text, markdown_paragraph, markdown_text
from calbench_eval.results.tables import Cell, Table

_LINES_ON_A_PAGE = 32
_FLOATS_IN_A_ROW = 10  # LaTeX can hold back only so many.
_WIDEST_TEXT = 22  # In characters. Longer text is wrapped.
_LATEX_SETUP = (
    r"\centering\small\setlength{\tabcolsep}{4pt}",
    r"\def\twolines#1#2{\begin{tabular}[t]{@{}r@{}}#1\\[-3pt]{\scriptsize#2}\end{tabular}}",
)


def table_files(name: str, table: Table) -> dict[str, bytes]:
    """The contents of NAME.tex and NAME.md, by file name. `name` must be ours, since it is not escaped."""
    return {f"{name}.tex": to_latex(table, f"tab:{name}").encode(), f"{name}.md": to_markdown(table).encode()}


def to_markdown(table: Table) -> str:
    rule = "|" + "".join(":--|" if column < table.text_columns else "--:|" for column in range(len(table.headings)))
    heading, *rows = (f"| {' | '.join(map(_markdown_cell, row))} |" for row in (table.headings, *table.rows))
    notes = map(markdown_paragraph, [*table.notes, *table.legend])
    return "\n\n".join([f"**{markdown_text(table.title.strip())}**", "\n".join([heading, rule, *rows]), *notes]) + "\n"


def to_latex(table: Table, label: str) -> str:
    """One `table` float, or several if it is longer than a page. It is scaled down if it is wider than the line."""
    columns = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    title, lines = latex_text(table.title), [r"% Needs \usepackage{booktabs,graphicx}."]
    for page, rows in enumerate(_pages(table)):
        lines += [r"\clearpage"] if page and page % _FLOATS_IN_A_ROW == 0 else []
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
            *(rf"{_latex_wrapped(note)}\par" for note in (*table.notes, *table.legend)),
            r"\end{table}",
        ]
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


def _pages(table: Table) -> Iterator[Sequence[Sequence[Cell]]]:
    start = used = 0
    for index, row in enumerate(table.rows):
        height = max(ceil(len(latex_text(cell.text)) / _WIDEST_TEXT) + bool(_parts(cell)[1]) for cell in row)
        if used and used + height > _LINES_ON_A_PAGE:
            yield table.rows[start:index]
            start, used = index, 0
        used += height
    yield table.rows[start:]


def _latex_row(row: Sequence[Cell], text_columns: int) -> str:
    return " & ".join(_latex_cell(cell, column < text_columns) for column, cell in enumerate(row)) + r" \\"


def _latex_cell(cell: Cell, is_name: bool) -> str:
    (text, small), wrapped = _parts(cell), len(cell.text) > _WIDEST_TEXT
    text = _latex_wrapped(text) if wrapped else latex_text(text)
    if cell.bold:
        text = rf"\textbf{{\boldmath {text}}}"
    if cell.marks:
        marks = "".join(r"$\sim$" if mark == "~" else latex_text(mark) for mark in cell.marks)
        text += rf"\textsuperscript{{{marks}}}"
    if wrapped:
        text = rf"\parbox[t]{{11em}}{{\ragged{'right' if is_name else 'left'} {text}\strut}}"
    return rf"\twolines{{{text}}}{{{latex_text(small)}}}" if small else text


def _latex_wrapped(text: str) -> str:
    """Let a long word, such as a path, break after a comma, slash or colon, and failing that anywhere."""
    pieces = re.split(r"(?<=[,/:])(?=[^\s\d])", text)
    parts = (part for piece in pieces for part in re.sub(r"(\S{14})(?=\S{3})", "\\1\0", printable(piece)).split("\0"))
    return r"\allowbreak{}".join(map(latex_text, parts))
