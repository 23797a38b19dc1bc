"""Times `calbench eval` with one worker, with several and on local Ray, and checks that the results are identical."""

import filecmp
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import click
from command import Measured, measure


@click.command(context_settings={"show_default": True})
@click.option("--tasks", default=1000, help="How many fresh tasks like those of `standard`.")
@click.option("--team", "teams", metavar="SPEC", multiple=True, help="Repeatable.  [default: those of calbench eval]")
@click.option("--repeats", default=1, help="How many times each task is played.")
@click.option("--workers", default=2)
@click.option("--times", default=3, help="How often each is timed.")
def main(tasks: int, teams: tuple[str, ...], repeats: int, workers: int, times: int) -> None:
    """Time the whole command, including start-up, reading the tasks and the summary."""
    ways = ["--workers 1", f"--workers {workers}"]
    if find_spec("ray"):
        ways.append(f"--ray --workers {workers}")
    runs: dict[str, list[Measured]] = {way: [] for way in ways}
    with tempfile.TemporaryDirectory() as folder:
        file, first = Path(folder, "tasks.jsonl"), Path(folder, "0-0", "games.csv")
        measure("generate", "--like", "standard", "--count", tasks, "--out", file)
        command = ["eval", "--no-exposure", "--tasks", file, "--repeats", repeats]
        command += [f"--team={team}" for team in teams]
        for turn in range(times):
            for index, way in enumerate(ways):
                out = Path(folder, f"{turn}-{index}")
                runs[way].append(measure(*command, *way.split(), "--out", out))
                if not filecmp.cmp(first, out / "games.csv", shallow=False):
                    raise click.ClickException(f"{way} gave a different games.csv")
        games = len(first.read_bytes().splitlines()) - 1
    click.echo(f"{games:,} games, and the same games.csv every time")
    for way, own in runs.items():
        ratios = [alone.seconds / run.seconds for alone, run in zip(runs[ways[0]], own, strict=True)]
        click.echo(
            f"{way:<20}{median(run.seconds for run in own):>7.1f} s, {median(ratios):.2f} times as fast "
            f"({min(ratios):.2f} to {max(ratios):.2f}); "
            f"{1000 * median(run.own_seconds for run in own) / games:.2f} ms a game in the run's own process"
        )


if __name__ == "__main__":
    main()
