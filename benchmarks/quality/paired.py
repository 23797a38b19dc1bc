"""Compares one team with the four baselines on the same fresh tasks, and prints Markdown."""

from statistics import fmean

import click

from calbench_env import Metrics, Scenario, generate_scenarios
from calbench_eval import play
from calbench_eval.cli.support import playing, run_command
from calbench_eval.summary import t_interval
from calbench_eval.teams import BASELINES


@click.command(context_settings={"show_default": True})
@click.option("--team", metavar="SPEC", default="sieve")
@click.option("--games", type=click.IntRange(2), default=1000, help="Tasks of each setting.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(team: str, games: int, seed: int) -> None:
    """Mean figures, and the paired difference in score with its 95% interval."""
    click.echo(f"| setting | team | failed meetings | excess cost | VPS | messages | score | `{team}` is ahead by |")
    click.echo("|---" * 8 + "|")
    for setting in ("uniform", "varied", "blocked"):
        tasks = generate_scenarios(games, seed=seed, like=setting)
        results = {name: _play_all(name, tasks) for name in dict.fromkeys((team, *BASELINES))}
        for name, played in results.items():
            lead = t_interval([own.score - other.score for own, other in zip(results[team], played, strict=True)])
            cells = [
                f"`{setting}`",
                f"`{name}`",
                str(sum(game.meetings - game.scheduled for game in played)),
                f"{fmean(game.excess_cost for game in played):.2f}",
                f"{fmean(game.vps for game in played):.1f}",
                f"{fmean(game.messages for game in played):.1f}",
                f"{fmean(game.score for game in played):.3f}",
                "" if name == team else f"{lead.mean:.3f} ({lead.low:.3f} to {lead.high:.3f})",
            ]
            click.echo(f"| {' | '.join(cells)} |")


def _play_all(team: str, tasks: list[Scenario]) -> list[Metrics]:
    results = []
    with playing(len(tasks)) as on_game:
        for task in tasks:
            results.append(play(task, team).metrics())
            on_game()
    return results


if __name__ == "__main__":
    run_command(main)
