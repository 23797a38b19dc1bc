"""Seats one policy among each scripted team on fresh tasks, and prints Markdown."""

from random import Random
from statistics import fmean

import click
import numpy as np
from paired import with_interval

from calbench_agents.baselines import BASELINES
from calbench_env import generate_scenarios
from calbench_env.metrics.intervals import mean_of
from calbench_eval import play
from calbench_eval.cli.console import playing, run_command


@click.command(context_settings={"show_default": True})
@click.option("--policy", metavar="SPEC", default="learned")
@click.option("--like", type=click.Choice(["varied", "uniform", "blocked"]), default="varied")
@click.option("--games", type=click.IntRange(2), default=500)
@click.option("--seed", type=click.IntRange(0), default=0)
def main(policy: str, like: str, games: int, seed: int) -> None:
    """Print the success rate and score by the number of seats that the policy holds. Seats are drawn for each task."""
    tasks, rng = generate_scenarios(games, seed=seed, like=like), Random(seed)
    seats = range(tasks[0].num_agents)
    orders, counts = [rng.sample(seats, len(seats)) for _ in tasks], (0, 1, len(seats) // 2, len(seats) - 1)
    click.echo(f"| beside | {' | '.join(f'{count} of {len(seats)} seats' for count in counts)} |\n" + "|---" * 5 + "|")
    for other in (*BASELINES, "sieve"):
        cells = []
        for count in counts:
            played = []
            with playing(games) as on_game:
                for task, order in zip(tasks, orders, strict=True):
                    played.append(play(task, [policy if place < count else other for place in order]).metrics())
                    on_game()
            score = mean_of(np.array([[game.score for game in played]]))
            cells.append(f"{fmean(game.success_rate for game in played):.2%}, {with_interval(score)}")
        click.echo(f"| `{other}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_command(main)
