"""Measures the populations on fresh tasks: who can schedule among them, and how much their members differ."""

from random import Random
from statistics import fmean

import click
import numpy as np

from calbench_agents import Policy, answers, book, confirmed
from calbench_agents.partners.populations import POPULATIONS
from calbench_env import Ask, Confirm, Cost, Phase, Scenario, Send, Turn, View, generate_scenarios
from calbench_eval import exposure, play
from calbench_eval.cli.console import run_command


class OnlyImap(Policy):
    """Plays perfectly among IMAP, and understands nothing else: it answers only `Ask`, and expects replies at once."""

    def act(self, view: View) -> Turn:
        if view.phase is not Phase.TALK:
            return book(view, confirmed(view))
        costs = view.clearing_costs()
        if not view.is_leader:
            askers = {message.sender for message in view.inbox if Ask() in message.statements}
            return [Send([agent], [Cost(slot, cost) for slot, cost in enumerate(costs)]) for agent in askers]
        if view.sweep != 1:
            return [Send(view.others, [Ask()])] if view.sweep == 0 else []
        by_slot = [
            [cost, *(answers(view, agent).get(slot) for agent in view.others)] for slot, cost in enumerate(costs)
        ]
        totals = {slot: sum(filter(None, each)) for slot, each in enumerate(by_slot) if None not in each}
        return [Send(view.others, [Confirm(min(totals, key=totals.__getitem__))])] if totals else []


def success(policy: str | type[Policy], partners: str, tasks: list[Scenario]) -> float:
    """The share of the seat's own meetings that are scheduled, with the seat rotated."""
    seats = []
    for number, task in enumerate(tasks):
        seat = number % task.num_agents
        team = [policy if agent == seat else partners for agent in range(task.num_agents)]
        seats.append(play(task, team).metrics().agents[seat])
    return sum(each.scheduled for each in seats) / sum(each.meetings for each in seats)


def spread(values: list[float]) -> str:
    return " / ".join(f"{value:,.0f}" for value in np.percentile(values, [10, 50, 90]))


@click.command(context_settings={"show_default": True})
@click.option("--games", type=click.IntRange(5), default=200, help="Tasks of each kind, for success.")
@click.option("--members", type=click.IntRange(2), default=32, help="Members of each family, for the spread.")
def main(games: int, members: int) -> None:
    """Print two Markdown tables. In the second, each member plays ten varied tasks as a team of its own."""
    by_kind = [generate_scenarios(games, seed=27, like=like) for like in ("uniform", "varied", "blocked")]
    tasks, varied = [task for kind in by_kind for task in kind], by_kind[1][:10]
    click.echo("| among | `imap` schedules | a policy that knows only IMAP schedules |\n|---|---|---|")
    for name in ("imap", *POPULATIONS):
        click.echo(f"| `{name}` | {success('imap', name, tasks):.2%} | {success(OnlyImap, name, by_kind[1]):.1%} |")
    click.echo(
        "\n| population | excess cost | exposure | members with whom it fails a fifth or more |\n|---|---|---|---|"
    )
    for name in ("training", "validation", "held-out"):
        chosen = Random(0).sample(POPULATIONS[name].members, members)
        excess = [fmean(play(task, member).metrics().excess_cost for task in varied) for member in chosen]
        bits = [fmean(exposure(task, member, cells=4).total for task in varied) for member in chosen]
        failing = fmean(success(OnlyImap, member, varied) <= 0.8 for member in chosen)
        click.echo(f"| `{name}` | {spread(excess)} | {spread(bits)} | {failing:.0%} |")


if __name__ == "__main__":
    run_command(main)
