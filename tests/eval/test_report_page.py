"""The page's leaderboards and replays, in headless Chromium."""

import json
from bisect import bisect
from collections import Counter
from unittest.mock import patch

import pytest

from browsing import LAPTOP, MODEL, PHONE, choose, grid, to_the_end
from calbench_agents import Imap
from calbench_env import Available, Send, solve
from calbench_eval import evaluate, load_tables, report
from calbench_eval.results.attachments import EXPOSURE
from helpers import scenario
from reported import LABEL, RESTLESS, SCRIPT, TASK, TEAM, VAGUE, marked_tasks, some_tasks

pytest_plugins = ["browsing"]
pytestmark = pytest.mark.slow
MIXED = f"imap,imap,{RESTLESS},imap,imap"


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    home, tasks = tmp_path_factory.mktemp("exposed"), some_tasks()[:1]
    runs = [
        evaluate(["imap", MIXED], tasks, out=home / "exact", exposure=True),
        evaluate(["dsm-private"], tasks, out=home / "sampled", exposure_cells=10),
        evaluate(["sd-map"], tasks, out=home / "none", exposure=False),
    ]
    with patch("calbench_eval.reporting.plots.plots_of", return_value=[]):
        return report(*(run.folder for run in runs)).page.parent


def test_the_replay_steps_through_the_messages_and_commits(visit, sample):
    page = visit(sample)
    first = choose(page, "sieve").game.rounds[0]
    assert (page.is_disabled("#previous"), page.locator("#log .message").count()) == (True, 0)
    for count, message in enumerate(first.messages[:3], 1):
        page.click("#next")
        assert page.locator("#log .message").count() == count
        assert page.inner_text("#log .current .who") == f"Agent {message.sender} to {', '.join(map(str, message.to))}"
    page.click("#previous")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#position").startswith("step 1 of")
    page.click("#next-round")
    assert page.locator("#log .commit").count() == len(first.batches)
    assert page.inner_text("#log .current").startswith(f"Scheduled in slot {first.outcome.slot};")
    assert [row[1 + first.outcome.slot] for row in grid(page, "#calendars")].count("M1") == 3


@pytest.mark.parametrize("team", ["sieve", VAGUE], ids=["typed", "text"])
def test_the_last_step_has_the_games_own_figures(visit, sample, team):
    page = visit(sample)
    trace = choose(page, team)
    to_the_end(page)
    game, metrics = trace.game, trace.stored.metrics
    totals = [[float(cell.replace(",", "")) for cell in row[1:]] for row in grid(page, "#totals")[1:]]
    meant = [(each.cost, each.vps, each.oracle_cost) for each in (metrics, *metrics.agents)]
    assert totals == [pytest.approx(row, abs=0.006) for row in meant]
    shown = [[cell.replace("1K", "1000") for cell in row[1:]] for row in grid(page, "#calendars")[1:]]
    assert shown == [
        ["" if item is None else f"M{item.id}" if hasattr(item, "participants") else str(item.cost) for item in row]
        for row in game.calendars
    ]
    plan = solve(game.scenario, [record.meeting for record in game.rounds if record.outcome.slot is not None])
    assert {row[0]: row[1] for row in grid(page, "#oracle")[1:] if row[1].isdigit()} == {
        f"M{key}": str(slot) for key, slot in plan.slots
    }
    assert (f"It costs {metrics.oracle_cost:,}," in page.inner_text("#oracle"), page.is_disabled("#next")) == (
        True,
        True,
    )


def test_one_agent_sees_only_what_it_saw(visit, sample):
    page = visit(sample)
    first = choose(page, MODEL).game.rounds[0]
    leader, me, other = first.meeting.participants
    page.click("#next-round")
    assert f"I am agent {other}." in page.inner_text("#log")
    page.select_option("#viewpoint", str(me))
    mine = [message for message in first.messages if me in (message.sender, *message.to)]
    assert page.locator("#log .message").count() == len(mine) < len(first.messages)
    assert (page.locator("#log .commit").count(), page.inner_text("#log .current")) == (1, "The round succeeded.")
    assert set(page.locator("#log .notes").all_inner_texts()) == {f"Its private notes: I am agent {me}."}
    assert (page.locator("#calendars .unknown").count(), page.locator("#calendars .planned").count()) == (4 * 16, 0)
    assert (set(grid(page, "#calendars")[1 + other][1:]), "No agent sees it" in page.inner_text("#oracle")) == (
        {""},
        True,
    )
    totals = {agent: row[1:] for agent, row in enumerate(grid(page, "#totals")[1:])}
    assert (totals[leader], totals[other], totals[me][1]) == (["?", "0.50"], ["?", "0.00"], "8.00")

    page.select_option("#viewpoint", str(leader))  # It was told the other's costs.
    assert [cell.replace("1K", "1000") for cell in grid(page, "#calendars")[1 + other][1:]] == [
        str(item.cost if item else 0) for item in first.calendars[other]
    ]
    page.select_option("#viewpoint", str(min({0, 1, 2, 3, 4} - {leader, me, other})))
    assert ("has heard nothing" in page.inner_text("#headline"), page.locator("#log .message").count()) == (True, 0)
    page.select_option("#viewpoint", "")
    assert page.locator("#calendars .unknown").count() == 0


