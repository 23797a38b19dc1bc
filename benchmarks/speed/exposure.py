"""Exact exposure, timed against the plain replays that define it. Then the default sample, and a large game."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import process_time

from calbench_agents import make_policy
from calbench_agents.learned.policy import pinned_weights
from calbench_env import Scenario, load_suite
from calbench_env.exposure.measure import DEFAULT_CELLS, exposure_of, measure_exposure
from calbench_env.exposure.result import Exposure
from calbench_env.rules.game import Game, Player
from calbench_env.rules.scenario import Calendar
from calbench_eval import play
from calbench_eval.run.plan import DEFAULT_TEAMS

Makers = Sequence[Callable[[], Player]]


def makers_of(team: str, task: Scenario) -> Makers:
    """The default teams draw no random numbers, so they need no seeds."""
    return [partial(make_policy, team)] * task.num_agents


def sights(task: Scenario, makers: Makers) -> list[list[list[object]]]:
    """Play a whole game, and return what each agent saw in each round."""
    game, policies = Game(task), [make() for make in makers]
    seen: list[list[list[object]]] = [[[] for _ in task.meetings] for _ in makers]
    while not game.over:
        view = game.view(game.agent)
        seen[view.agent][view.round].append(view)
        game.play(policies[view.agent].act(view))
    for agent, rounds in enumerate(seen):
        rounds[-1].append((game.calendars[agent], game.view(agent).results))
    return seen


def plain_exposure(task: Scenario, makers: Makers) -> Exposure:
    real = sights(task, makers)

    def noticing(seat: int, calendar: Calendar) -> dict[int, int]:
        seen = sights(replace(task, calendars=(*task.calendars[:seat], calendar, *task.calendars[seat + 1 :])), makers)
        return {
            agent: next(number for number, views in enumerate(rounds) if views != real[agent][number])
            for agent, rounds in enumerate(seen)
            if agent != seat and rounds != real[agent]
        }

    return exposure_of(task, noticing, None, None, 0)


def timed(measure: Callable[[], Exposure]) -> tuple[Exposure, float]:
    start = process_time()
    return measure(), process_time() - start


@pinned_weights()
def main() -> None:
    print("| team | exact, ms a game | plain replays, ms | ratio | default sample, ms |\n|---|---|---|---|---|")
    tasks = load_suite("standard")[::7]
    for team in DEFAULT_TEAMS:
        times = []
        for task in tasks:
            game, makers = play(task, team).game, makers_of(team, task)
            _, sample_time = timed(partial(measure_exposure, game, makers, cells=DEFAULT_CELLS))
            exact, exact_time = timed(partial(measure_exposure, game, makers))
            plain, plain_time = timed(partial(plain_exposure, task, makers))
            if exact != plain:
                raise SystemExit(f"{team} on {task.task_id}: exposure differs from that of plain replays")
            times.append((exact_time, plain_time, sample_time))
        ours, theirs, sample = (1000 * sum(column) / len(tasks) for column in zip(*times, strict=True))
        print(f"| `{team}` | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {sample:.0f} |", flush=True)
    task = load_suite("large")[0]
    game = play(task, "imap").game
    _, seconds = timed(partial(measure_exposure, game, makers_of("imap", task), cells=DEFAULT_CELLS))
    print(f"\nA large game of `imap`, with the default sample: {seconds:.1f} s")


if __name__ == "__main__":
    main()
