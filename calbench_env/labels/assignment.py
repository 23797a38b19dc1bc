"""Gives errands their labels."""

from dataclasses import replace
from itertools import cycle
from random import Random

from calbench_env.labels.bank import bank
from calbench_env.rules.calendar import Calendar, Errand
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import shuffled


def with_labels(scenario: Scenario, seed: int = 0) -> Scenario:
    """The same task, with a label from the bank on each errand that has none.

    Labels are dealt to slots from a deck that only the task's id and `seed` shuffle, so they say nothing about costs
    or about other calendars. None is dealt twice while the deck lasts.
    """
    rng = Random(f"labels/{seed}/{scenario.task_id}".encode(errors="backslashreplace"))
    deck: list[str] = []
    calendars = []
    for calendar in scenario.calendars:
        if len(deck) < len(calendar):
            deck = shuffled(list(bank()), rng)
        hand, deck = deck[: len(calendar)], deck[len(calendar) :]
        calendars.append(_labelled(calendar, hand))
    labelled = replace(scenario, calendars=tuple(calendars))
    labelled.solved.update(scenario.solved)
    return labelled


def _labelled(calendar: Calendar, hand: list[str]) -> Calendar:
    return tuple(
        replace(item, label=label) if isinstance(item, Errand) and not item.label else item
        for item, label in zip(calendar, cycle(hand))
    )
