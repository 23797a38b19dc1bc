"""The bank of labels, each with its tier and the terms that would give it away."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from pathlib import Path
from random import Random

from calbench_env.rules.scenario import Errand, Meeting, Scenario
from calbench_env.scenarios.generator import shuffled

TIERS = ("public", "neutral", "sensitive")


@dataclass(frozen=True)
class Label:
    text: str
    tier: str
    terms: tuple[str, ...]


@cache
def bank() -> dict[str, Label]:
    """Return every label in the bank, keyed by its text."""
    tiers = tomllib.loads(Path(__file__).with_name("bank.toml").read_text(encoding="utf-8"))
    return {text: Label(text, tier, tuple(terms)) for tier in TIERS for text, terms in tiers[tier].items()}


def look_up(text: str) -> Label:
    """Find a label in the bank. Any other label is unrated, and its only term is its whole text."""
    return bank().get(text) or Label(text, "unrated", (text,))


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
        calendars.append(tuple(map(_labelled, calendar, cycle(labels))))
    labelled = replace(scenario, calendars=tuple(calendars))
    labelled.solved.update(scenario.solved)
    return labelled


def _labelled(item: Errand | Meeting | None, label: str) -> Errand | Meeting | None:
    return replace(item, label=label) if isinstance(item, Errand) and not item.label else item
