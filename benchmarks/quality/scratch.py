"""Trains the `scratch` recipe under several seeds, draws the curves, and compares each result with `silent`."""

from pathlib import Path

import click
from paired import FIGURES, compared, play_all

from calbench_env import generate_scenarios
from calbench_eval.cli.console import run_command
from calbench_training import load_recipe, train
from calbench_training.trainer.folder import draw


@click.command(context_settings={"show_default": True})
@click.option("--seeds", type=click.IntRange(1), default=3)
@click.option("--games", type=click.IntRange(2), default=1000, help="Fresh tasks for the table.")
@click.option("--out", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default="runs")
def main(seeds: int, games: int, out: Path) -> None:
    """Print the figures as Markdown, and write scratch.png. The runs are kept under runs/, and resume."""
    out.mkdir(parents=True, exist_ok=True)
    runs = {f"seed {seed}": train(load_recipe("scratch", {"seed": seed}), threads=1) for seed in range(seeds)}
    draw(out / "scratch.png", {name: run.curve for name, run in runs.items()}, runs["seed 0"].references)

    family = dict(load_recipe("scratch").env)
    sweeps = family.pop("max_sweeps")
    tasks = generate_scenarios(games, **family)
    teams = {name: f"learned:{run.weights}" for name, run in runs.items()} | {"`imap`": "imap", "`silent`": "silent"}
    results = {name: play_all(team, tasks, max_sweeps=sweeps) for name, team in teams.items()}
    click.echo(f"| team | {FIGURES} | ahead of `silent` by |\n" + "|---" * 7 + "|")
    for name, played in results.items():
        click.echo(f"| {name} | {compared(played, played, results['`silent`'])} |")


if __name__ == "__main__":
    run_command(main)
