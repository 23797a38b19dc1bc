"""How long `calbench report` takes on a large run, and how long its page takes to open in Chromium."""

import tempfile
from pathlib import Path
from time import perf_counter

import click
from command import measure

from calbench_env import generate_scenarios
from calbench_eval import evaluate
from calbench_eval.run.plan import SCRIPTED_TEAMS
from headless import chromium


@click.command(context_settings={"show_default": True})
@click.option("--games", type=click.IntRange(1), default=5000, help="The total, split among the teams.")
@click.option("--team", "teams", metavar="SPEC", multiple=True, default=SCRIPTED_TEAMS, help="Repeatable.")
def main(games: int, teams: tuple[str, ...]) -> None:
    """Play fresh `varied` tasks, then time the whole `calbench report` command and the page load."""
    with tempfile.TemporaryDirectory() as out, chromium() as browser:
        run = evaluate(
            teams, generate_scenarios(-(-games // len(teams)), seed=0, like="varied"), out=out, exposure=False
        )
        for flags in ((), ("--replays", "all")):
            built, file, page = measure("report", out, *flags).seconds, Path(out, "report.html"), browser.new_page()
            start = perf_counter()
            page.goto(file.as_uri())
            page.locator("#calendars td").first.wait_for()
            click.echo(
                f"{run.played:,} games, {' '.join(flags) or 'default replays'}: built in {built:.1f} s, "
                f"{file.stat().st_size / 1e6:.1f} MB, opens in {perf_counter() - start:.2f} s"
            )


if __name__ == "__main__":
    main()
