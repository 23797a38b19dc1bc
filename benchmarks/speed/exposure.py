"""Exact exposure, timed against the replays of the policies that its definition calls for. Then a large game."""

from functools import partial
from time import process_time

from calbench_agents import make_policy
from calbench_env import load_suite
from calbench_env.exposure.prior import prior_of
from calbench_env.exposure.replay import views_by_seat
from calbench_eval import exposure, play
from calbench_eval.run.exposure import replay_seats

TEAMS = ("imap", "sd-map", "dsm-welfare", "dsm-private", "sieve", "learned")
LARGE_CELLS = 200


def main() -> None:
    print("| team | exposure, ms a game | bare replays, ms | ratio |\n|---|---|---|---|")
    tasks = load_suite("varied")[::4]
    for team in TEAMS:
        make, ours, bare = partial(make_policy, team), 0.0, 0.0
        for task in tasks:
            game, start = play(task, team).game, process_time()
            replay_seats(game, [make] * task.num_agents, seed=0)
            ours += process_time() - start
            histories, start = views_by_seat(game), process_time()
            for history in histories * (1 + task.num_slots * len(prior_of(task))):
                (policy := make()).reset(0)
                for view, _ in history:
                    policy.act(view)
            bare += process_time() - start
        print(f"| `{team}` | {1000 * ours / len(tasks):.0f} | {1000 * bare / len(tasks):.0f} | {ours / bare:.2f} |")
    task, start = load_suite("large")[0], process_time()
    bits = exposure(task, "imap", cells=LARGE_CELLS).total
    print(f"\nA large game of `imap` with {LARGE_CELLS} cells: {bits:,.0f} bits in {process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
