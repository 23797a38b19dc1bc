"""The page's table of games, and which games it can replay, in headless Chromium."""

import html
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from jinja2 import Environment, FileSystemLoader

from browsing import MODEL, grid
from calbench_env import load_suite
from calbench_env.render import printable
from calbench_eval import evaluate, load_tables, report
from calbench_eval.analysis import records
from reported import VAGUE, some_tasks

pytest_plugins = ["browsing"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]


@pytest.fixture(scope="module")
def tables(sample):
    return load_tables(sample)


def listed(page, *columns):
    """The text of some columns, over all the table's pages."""
    rows = []
    while True:
        shown = [page.locator(f".game .column-{name}").all_inner_texts() for name in columns]
        rows += zip(*shown, strict=True)
        if page.is_disabled("#next-page"):
            return rows
        page.click("#next-page")


def games_link(*args, **keys):
    environment = Environment(loader=FileSystemLoader(Path(records.__file__).parents[1] / "reporting/assets"))
    environment.filters["printable"] = printable
    return html.unescape(environment.get_template("links.html.jinja").module.games_link(*args, **keys))


def test_every_game_is_listed_with_its_figures_and_the_worst_first(visit, sample, tables):
    places = {"score": 3, "excess_cost": 0, "vps": 1, "messages": 0, "fairness": 2}
    rows = listed(visit(sample, "#games"), "team", "task", *places)
    meant = tables.games.sort_values("score", kind="stable")
    assert [row[:2] for row in rows] == list(zip(meant.team, meant.task_id, strict=True))
    for at, (name, digits) in enumerate(places.items(), 2):
        shown = [float(row[at].replace(",", "")) for row in rows]
        assert shown == pytest.approx(list(meant[name]), abs=0.5001 * 10**-digits)


def test_every_column_sorts_both_ways_and_the_address_keeps_the_order(visit, sample):
    page = visit(sample, "#games&task=varied-00")

    def key(name, text):
        if name == "behaviours":
            return sum(int(line.rpartition(" ")[2]) for line in text.splitlines() if line)
        return (
            text.lower()
            if name in ("team", "task", "setting", "status")
            else float(text.replace(",", "").split("/")[0])
        )

    names = page.eval_on_selector_all("#game-columns th", "all => all.map(each => each.className.split('-')[1])")
    for name in names:
        directions = set()
        for _ in range(2):
            page.click(f"th.column-{name} button")
            directions.add(direction := page.get_attribute(f"th.column-{name}", "aria-sort"))
            values = [key(name, text) for (text,) in listed(page, name)]
            assert (values, len(values)) == (sorted(values, reverse=direction == "descending"), 9)
        assert directions == {"ascending", "descending"}
    page.wait_for_url("**sort=behaviours")
    assert grid(visit(sample, "#" + page.url.partition("#")[2]), "#game-list") == grid(page, "#game-list")


def test_filters_and_links_choose_the_same_games(visit, tmp_path):
    odd = "reported:Marked:a & b+c=#%"
    tasks = [*load_suite("varied")[:2], load_suite("uniform")[0], load_suite("blocked")[-1]]
    folder = report(evaluate(["imap", "idle", odd], tasks, out=tmp_path / "run", exposure=False).folder).page.parent
    page = visit(folder)
    for address, count, teams in (
        (games_link([odd, "idle"]), 8, {odd, "idle"}),
        (games_link("imap", "varied"), 2, {"imap"}),
        (games_link(["imap"], "varied+blocked"), 1, {"imap"}),
        (games_link([], "uniform", "failure"), 2, {"idle", odd}),
        ("#games&status=crashed", 4, {odd}),
        ("#games&team=nobody&sort=nothing&page=99&behaviour=constructor", 0, set()),
    ):
        page.goto(page.url.partition("#")[0] + address)
        shown = [team for (team,) in listed(page, "team")]
        assert (len(shown), set(shown)) == (count, teams), address
    assert "No game matches" in page.inner_text("#game-rows")
    page.click("#clear-filters")
    assert sum(status.startswith("crashed\nby agent") for (status,) in listed(page, "status")) == 4
    page.select_option("#filter-team", "idle")
    page.select_option("#filter-setting", "varied")
    page.select_option("#filter-status", "ok")
    page.locator("#filter-task").press_sequentially("001")
    assert listed(page, "team", "task", "scheduled") == [("idle", "varied-001", "0/5")]
    page.wait_for_url("**&team=idle&setting=varied&status=ok&task=001")
    page.click(".game .column-score")
    assert page.inner_text("#trace").endswith("idle/varied-001.jsonl")


