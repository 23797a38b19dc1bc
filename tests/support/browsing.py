"""A pytest plugin for the tests that open a report in headless Chromium.

Those tests import its helpers before pytest loads it, hence PYTEST_DONT_REWRITE.
"""

import asyncio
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


@pytest.fixture(scope="session")
def session_browser():
    """One Chromium for all tests, and its pages that no test is using, since a new page takes twice as long."""
    from headless import chromium, find_chromium  # Tests are also collected where Playwright is not installed.

    if not find_chromium() and not os.environ.get("CALBENCH_REQUIRE_TOOLS"):
        pytest.skip("Chromium is not on the PATH")
    with chromium() as browser:
        # Playwright marks its event loop as running, which would break `asyncio.run` in other tests.
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield browser, loop, []
        asyncio._set_running_loop(loop)


@pytest.fixture
def no_plots(monkeypatch):
    """Plots take most of a small report's time."""
    monkeypatch.setattr("calbench_eval.reporting.plots.plots_of", lambda *_: [])


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The folder of a run of three teams on nine tasks, with its report."""
    run = evaluate(
        ["sieve", VAGUE, MODEL], some_tasks()[:9], out=tmp_path_factory.mktemp("page") / "run", exposure=False
    )
    report(run.folder)
    return run.folder


@pytest.fixture
def visit(session_browser):
    """Opens a page. The test fails if the page logs anything, throws, or asks for anything but itself."""
    browser, loop, idle = session_browser
    opened, noise = [], []

    def open_page(folder, address="", size=LAPTOP):
        url, page = (folder / "report.html").as_uri(), idle.pop() if idle else browser.new_page()
        listeners = {
            "console": lambda message: noise.append(message.text),
            "pageerror": lambda error: noise.append(str(error)),
            "request": lambda request: request.url.startswith((url, "data:")) or noise.append(request.url),
        }
        opened.append((page, listeners))
        for event, listener in listeners.items():
            page.on(event, listener)
        page.set_default_timeout(20_000)
        page.set_viewport_size(size)
        page.goto(url + address)
        return page

    asyncio._set_running_loop(loop)
    try:
        yield open_page
        for page, listeners in opened:
            page.goto("about:blank")
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
            idle.append(page)
    finally:
        asyncio._set_running_loop(None)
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
