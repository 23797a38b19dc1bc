"""The page's address, history, keyboard focus and layout on a phone, in headless Chromium."""

import base64
import re
from itertools import pairwise

import pytest

from browsing import LAPTOP, MODEL, PHONE, choose
from calbench_eval import evaluate, report
from reported import VAGUE, marked_tasks, some_tasks

pytest_plugins = ["browsing"]
pytestmark = pytest.mark.slow


def place(page):
    return page.inner_text("#trace"), page.inner_text("#position")


def focused(page):
    return page.evaluate("document.activeElement.id")


def test_the_top_bar_keeps_the_moment_and_the_filters_in_the_address(visit, sample):
    page = visit(sample, "#games&team=sieve")
    choose(page, VAGUE, "varied-008")
    page.click("#next-round")
    for section in ("results", "games", "replay"):
        page.click(f"nav a[href='#{section}']")
        again = visit(sample, "#" + page.url.partition("#")[2])
        assert (place(again), again.input_value("#filter-team")) == (place(page), "sieve")
        assert all(0 <= each.locator(f"#{section}").bounding_box()["y"] < 100 for each in (page, again))


def test_copy_link_gives_the_moment_or_the_list(visit, sample):
    page = visit(sample, "#games&team=sieve")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#next")
    page.select_option("#viewpoint", "3")
    moment = f"{(sample / 'report.html').as_uri()}#game={page.input_value('#game')}&step=1&as=3"
    for part, link in (("replay", moment), ("games", moment.partition("#")[0] + "#games&team=sieve")):
        page.click(f"[data-copy={part}]")
        page.locator(f"#{part}-copied", has_text="Link copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == link
    page.evaluate("delete Navigator.prototype.clipboard")  # As on a page served over plain HTTP.
    page.click("[data-copy=replay]")
    assert page.input_value("#replay-copied input") == moment


def test_back_and_forward_return_to_the_readers_place(visit, sample):
    page = visit(sample)
    page.click("[data-behaviour=failure] summary")
    trail = []
    for selector in (".causes a", ".cases a >> nth=-1", "nav a[href='#results']"):
        link = page.locator(selector)
        link.scroll_into_view_if_needed()
        trail.append((link, page.evaluate("scrollY"), place(page), page.inner_text("#game-count")))
        link.click()
        if selector.startswith(".cases"):
            page.click("#previous")
            page.click("#previous")
    for link, scroll, moment, games in reversed(trail):
        page.go_back()
        page.wait_for_function("wanted => Math.abs(scrollY - wanted) < 2", arg=scroll)
        assert (place(page), page.inner_text("#game-count")) == (moment, games)
        assert link.evaluate("link => link === document.activeElement")
    page.go_forward()
    page.go_forward()
    assert place(page) == trail[2][2]
    choose(page, "sieve", "varied-012")
    page.go_back()
    page.go_back()
    assert (place(page), page.input_value("#team")) == (trail[2][2], VAGUE)


def test_changing_the_team_keeps_the_task_and_the_round(visit, sample):
    page = visit(sample)
    choose(page, "sieve", "varied-008")
    for button in ("#next-round", "#next-round", *["#next"] * 3):
        page.click(button)
    before, headline = place(page), page.inner_text("#headline")
    for team in (VAGUE, MODEL):
        page.select_option("#team", team)
        assert (page.inner_text("#trace").endswith("varied-008.jsonl"), page.inner_text("#headline")) == (
            True,
            headline,
        )
        assert page.locator("#log li").count() == 2
        assert f"step {before[1].split()[1]} became step {place(page)[1].split()[1]}." in page.inner_text("#changed")
    page.select_option("#team", "sieve")
    assert (place(page), page.is_visible("#changed")) == (before, False)


def test_changing_to_a_team_without_the_task_says_so(visit, tmp_path):
    tasks = some_tasks()[:2]
    runs = [
        evaluate(["imap", "sieve"], tasks, out=tmp_path / "a", exposure=False),
        evaluate(["idle"], tasks[:1], out=tmp_path / "b", exposure=False),
    ]
    report(*(run.folder for run in runs), replays=0, replay=["imap/*", "varied-000"])
    page = visit(runs[0].folder)
    choose(page, "imap", "varied-004")
    page.click("#next")
    before = place(page)
    for team, note in (("idle", "did not play varied-004, so varied-000"), ("sieve", "--replay sieve/varied-004")):
        page.select_option("#team", team)
        assert note in page.inner_text("#changed")
    page.select_option("#team", "imap")
    assert place(page) == before


def test_the_keyboards_focus_is_never_lost(visit, sample):
    page = visit(sample)
    for control, presses in (("next-round", 6), ("previous-round", 6), ("next-page", 2), ("clear-filters", 1)):
        page.focus(f"#{control}")
        for _ in range(presses):
            page.keyboard.press("Enter")
        assert (focused(page), page.is_disabled(f"#{control}")) == (control, True)
    page.locator("th.column-team button").press("Enter")
    assert page.evaluate("document.activeElement.innerText") == "Team"
    page.select_option("#filter-behaviour", "gossip")
    page.locator(".game a").first.press("Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('section').id") == "replay"
    page.focus("#moments")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    third = page.locator("#moments option").nth(3).get_attribute("value")
    assert (focused(page), page.inner_text("#position").split()[1]) == ("moments", third)
    page.dispatch_event("#viewpoint", "pointerdown")
    page.select_option("#viewpoint", "0")
    assert focused(page) == "next"


# Whether the start of the current message, and the Next button, are on screen and not covered.
IN_SIGHT = """() => [document.querySelector('#log .current p'), next].every(element => {
  const box = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(box.left + 9, box.top + 9));
})"""


@pytest.mark.parametrize("size", [PHONE, {"width": 740, "height": 360}, LAPTOP], ids=["phone", "sideways", "laptop"])
def test_the_current_message_is_on_screen(visit, sample, size):
    page = visit(sample, "#games&behaviour=failure", size)
    page.locator(".cases a").first.click()
    assert page.evaluate(IN_SIGHT)
    page.locator("#scrub").press("Home")
    page.evaluate("next.scrollIntoView({block: 'end'})")
    for _ in range(9):
        page.click("#next")
        assert page.evaluate(IN_SIGHT)


@pytest.mark.parametrize("width", [360, 390])
def test_paired_names_and_the_top_bar_are_readable_on_a_phone(visit, sample, width):
    page = visit(sample, size=PHONE | {"width": width})
    page.get_by_text("All paired differences").first.click()
    table = page.locator(".pairs").first
    for scrolled in (0, 100):
        table.evaluate("(table, left) => table.parentNode.scrollLeft = left", scrolled)
        for row in table.locator("tbody tr").all():
            cell, (team, other) = row.locator("th").bounding_box(), row.locator(".name").all()
            team, other = team.bounding_box(), other.bounding_box()
            assert team["y"] + team["height"] <= other["y"] + 1
            assert all(box["x"] >= 0 and box["x"] + box["width"] <= cell["x"] + cell["width"] for box in (team, other))
    # A tournament adds a link.
    page.evaluate(
        "document.querySelector('nav a').before(Object.assign(document.createElement('a'), {text: 'Tournament'}))"
    )
    links = [link.bounding_box() for link in page.locator("nav a").all()]
    assert all(right["x"] - left["x"] - left["width"] >= 8 for left, right in pairwise(links))


LABEL_WIDTH = """picker => {
  const pen = Object.assign(document.createElement('canvas').getContext('2d'), {font: getComputedStyle(picker).font});
  return pen.measureText(picker.selectedOptions[0].text).width;
}"""


def test_pickers_show_what_tells_long_names_apart(visit, tmp_path):
    path = "reported:Marked:runs/a-long-folder-of-training-runs"
    teams = [
        f"{path}/seed-1",
        f"{path}/seed-2",
        *(f"{path}/{way}/checkpoints/the-final-policy" for way in ("ppo", "bc")),
    ]
    folder = evaluate(teams, marked_tasks()[:1], out=tmp_path / "run", exposure=False).folder
    page = visit(report(folder).page.parent, size=PHONE)
    for picker in ("#team", "#filter-team"):
        for team, telling in zip(teams, ("seed-1", "seed-2", "ppo", "bc"), strict=True):
            page.select_option(picker, team)
            assert telling in page.inner_text(f"{picker} option:checked")
            box = page.locator(picker).bounding_box()
            assert page.eval_on_selector(picker, LABEL_WIDTH) + 40 <= box["width"] <= PHONE["width"] - box["x"]


@pytest.mark.parametrize("viewer", ["", "0"])
def test_no_text_on_a_phone_is_under_11_pixels(visit, sample, viewer):
    page = visit(sample, "#games&behaviour=failure", PHONE)
    page.click("#next-round")
    page.select_option("#viewpoint", viewer)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    small = page.evaluate(
        """[...document.querySelectorAll('body *')]
        .filter(each => each.checkVisibility() && each.textContent && parseFloat(getComputedStyle(each).fontSize) < 11)
        .map(each => each.outerHTML.slice(0, 80))"""
    )
    assert (small, page.evaluate("document.documentElement.scrollWidth")) == ([], PHONE["width"])
    plots = page.eval_on_selector_all("figure img", "all => all.map(each => [each.src, each.width])")
    assert plots
    for source, width in plots:
        svg = base64.b64decode(source.partition(",")[2]).decode()
        points = min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg)))
        assert points * width / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1]) >= 11
