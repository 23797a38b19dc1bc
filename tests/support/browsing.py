"""A pytest plugin for the tests that open a report in headless Chromium.

Those tests import its helpers before pytest loads it, hence PYTEST_DONT_REWRITE.
"""

import os

import pytest

from calbench_agents import Llm
from calbench_env import load_trace
from calbench_eval import evaluate, report
from mock_model import play_imap
from reported import VAGUE, some_tasks

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 360, "height": 740}
MODEL = "browsing:model"


def model():
    return Llm(client=play_imap)


@pytest.fixture(scope="module")
def browser():
    from headless import chromium, find_chromium  # Tests are also collected where Playwright is not installed.

    if not find_chromium() and not os.environ.get("CALBENCH_REQUIRE_TOOLS"):
        pytest.skip("Chromium is not on the PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The folder of a run of three teams on nine tasks, with its report."""
    run = evaluate(
        ["sieve", VAGUE, MODEL], some_tasks()[:9], out=tmp_path_factory.mktemp("page") / "run", exposure=False
    )
    report(run.folder)
    return run.folder


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if the page logs anything, throws, or asks for anything but itself."""
    pages, noise = [], []

    def open_page(folder, address="", size=LAPTOP):
        url = (folder / "report.html").as_uri()
        pages.append(page := browser.new_page(viewport=size))
        page.set_default_timeout(20_000)
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(str(error)))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or noise.append(request.url))
        page.goto(url + address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert noise == []


def grid(page, table):
    return page.eval_on_selector_all(
        f"{table} tr", "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    )


def choose(page, team, task="varied-000"):
    page.select_option("#team", team)
    page.select_option("#game", page.locator("#game option", has_text=task).get_attribute("value"))
    return load_trace(page.inner_text("#trace"))


def to_the_end(page):
    page.locator("#scrub").press("End")