@pytest.mark.parametrize("behaviour", ["gossip", "failure"])
def test_a_behaviours_count_leads_to_all_its_cases(visit, sample, tables, behaviour):
    page = visit(sample)
    meant = tables.findings.query("behaviour == @behaviour and team == @VAGUE")
    count = page.locator("#behaviours tr", has_text="Vague").first.locator(f"a[href$='behaviour={behaviour}']")
    assert count.inner_text() == str(len(meant))
    count.click()
    assert page.inner_text("#game-count").startswith(f"{len(meant)} cases in {meant.task_id.nunique()} of 27")
    cases = page.locator(".cases li")
    assert sorted(
        text.rpartition(". Go to")[0].split(". ", 1)[1].split("agreement: ")[-1] for text in cases.all_inner_texts()
    ) == sorted(meant.detail)
    cases.last.locator("a").click()
    assert any(
        detail in cases.last.inner_text() and detail in page.inner_text("#log .current") for detail in meant.detail
    )
    assert page.input_value("#team") == VAGUE


def test_a_capped_page_has_each_teams_worst_games_and_a_command_for_the_rest(visit, sample, tables, calbench):
    out = Path("out").absolute()
    report(sample, out=out, replays=3)
    page = visit(out, "#games")
    worst = tables.games.sort_values("score").groupby("team").first().task_id
    rows = listed(page, "team", "task")
    assert {team: task for team, task in rows if "no replay" not in task} == dict(worst)
    assert (len(rows), set(worst.index)) == (27, {"sieve", VAGUE, MODEL})
    page.locator(".game").last.click()
    add, read = (shlex.split(command)[1:] for command in page.locator(".how code").all_inner_texts())
    assert calbench(*read).status == calbench(*add, "--out", out, "--replays", 0).status == 0
    again = visit(out)
    assert (again.inner_text("#trace"), again.input_value("#team")) == (read[1], rows[-1][0])

    # A link to a game that is left out says how to get it.
    page = visit(out, f"#game={page.input_value('#game')}&step=2")
    assert "--replay" in page.inner_text("#missing")


def test_games_that_differ_in_seating_are_told_apart(visit, tmp_path, monkeypatch):
    seatings, rows_of = ["sieve,imap,sieve,sieve,sieve", "sieve,sieve,imap,sieve,sieve"], records.rows_of
    folder = evaluate([seatings[0]], some_tasks()[:1], out=tmp_path / "run", repeats=2, exposure=False).folder

    def seated(played):
        rows = rows_of(played)
        rows["games.csv"][0] |= {"repeat": 0, "seating": seatings[played.repeat]}
        return rows

    monkeypatch.setattr(records, "rows_of", seated)
    page = visit(report(folder).page.parent)
    assert sorted(listed(page, "seating")) == [(seating,) for seating in seatings]
    assert sorted(text.split()[1] for text in page.locator("#game option").all_inner_texts()) == seatings
    assert page.locator("#seats span").all_inner_texts()[1:3] == ["0 sieve", "1 imap"]
    page.select_option("#viewpoint", "0")
    assert page.locator("#game option").all_inner_texts() == [f"varied-000, seating {number}" for number in (1, 2)]
    assert "imap" not in page.inner_html("#player")


def test_fifty_thousand_games_take_one_page_of_rows_and_little_room(visit, tmp_path, monkeypatch):
    from calbench_eval.reporting.page import game_table

    def many(runs):
        return game_table(replace(runs, records=runs.records * 10_000))

    monkeypatch.setattr("calbench_eval.reporting.page.game_table", many)
    built = report(evaluate(["imap"], some_tasks()[:5], out=tmp_path / "run", exposure=False).folder)
    page = visit(built.page.parent, "#games&sort=-task&page=2500")
    assert (page.inner_text("#game-count"), built.page.stat().st_size < 150 * 50_000) == (
        "50,000 of 50,000 games",
        True,
    )
    assert listed(page, "task") == [("varied-000\nno replay here",)] * 20
