"""Takes the manual's two pictures of a report on the `standard` suite."""

import tempfile
from pathlib import Path

import click

from calbench_env import load_suite
from calbench_eval import evaluate, report
from calbench_eval.cli.console import run_command
from calbench_eval.run.plan import DEFAULT_TEAMS
from headless import chromium

CELLS = 20
"""Exposure is sampled from so many of a game's 80 cells."""


@click.command(context_settings={"show_default": True})
@click.option("--out", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default="runs")
def main(out: Path) -> None:
    """Write report.png and replay.png."""
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        built = report(evaluate(DEFAULT_TEAMS, load_suite("standard"), out=folder, exposure_cells=CELLS).folder)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.goto(built.page.as_uri())
        page.locator("nav").evaluate("bar => bar.remove()")
        page.locator(".setting", has_text="Varied costs").screenshot(path=out / "report.png")
        page.select_option("#team", "sieve")
        page.select_option("#game", page.locator("#game option", has_text="varied-004").get_attribute("value"))
        for button in ("#next-round", "#next-round", *["#next"] * 9):
            page.click(button)
        page.locator("#trace").evaluate("path => path.parentElement.remove()")
        page.locator("#replay").screenshot(path=out / "replay.png")


if __name__ == "__main__":
    run_command(main)
