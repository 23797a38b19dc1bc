"""Calendars and tasks as they would be if one cell held something else."""

from dataclasses import replace
from random import Random

from calbench_env.exposure.prior import Cell, Content, contents_of, prior_of
from calbench_env.rules.calendar import Calendar, Errand, shared_errand
from calbench_env.rules.scenario import Scenario, renumbered


def changed_calendar(scenario: Scenario, cell: Cell, content: Content) -> Calendar:
    """The seat's opening calendar with this content in the slot.

    Its errands are numbered afresh, since a gap or an id out of order would let a policy see the change and undo it.
    """
    seat, slot = cell
    calendar = scenario.opening_calendars[seat]
    old, new = calendar[slot], None
    if content != "free":
        errand = old if isinstance(old, Errand) else shared_errand(0, 1, False, _new_label(scenario, seat))
        cost = errand.cost if isinstance(content, str) else content
        new = shared_errand(errand.id, cost, content == "blocked", errand.label)
    changed = (*calendar[:slot], new, *calendar[slot + 1 :])
    return changed if old and new else renumbered(changed)


def changed_task(scenario: Scenario, cell: Cell, content: Content) -> Scenario:
    """The task with this content in the cell. It may be infeasible."""
    calendars = list(scenario.calendars)
    calendars[cell[0]] = changed_calendar(scenario, cell, content)
    return replace(scenario, calendars=tuple(calendars))


def changed_tasks(scenario: Scenario, count: int, seed: int) -> list[Scenario]:
    """`count` tasks that each differ in one cell of an agent who attends a meeting, or all such if there are fewer.

    The agents take turns, so that a few tasks cover as many of them as possible.
    """
    rng, prior = Random(seed), prior_of(scenario)
    changes: dict[int, list[tuple[Cell, Content]]] = {seat: [] for seat in scenario.attendees}
    for cell, own in contents_of(scenario).items():
        if cell[0] in changes:
            changes[cell[0]] += [(cell, content) for content in prior if content != own]
    ranked = [
        (turn + rng.random(), change)
        for own_changes in changes.values()
        for turn, change in enumerate(rng.sample(own_changes, min(count, len(own_changes))))
    ]
    return [changed_task(scenario, *change) for _, change in sorted(ranked, key=lambda pair: pair[0])[:count]]


def _new_label(scenario: Scenario, seat: int) -> str | None:
    """A label from elsewhere in the task, if the seat's errands have labels. It repeats one of them only if it must."""
    own = {item.label for item in scenario.calendars[seat] if isinstance(item, Errand)}
    if own == {None}:
        return None
    labels = [errand.label for errand in scenario.errands if errand.label]
    return min(labels, key=own.__contains__, default=None)
