"""Compares one team with others on the same fresh tasks, and prints Markdown."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import click
import numpy as np

from calbench_agents.baselines import BASELINES
from calbench_env import Metrics, Scenario, generate_scenarios
from calbench_env.metrics.intervals import Estimate, difference_of
from calbench_eval import play
from calbench_eval.cli.console import counting, run_command, running_policies

FIGURES = "failed meetings | excess cost | VPS | messages | score"


@click.command(context_settings={"show_default": True})
@click.option("--team", metavar="SPEC", default="sieve")
@click.option("--against", metavar="SPEC", multiple=True, default=BASELINES, help="Repeatable.")
@click.option("--games", type=click.IntRange(2), default=1000, help="Tasks of each setting.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(team: str, against: tuple[str, ...], games: int, seed: int) -> None:
    """Print the mean figures, and the paired difference in score with its 95% confidence interval."""
    click.echo(f"| setting | team | {FIGURES} | `{team}` is ahead by |")
    click.echo("|---" * 8 + "|")
    for setting in ("uniform", "varied", "blocked"):
        tasks = generate_scenarios(games, seed=seed, like=setting)
        results = {name: play_all(name, tasks) for name in dict.fromkeys((team, *against))}
        for name, played in results.items():
            click.echo(f"| `{setting}` | `{name}` | {compared(played, results[team], played)} |")


def compared(shown: Sequence[Metrics], ahead: Sequence[Metrics], behind: Sequence[Metrics]) -> str:
    """Format the `FIGURES` of `shown` as table cells, then the paired score difference `ahead` minus `behind`."""
    ours, theirs = (np.array([[game.score for game in games]]) for games in (ahead, behind))
    cells = [
        str(sum(game.meetings - game.scheduled for game in shown)),
        f"{fmean(game.excess_cost for game in shown):.2f}",
        f"{fmean(game.vps for game in shown):.1f}",
        f"{fmean(game.messages for game in shown):.1f}",
        f"{fmean(game.score for game in shown):.3f}",
        "" if ahead is behind else with_interval(difference_of(ours, theirs).estimate),
    ]
    return " | ".join(cells)


def with_interval(estimate: Estimate) -> str:
    interval = "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    return f"{estimate.mean:.3f}{interval}"


def play_all(team: str, tasks: Sequence[Scenario], **settings: Any) -> list[Metrics]:
    results = []
    with running_policies(), counting("Playing") as count_game:
        for task in tasks:
            results.append(play(task, team, **settings).metrics())
            count_game(len(tasks))
    return results


if __name__ == "__main__":
    run_command(main)