def shades(page):
    """The shade of each shaded cell, by agent and slot."""
    cells = page.eval_on_selector_all(
        "#calendars .exposed",
        r"all => all.map(cell => [cell.parentNode.rowIndex - 1, cell.cellIndex - 1, +/x(\d)/.exec(cell.className)[1]])",
    )
    return {(agent, slot): shade for agent, slot, shade in cells}


@pytest.mark.parametrize("observer", [None, 0, 1])
def test_calendars_are_shaded_by_what_an_observer_was_exposed_to_so_far(visit, exposed, observer):
    page = visit(exposed)
    choose(page, "imap")
    parts = EXPOSURE.load(exposed, "traces/imap/varied-000.jsonl").exposure.parts
    page.select_option("#observer", "" if observer is None else str(observer))
    page.click("#bits-by-slot summary")
    assert (shades(page), page.locator("#calendars .unmeasured").count()) == ({}, 0)
    for last in range(5):
        page.click("#next-round")
        bits = Counter()
        for part in parts:
            if part.round <= last and observer in (None, part.observer):
                bits[part.agent, part.slot] += part.bits
        assert shades(page) == {cell: 1 + bisect([1, 3, 6], own + 1e-9) for cell, own in bits.items()}
    table = [[float(cell.lstrip("<") or 0) for cell in row[2:]] for row in grid(page, "#bits")[1:]]
    assert table == [pytest.approx([bits[agent, slot] for slot in range(16)], abs=0.1) for agent in range(5)]
    assert f"{bits.total():.1f} bits were exposed" in page.inner_text("#exposure-note")
    assert "bits exposed to" in page.locator("#calendars .exposed").first.get_attribute("title")
    page.wait_for_url(f"**step={page.input_value('#scrub')}" + ("" if observer is None else f"&to={observer}"))
    assert shades(visit(exposed, "#" + page.url.partition("#")[2])) == shades(page)


def test_one_agents_view_shows_nothing_of_exposure(visit, exposed):
    page = visit(exposed, size=PHONE)
    choose(page, "imap")
    to_the_end(page)
    page.click("#bits-by-slot summary")
    assert (page.is_visible("#shades"), page.evaluate("document.documentElement.scrollWidth")) == (True, PHONE["width"])
    page.select_option("#viewpoint", "0")
    assert (page.is_visible("#shades"), page.is_disabled("#observer"), grid(page, "#bits")) == (False, True, [])
    assert "exposed" not in page.inner_html("#calendars")
    assert "not shown in one agent's view" in page.inner_text("#exposure-note")


def test_the_page_says_when_exposure_is_sampled_or_absent(visit, exposed):
    page = visit(exposed)
    for team, note, shaded in (
        ("dsm-private", "only 10 of 80 cells", True),
        (MIXED, "This game has no exposure: seat 2 plays otherwise", False),
        ("sd-map", "This game has no exposure", False),
    ):
        choose(page, team)
        to_the_end(page)
        assert (note in page.inner_text("#exposure-note"), bool(shades(page))) == (True, shaded)
    rows = {row[0]: row[4].split()[0] for row in grid(page, ".figures")[1:]}
    assert {team for team, cell in rows.items() if cell == "n/a"} == {MIXED, "sd-map"}
    assert {team for team, cell in rows.items() if cell.endswith("~")} == {"dsm-private"}


def test_cells_that_were_not_measured_are_marked(visit, exposed):
    page = visit(exposed)
    choose(page, "dsm-private")
    to_the_end(page)
    page.click("#bits-by-slot summary")
    cells = set(EXPOSURE.load(exposed.with_name("sampled"), "traces/dsm-private/varied-000.jsonl").exposure.cells)
    unmarked = page.eval_on_selector_all(
        "#calendars td:not(.unmeasured)", "all => all.map(cell => [cell.parentNode.rowIndex - 1, cell.cellIndex - 1])"
    )
    table = grid(page, "#bits")[1:]
    known = {(agent, slot) for agent, row in enumerate(table) for slot, text in enumerate(row[2:]) if text != "?"}
    assert (set(map(tuple, unmarked)), known, page.is_visible("#unmeasured-key")) == (cells, cells, True)
    band = "cell => getComputedStyle(cell, '::before').backgroundImage"
    assert "gradient" in page.locator("#calendars .unmeasured").first.evaluate(band)


def test_stepping_as_one_agent_passes_over_what_it_did_not_see(visit, sample):
    page = visit(sample)
    me = choose(page, MODEL).game.rounds[0].meeting.participants[2]
    page.select_option("#viewpoint", str(me))
    page.click("#next")
    page.click("#next")
    assert page.inner_text("#log .current .who").startswith(f"Agent {me} to")
    page.wait_for_url(f"**step=3&as={me}")
    again = visit(sample, "#" + page.url.partition("#")[2])
    assert again.inner_text("#replay") == page.inner_text("#replay")


