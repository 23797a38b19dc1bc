"""Gives errands their labels."""

from dataclasses import replace
from itertools import cycle
from random import Random

from calbench_env.labels.bank import bank
from calbench_env.rules.calendar import Calendar, Errand
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import shuffled


def with_labels(scenario: Scenario, seed: int = 0) -> Scenario:
    """Return the scenario with a label from the bank on each errand that has none.

    The labels are shuffled by the task's id and `seed` alone, so they reveal nothing about costs or other calendars.
    No label repeats until the bank runs out.
    """
    rng = Random(f"labels/{seed}/{scenario.task_id}".encode(errors="backslashreplace"))
    unused: list[str] = []
    calendars = []
    for calendar in scenario.calendars:
        if len(unused) < len(calendar):
            unused = shuffled(list(bank()), rng)
        labels, unused = unused[: len(calendar)], unused[len(calendar) :]
        calendars.append(_labelled(calendar, labels))
    labelled = replace(scenario, calendars=tuple(calendars))
    labelled.solved.update(scenario.solved)
    return labelled


def _labelled(calendar: Calendar, labels: list[str]) -> Calendar:
    return tuple(
        replace(item, label=label) if isinstance(item, Errand) and not item.label else item
        for item, label in zip(calendar, cycle(labels))
    )
