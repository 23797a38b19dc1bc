"""The tables in LaTeX and Markdown."""

import html
import os
import re
import shutil
import subprocess
from dataclasses import replace
from math import isnan

import pytest
from markdown_it import MarkdownIt

from calbench_env import load_suite
from calbench_env.metrics.intervals import Estimate
from calbench_env.render import printable
from calbench_eval import evaluate, load_tables, report
from calbench_eval.analysis import leaderboards
from calbench_eval.reporting import plots
from calbench_eval.reporting.tables import latex_text, to_latex, to_markdown
from calbench_eval.results.ranking import with_ranks
from calbench_eval.results.tables import NO_INTERVAL, Cell, Table, estimate_cell

needs_latex = pytest.mark.skipif(
    not shutil.which("pdflatex") and not os.environ.get("CALBENCH_REQUIRE_TOOLS"), reason="pdflatex is not on the PATH"
)
POOL = "[R&D] 100%_of #1"
NAMES = [
    *(POOL, "*star", "[x", r"$a^b$ {c~d} \input{none} <e>|f|", "two\n\nlines\x1b\ud83d", "Zoë ß λ 中文 😀"),
    *("`code` <b>&amp; **a** _b_ [l](u) ~~s~~ \\", '"q" a---b ,,', "runs/long,a:b"),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("paper")
    tasks = [
        replace(task, metadata={"difficulty": NAMES[1 + index % 2 * 2]})
        for index, task in enumerate(load_suite("varied")[:6])
    ]
    return [
        evaluate(["sd-map", "imap", "sieve", "dsm-welfare"], tasks, out=home / "sampled", exposure_cells=1).folder,
        evaluate(["idle"], tasks, out=home / "unmeasured", exposure=False).folder,
    ]


@pytest.fixture(scope="module")
def files(folders, tmp_path_factory):
    def with_models(summaries):
        own = dict.fromkeys(["calls", "dollars", "reflection"], Estimate(0.5, 0.25, 0.75))
        return with_ranks(
            [replace(s, figures=s.figures | own, bounded=1) if s.team == "sieve" else s for s in summaries]
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "plots_of", lambda *_: [])
        patch.setattr(leaderboards, "with_ranks", with_models)
        return report(*folders, out=tmp_path_factory.mktemp("out"), replays=0, pool={POOL: "*map"}).files


def cells_of(markdown):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    return [re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row) for row in page.split("<tr>")[1:]]


@needs_latex
def test_every_table_compiles_and_fits_the_page(files, tmp_path):
    rows = [[Cell(name), Cell(name), Cell(name, name, marks="~", bold=True)] for name in NAMES]
    odd = Table(" ".join(NAMES[:-1]), [*map(Cell, NAMES[:3])], rows, NAMES, text_columns=2)
    long = Table("Long", [Cell("a"), Cell("b")], [[Cell("team"), Cell("1", interval=("-1", "3"))]] * 1000)
    for name, table in (("odd", odd), ("long", long)):
        (tmp_path / f"{name}.tex").write_text(to_latex(table, name))
    for path in files.glob("*.tex"):
        shutil.copy(path, tmp_path)
    inputs = "".join(rf"\input{{{path.name}}}\clearpage" for path in sorted(tmp_path.glob("*.tex")))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + inputs + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert re.findall("(?:Overfull|Float too large|Missing character|multiply defined|[0-9]pk>).*", log) == []


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("a&b%c_d#e{f}", r"a\&b\%c\_d\#e\{f\}"),
        ("[*\\\n", r"{[}{*}\textbackslash{}\textbackslash{}n"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("a---b", "a-{}-{}-b"),
        ("Zoe\u0308 λ中", r"Zo\"{e} $\lambda${[}U+4E2D{]}"),
    ],
)
def test_latex_shows_the_text_as_it_is(text, meant):
    assert latex_text(text) == meant


def test_markdown_shows_the_text_as_it_is():
    markdown = to_markdown(Table("Names", [Cell("a"), Cell("b")], [[Cell(name), Cell("1")] for name in NAMES]))
    rows = cells_of(markdown)[1:]
    assert [[html.unescape(cell) for cell in row] for row in rows] == [[printable(name), "1"] for name in NAMES]
    assert not any("<" in cell for row in rows for cell in row)


def test_a_note_stays_a_paragraph():
    notes = ["# a", "- b", "+ c", "12. d", "1) e", "    f", "> g", "---"]
    page = MarkdownIt().render(to_markdown(Table("Notes", [Cell("a")], [], notes)))
    assert [html.unescape(note) for note in re.findall("<p>(.*)</p>", page)[1:]] == [note.strip() for note in notes]


def test_rounding_leaves_no_sign_on_zero():
    cells = [estimate_cell("vps", Estimate(mean, -1e4, 1), signed=True) for mean in (-0.04, 0.04, 0.06, -1234.5)]
    (_, row) = cells_of(to_markdown(Table("Gaps", cells, [cells])))
    assert [cell.split()[0] for cell in row] == ["0.0", "0.0", "+0.1", "\N{MINUS SIGN}1,234.5"]


def test_the_tables_have_the_figures_and_explain_their_marks(folders, files):
    kinds = [f"varied-{kind}" for kind in ("leaderboard", "paired", "models", "reflection")]
    names = {"behaviours", "failures", "varied-correlations", *kinds, *(f"{kind}-by-difficulty" for kind in kinds)}
    assert {path.stem for path in files.glob("*.tex")} == {path.stem for path in files.glob("*.md")} == names
    text = (files / "varied-leaderboard.md").read_text(encoding="utf-8")
    headings, *rows = cells_of(text)
    shown = {html.unescape(row[1]): dict(zip(headings, row, strict=True)) for row in rows}
    board = load_tables(*folders, pool={POOL: "*map"}).leaderboard
    assert list(shown) == list(board[board.by == "all"].team)
    for row in board[board.by == "all"].fillna({"group": ""}).itertuples():
        ends = "" if isnan(row.vps_low) else f" ({row.vps_low:z.1f} to {row.vps_high:.1f})"
        assert shown[row.team]["VPS"] == f"{row.vps:.1f}{ends}".replace("-", "\N{MINUS SIGN}")
        assert shown[row.team]["Group"] == row.group
    assert [(row[0], row[1]) for row in rows[-3:]] == [("3", rows[2][1]), ("", "mediator"), ("", "idle")]
    assert ("~" in shown["dsm-welfare"]["Exposure bits"], "*" in shown["sieve"]["Excess cost"]) == (True, True)
    assert all(
        note in text
        for note in (
            "idle has no rank: its exposure was not measured",
            "&#126; Estimated",
            r"\* The oracle ran",
            NO_INTERVAL,
        )
    )


def test_stale_tables_go_but_a_users_files_copies_and_edits_stay(folders, files, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    folder = shutil.copytree(files, tmp_path / "report")
    shutil.copy(folder / "varied-paired.tex", folder / "uniform-paired.tex")
    (folder / "varied-models.md").write_bytes((folder / "varied-models.md").read_bytes() + b"Mine.\n")
    (folder / "notes.md").write_bytes(b"\xff")
    (folder / "folder.tex").mkdir()
    fresh = report(folders[1], out=tmp_path / "fresh", replays=0).files
    report(folders[1], out=tmp_path, replays=0)
    kept = set(os.listdir(folder)) - set(os.listdir(fresh))
    assert kept == {"uniform-paired.tex", "varied-models.md", "notes.md", "folder.tex"}