@pytest.mark.parametrize("behaviour", ["gossip", "false_agreement", "flattening", "failure"])
def test_a_behaviour_links_to_its_moment(visit, sample, behaviour):
    page = visit(sample)
    section = page.locator(f"[data-behaviour={behaviour}]")
    section.locator("summary").click()
    finding = section.locator(".finding").last
    finding.locator("a").click()
    detail = finding.locator("p").nth(1).inner_text().rpartition(": ")[2]
    page.locator("#log .current .flag", has_text=detail).first.wait_for()
    assert finding.locator("bdi").inner_text() in page.inner_text("#trace")
    assert page.locator("#replay").bounding_box()["y"] < LAPTOP["height"] / 2
    step = page.locator("#moments option").nth(1).get_attribute("value")
    page.select_option("#moments", step)
    assert page.inner_text("#position").startswith(f"step {step} of")


def test_the_leaderboard_switches_between_slices_and_the_address_keeps_the_choice(visit, sample):
    page, rows = visit(sample), load_tables(sample).leaderboard
    for chip, value in (("hard", "hard"), ("density 0.8", 0.8)):
        page.get_by_role("button", name=chip).click()
        shown = grid(page, ".board:not([hidden]) .figures")[1:]
        meant = rows[rows.value == value]
        assert [(row[0], row[2].split()[0]) for row in shown] == [
            (row.team, f"{row.excess_cost:,.2f}") for row in meant.itertuples()
        ]
    page.wait_for_url("**#results&board=varied%3Adensity%3A0.8")
    page.reload()
    assert (page.inner_text("[aria-pressed=true]"), grid(page, ".board:not([hidden]) .figures")[1:]) == (
        "density 0.8",
        shown,
    )


def test_a_row_of_the_leaderboard_leads_to_its_games(visit, sample):
    page, games = visit(sample), load_tables(sample).games
    page.get_by_role("button", name="density 0.8").click()
    page.click(".board:not([hidden]) .leaderboard a:has-text('sieve')")
    meant = sorted(games.query("team == 'sieve' and density == 0.8").task_id)
    assert sorted(page.locator(".game .column-task").all_inner_texts()) == meant != []
    assert (page.is_visible("#filter-density"), page.locator("#games").bounding_box()["y"] < 100) == (True, True)


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_page_fits_and_its_plots_load(visit, sample, size):
    page = visit(sample, size=size)
    choose(page, VAGUE)
    page.click("#next-round")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert page.eval_on_selector("#grid", "grid => grid.scrollWidth <= grid.clientWidth")


@pytest.mark.parametrize("address", ["#game=999&step=999&as=99", "#game=x&step=-1&as=", "#runs"])
def test_a_stale_address_is_owned_up_to(visit, sample, address):
    page = visit(sample, address)
    assert (page.inner_text("#position")[:7], page.is_visible("#missing")) == ("step 0 ", "game" in address)


class Caller(Imap):
    """Agent 14 calls agent 3 in, to tell it of the last slot."""

    def act(self, view):
        turn = super().act(view)
        return (
            [*turn, Send([3], [Available(39, True)])]
            if (view.agent, view.sweep, view.phase) == (14, 0, "talk")
            else turn
        )


def test_a_large_game_shows_those_in_the_round_and_a_bystander_learns_of_it_late(visit, tmp_path, no_plots):
    task = scenario([" ".join("." * 40)] * 15, [13, 14])
    report(evaluate([f"{__file__}:Caller"], [task], out=tmp_path / "run", exposure=False).folder)
    page = visit(tmp_path / "run")
    for _ in range(3):
        page.click("#next")
    assert [row[0].split()[-1] for row in grid(page, "#calendars")[1:]] == ["3", "13", "14"]
    cell, box = page.locator("#calendars .named").bounding_box(), page.locator("#grid").bounding_box()
    assert box["x"] < cell["x"] < box["x"] + box["width"]
    page.select_option("#viewpoint", "3")
    assert "meeting M1" in page.inner_text("#headline")
    page.locator("#scrub").press("ArrowLeft")
    assert "has heard nothing" in page.inner_text("#headline")


def test_markup_stays_text(visit, tmp_path):
    run = evaluate([TEAM], marked_tasks(), out=tmp_path / "<i id=hit>")
    report(run.folder)
    page = visit(run.folder)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert all(text in page.inner_text("#behaviours") for text in ("<b id=hit>[red]", TASK, LABEL, SCRIPT))
    assert "<s id=hit>" in page.inner_text("#results")
    assert "1 crashed by agent 0" in page.inner_text("#results")
    for game in page.eval_on_selector_all("#game option", "all => all.map(each => each.value)"):
        page.select_option("#game", game)
        page.click("#next-round")
        assert SCRIPT in page.inner_text("#log")
        assert LABEL in page.locator("#calendars .errand").first.get_attribute("title")
        to_the_end(page)
        assert page.evaluate("[window.hit, document.querySelectorAll('#hit, img:not(figure img)').length]") == [None, 0]
    assert f"ValueError: [bold red]\\x1b[31m{SCRIPT}" in page.inner_text("#log .error")
    assert "\\u202e" in page.inner_text("#log .error")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert json.loads(page.text_content("#index"))[0]["task"] == TASK
