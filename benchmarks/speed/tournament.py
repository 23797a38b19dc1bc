"""The time and peak memory of a tournament of 8 policies, and of one with ten times as many games, with no exposure."""

import tempfile
from pathlib import Path

import click
from command import measure

POLICIES = ("imap", "sd-map", "dsm-welfare", "dsm-private", "sieve", "learned", "emergent", "silent")


@click.command(context_settings={"show_default": True})
@click.option("--tasks", default=7, help="Tasks in the smaller tournament.")
def main(tasks: int) -> None:
    policies = [flag for name in POLICIES for flag in ("--policy", name)]
    for count in (tasks, 10 * tasks):
        with tempfile.TemporaryDirectory() as folder:
            run = measure("tournament", *policies, "--no-exposure", "--sample", count, "--out", folder)
            games = Path(folder, "games.csv").read_bytes().count(b"\n") - 1
        click.echo(
            f"{count:>4} tasks,{games:>8,} games:{run.seconds:>7.1f} s ({run.own_seconds:.1f} s of CPU), "
            f"peak memory {run.megabytes:.0f} MB"
        )


if __name__ == "__main__":
    main()
