"""The oracle's processor time on disjoint pairs of agents, as the meetings grow to the limit of 1,024."""

from random import Random
from statistics import median
from time import process_time

from calbench_env import Errand, Meeting, Scenario, solve

SLOTS, FREE_SLOTS, SEEDS = 32, 10, 5
MEETINGS = (128, 256, 512, 1024)
COSTS = {"uniform": (1,), "varied": (1, 100, 1000)}


def pairs_scenario(pairs: int, meetings: int, costs: tuple[int, ...], seed: int) -> Scenario:
    rng = Random(seed)

    def calendar() -> tuple[Errand | None, ...]:
        free = rng.sample(range(SLOTS), FREE_SLOTS)
        return tuple(None if slot in free else Errand(slot + 1, rng.choice(costs)) for slot in range(SLOTS))

    stream = [Meeting(number + 1, (2 * (number % pairs), 2 * (number % pairs) + 1)) for number in range(meetings)]
    return Scenario("pairs", tuple(calendar() for _ in range(2 * pairs)), tuple(stream))


def milliseconds(scenario: Scenario) -> float:
    start = process_time()
    if not solve(scenario).optimal:
        raise RuntimeError("the oracle timed out")
    return 1000 * (process_time() - start)


def main() -> None:
    print("| groups | costs | " + " | ".join(f"{count:,} meetings" for count in MEETINGS) + " |")
    print("|---" * (2 + len(MEETINGS)) + "|")
    for groups, pairs in (("more pairs, of 8 meetings each", None), ("128 pairs, with more meetings each", 128)):
        for name, costs in COSTS.items():
            times = [
                median(milliseconds(pairs_scenario(pairs or count // 8, count, costs, seed)) for seed in range(SEEDS))
                for count in MEETINGS
            ]
            print(f"| {groups} | {name} | " + " | ".join(f"{time:,.0f} ms" for time in times) + " |")


if __name__ == "__main__":
    main()
