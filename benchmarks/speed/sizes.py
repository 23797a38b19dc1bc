"""How the engine, the oracle and each scripted team grow with the numbers of agents, slots and meetings.

The engine's time is that of playing IMAP's recorded turns back through the AEC environment, with each turn's view and
the figures at the end. A team's is that spent in its policies. Memory is the peak of what Python allocates, in a
second run; for a team that takes in the game's record. CP-SAT's own is not seen there, so the oracle's is the growth
of the resident memory of a process that solves one scenario.
"""

import multiprocessing
import resource
import sys
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import fmean
from time import perf_counter

import click

from calbench_agents import Policy, make_policy
from calbench_env import Scenario, Turn, View, generate_scenarios, solve
from calbench_eval import play
from calbench_eval.run.plan import SCRIPTED_TEAMS
from calbench_eval.run.playing import start

# Five agents cannot attend 50 meetings of three in 16 slots, so the meetings grow with the agents or with the slots.
SIZES = ((5, 16, 5), (50, 16, 5), (5, 160, 5), (50, 16, 50), (5, 160, 50), (50, 160, 50))


class _Timed(Policy):
    def __init__(self, spec: str) -> None:
        self.policy, self.seconds = make_policy(spec), 0.0

    def act(self, view: View) -> Turn:
        began = perf_counter()
        turn = self.policy.act(view)
        self.seconds += perf_counter() - began
        return turn


def team_seconds(spec: str, scenario: Scenario) -> float:
    seats = [_Timed(spec) for _ in range(scenario.num_agents)]
    play(scenario, seats)
    return sum(seat.seconds for seat in seats)


def engine_seconds(scenario: Scenario, turns: list[Turn]) -> float:
    began, env = perf_counter(), start(scenario, {})
    for turn in turns:
        env.view()
        env.step(turn)
    env.metrics()
    return perf_counter() - began


def oracle_seconds(scenario: Scenario) -> float:
    began = perf_counter()
    if not solve(replace(scenario)).optimal:  # A copy has not been solved.
        raise click.ClickException("the oracle ran out of time")
    return perf_counter() - began


def oracle_megabytes(scenario: Scenario) -> float:
    import calbench_env.oracle.cpsat  # noqa: F401 (its import is no part of the growth)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    oracle_seconds(scenario)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * (
        1e-6 if sys.platform == "darwin" else 1024e-6
    )


def megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def cell(works: list[Callable[[], float]], least: float = 0.0) -> str:
    seconds = fmean(min(work() for _ in range(3)) for work in works)
    return f"{1000 * seconds:,.1f} ms, {max(least, megabytes(works[0])):.2f} MB"


@click.command(context_settings={"show_default": True})
@click.option("--tasks", default=6, help="Of each size, with varied costs and meetings of three.")
def main(tasks: int) -> None:
    """Prints the mean time for a game, of the best of three tries each, and the memory for the first game."""
    # A process starts with the peak memory of its parent, so these come from one that was made while all was small.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    fresh.submit(int).result()
    click.echo(f"| agents, slots, meetings | engine | oracle | {' | '.join(f'`{team}`' for team in SCRIPTED_TEAMS)} |")
    for agents, slots, meetings in SIZES:
        scenarios = generate_scenarios(tasks, num_agents=agents, num_slots=slots, num_meetings=meetings)
        records = [[a.actions for r in play(s, "imap").game.rounds for a in r.attempts] for s in scenarios]
        cells = [
            cell([partial(engine_seconds, s, list(turns)) for s, turns in zip(scenarios, records, strict=True)]),
            cell(
                [partial(oracle_seconds, s) for s in scenarios], fresh.submit(oracle_megabytes, scenarios[0]).result()
            ),
            *(cell([partial(team_seconds, team, s) for s in scenarios]) for team in SCRIPTED_TEAMS),
        ]
        click.echo(f"| {agents}, {slots}, {meetings} | {' | '.join(cells)} |")
    fresh.shutdown()


if __name__ == "__main__":
    main()
