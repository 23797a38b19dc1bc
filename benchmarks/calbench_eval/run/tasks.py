"""A run's tasks: reading and solving them, and taking a sample."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from calbench_env import InfeasibleError, InputError, Scenario, load_scenarios, load_suite, solve
from calbench_env.errors import FieldError, brief
from calbench_eval.results.rows import describe, setting_of
from calbench_eval.workers.pool import WorkerPool


def read_tasks(
    suite: str | None, files: Sequence[str], oracle_seconds: float, pool: WorkerPool | None = None
) -> list[Scenario]:
    """The tasks of a suite, or of files. Solving a task can take longer than playing it, so workers share that."""
    if not files:
        return checked_tasks(load_suite("standard" if suite is None else suite), oracle_seconds)
    if suite is not None:
        raise InputError("give --suite or --tasks, not both")
    try:
        return load_scenarios(*files, oracle_seconds=oracle_seconds, mapper=pool.map if pool else map)
    except InputError:
        if pool is not None:  # Workers find faults in any order, and this names the first.
            load_scenarios(*files, oracle_seconds=oracle_seconds)
        raise


def checked_tasks(given: object, oracle_seconds: float, distinct: bool = True) -> list[Scenario]:
    """The given scenarios, solved."""
    tasks = []
    for task in given if isinstance(given, Iterable) and not isinstance(given, str) else [None]:
        if not isinstance(task, Scenario):  # A suite's name or a path is a common mistake here.
            raise FieldError("tasks", f"should be scenarios, as from load_suite or load_scenarios, got {brief(given)}")
        # Workers are sent the task, and not every mapping can be pickled.
        tasks.append(task if type(task.metadata) is dict else replace(task, metadata=dict(task.metadata)))
        try:
            solve(tasks[-1], seconds=oracle_seconds)
        except InfeasibleError as error:
            raise InfeasibleError(f"task {task.task_id!r}: {error}") from None
    if distinct:
        require_distinct("tasks", (task.task_id for task in tasks))
    return tasks


def require_distinct(field: str, names: Iterable[str]) -> None:
    if not (counts := Counter(names)):
        raise FieldError(field, "none was given")
    name, count = counts.most_common(1)[0]
    if count > 1:
        raise FieldError(field, f"{name!r} is given {count} times")


def one_of_each_size(tasks: Sequence[Scenario]) -> list[Scenario]:
    """The first task of each number of agents and slots, from the fewest agents to the most."""
    firsts = {(task.num_agents, task.num_slots): task for task in reversed(tasks)}
    return [firsts[size] for size in sorted(firsts)]


def spread_sample(tasks: Iterable[Scenario], count: int) -> list[int]:
    """The places of `count` tasks, spread evenly over their settings. A larger sample contains every smaller one."""
    strata: dict[tuple[Hashable, ...], deque[int]] = {}
    for place, task in enumerate(tasks):
        row, size = describe(task), (task.num_agents, task.num_slots, len(task.meetings))
        stratum = setting_of(row), size, row["blocked"], row["density"], row["difficulty"]
        strata.setdefault(stratum, deque()).append(place)
    chosen, taken = list[int](), Counter[Hashable]()

    def keys(stratum: tuple[Hashable, ...]) -> list[Hashable]:
        """What to balance, in order: the kind of costs, whole strata, single settings, and pairs of them."""
        settings = list(enumerate(stratum))
        return [settings[0], stratum, *settings[1:], *combinations(settings, 2)]

    while strata and len(chosen) < count:
        rarest = min(strata, key=lambda stratum: [taken[key] for key in keys(stratum)])
        taken.update(keys(rarest))
        chosen.append(strata[rarest].popleft())
        if not strata[rarest]:
            del strata[rarest]
    return sorted(chosen)
