"""How the time and memory of the engine, the oracle and each scripted team grow with agents, slots and meetings.

The engine is timed by replaying IMAP's recorded turns through the AEC environment, including views and final metrics.
A team is timed inside its policies. Memory is Python's peak allocation in a second run, including the game's record.
That misses CP-SAT, so the oracle's memory is the growth in resident memory of a process that solves one scenario.
"""

import multiprocessing
import resource
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import fmean
from time import perf_counter

import click
from command import RSS_TO_MEGABYTES

from calbench_agents import Policy, make_policy
from calbench_env import Scenario, Turn, View, generate_scenarios, solve
from calbench_env.aec import CalBenchEnv
from calbench_eval import play
from calbench_eval.run.plan import SCRIPTED_TEAMS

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
    began, env = perf_counter(), CalBenchEnv(scenarios=[scenario], reward_timing="final")
    env.reset()
    for turn in turns:
        env.view()
        env.step(turn)
    env.metrics()
    return perf_counter() - began


def oracle_seconds(scenario: Scenario) -> float:
    began = perf_counter()
    if not solve(replace(scenario)).optimal:  # A copy has no cached solution.
        raise click.ClickException("the oracle ran out of time")
    return perf_counter() - began


def oracle_megabytes(scenario: Scenario) -> float:
    import calbench_env.oracle.cpsat  # noqa: F401 (imported first, so that it is not measured)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    oracle_seconds(scenario)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * RSS_TO_MEGABYTES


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
    """Print the mean time per game (the best of three tries each), and the memory used by the first game."""
    # A child inherits its parent's peak memory, so start the fork server now, while this process is small.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    fresh.submit(int).result()
    click.echo(f"| agents, slots, meetings | engine | oracle | {' | '.join(f'`{team}`' for team in SCRIPTED_TEAMS)} |")
    for agents, slots, meetings in SIZES:
        scenarios = generate_scenarios(tasks, num_agents=agents, num_slots=slots, num_meetings=meetings)
        records = [[a.actions for r in play(s, "imap").game.rounds for a in r.attempts] for s in scenarios]
        oracle_memory = fresh.submit(oracle_megabytes, scenarios[0]).result()
        cells = [
            cell([partial(engine_seconds, s, list(turns)) for s, turns in zip(scenarios, records, strict=True)]),
            cell([partial(oracle_seconds, s) for s in scenarios], oracle_memory),
            *(cell([partial(team_seconds, team, s) for s in scenarios]) for team in SCRIPTED_TEAMS),
        ]
        click.echo(f"| {agents}, {slots}, {meetings} | {' | '.join(cells)} |")
    fresh.shutdown()


if __name__ == "__main__":
    main()
