"""Plays trained policies in every seating with a partner, and under leaders with other habits. Prints Markdown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from statistics import fmean

import click
from leaders import LEADERS

from calbench_agents import Imap, Learned, Policy, make_policy
from calbench_env import Scenario, Turn, View, generate_scenarios, load_suite
from calbench_env.oracle import solve
from calbench_env.rules.game import Game
from calbench_eval.cli.console import playing, run_command
from calbench_eval.run.jobs import seat_seed

Row = tuple[str, str]
"""A policy, and the partner or the leader that it plays with."""


class Cached(Policy):
    """Remembers the turns of a policy that keeps no state. The seatings of one task show it many of the same views."""

    def __init__(self, policy: Policy) -> None:
        self._act = cache(policy.act)

    def act(self, view: View) -> Turn:
        return self._act(view)


@click.command(context_settings={"show_default": True})
@click.option("--policy", "policies", metavar="SPEC", multiple=True, default=["learned", "emergent"])
@click.option("--partner", "partners", metavar="SPEC", multiple=True, default=["imap", "sieve"])
@click.option("--suite", metavar="NAME", help="Play a built-in suite in place of fresh varied tasks.")
@click.option("--games", type=click.IntRange(1), default=1000)
@click.option("--seed", type=click.IntRange(0), default=0)
def main(policies: Sequence[str], partners: Sequence[str], suite: str | None, games: int, seed: int) -> None:
    """Print the success rate and mean excess cost over all mixed seatings, and in the worst. P marks the policy."""
    tasks = load_suite(suite) if suite else generate_scenarios(games, seed=seed, like="varied")
    results: dict[Row, dict[str, list[tuple[float, int]]]] = defaultdict(lambda: defaultdict(list))
    with playing(len(tasks)) as on_task:
        for task in tasks:
            for row, seating, team in teams(policies, partners, task.num_agents):
                results[row][seating].append(outcome(task, team))
            on_task()
    click.echo("| policy | with | success | in the worst seating | excess cost | in the worst seating |")
    click.echo("|---" * 6 + "|")
    for (policy, other), seatings in results.items():
        success = {seating: fmean(share for share, _ in played) for seating, played in seatings.items()}
        excess = {seating: fmean(cost for _, cost in played) for seating, played in seatings.items()}
        low, high = min(success, key=success.__getitem__), max(excess, key=excess.__getitem__)
        worst = [f"{success[low]:.2%} `{low}`", f"{excess[high]:.1f} `{high}`"] if len(seatings) > 1 else ["", ""]
        cells = [f"{fmean(success.values()):.2%}", worst[0], f"{fmean(excess.values()):.1f}", worst[1]]
        click.echo(f"| `{policy}` | {other} | {' | '.join(cells)} |")


def teams(policies: Sequence[str], partners: Sequence[str], seats: int) -> Iterator[tuple[Row, str, list[Policy]]]:
    """The teams for one task. IMAP follows each leader too, to show what the leader's habit itself costs."""
    stateless = {
        spec: Cached(made)
        for spec in (*policies, *partners, "imap")
        if type(made := make_policy(spec)) is Imap or isinstance(made, Learned)
    }

    def make(spec: str) -> Policy:
        return stateless.get(spec) or make_policy(spec)

    for policy in policies:
        for partner in (each for each in partners if each != policy):
            for marks in product("P-", repeat=seats):
                if len(set(marks)) == 2:
                    team = [make(policy if mark == "P" else partner) for mark in marks]
                    yield (policy, f"`{partner}`"), "".join(marks), team
    for policy in dict.fromkeys([*policies, "imap"]):
        for name, leader in LEADERS.items():
            yield (policy, f'the leader "{name}"'), "", [leader(make(policy)) for _ in range(seats)]


def outcome(task: Scenario, team: Sequence[Policy]) -> tuple[float, int]:
    """The success rate and excess cost of one game. It skips the environment, whose other metrics take time."""
    game = Game(task)
    for seat, policy in enumerate(team):
        policy.reset(seat_seed(0, task, seat))
    while not game.over:
        game.play(team[game.agent].act(game.view(game.agent)))
    scheduled = [record.meeting for record in game.rounds if record.outcome and record.outcome.failure is None]
    return len(scheduled) / len(task.meetings), sum(game.paid) - solve(task, scheduled).cost


if __name__ == "__main__":
    run_command(main)
