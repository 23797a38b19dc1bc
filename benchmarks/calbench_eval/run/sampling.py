"""Takes a few of a run's tasks, spread evenly over their settings."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from itertools import combinations, islice

from calbench_env import Scenario
from calbench_eval.results.rows import describe
from calbench_eval.results.summary import setting_of


def spread_sample(tasks: Iterable[Scenario], count: int) -> list[int]:
    """The numbers of `count` tasks, in ascending order. A larger sample contains every smaller one."""
    cells: dict[tuple[Hashable, ...], deque[int]] = {}
    for number, task in enumerate(tasks):
        cells.setdefault(_settings(task), deque()).append(number)
    chosen, taken = list[int](), Counter[Hashable]()

    def keys(cell: tuple[Hashable, ...]) -> list[Hashable]:
        """What to balance, in order: the kind of costs, whole combinations, single settings, and pairs of them."""
        settings = list(enumerate(cell))
        return [settings[0], cell, *settings[1:], *combinations(settings, 2)]

    while cells and len(chosen) < count:
        cell = min(cells, key=lambda cell: [taken[key] for key in keys(cell)])
        taken.update(keys(cell))
        chosen.append(cells[cell].popleft())
        if not cells[cell]:
            del cells[cell]
    return sorted(chosen)


def settings_if_narrowed(tasks: Iterable[Scenario], limit: int) -> list[str]:
    """The settings, such as `uniform`, of the first `limit` tasks. It is empty unless a later task has another."""
    settings = (setting_of(describe(task)) for task in tasks)
    played = set(islice(settings, limit))
    return [] if all(setting in played for setting in settings) else sorted(played)


def _settings(task: Scenario) -> tuple[Hashable, ...]:
    """From the setting that matters most to the one that matters least."""
    row = describe(task)
    size = task.num_agents, task.num_slots, len(task.meetings)
    return setting_of(row), size, row["blocked"], row["density"], row["difficulty"]
