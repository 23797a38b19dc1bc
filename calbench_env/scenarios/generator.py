"""Draws scenarios backward from a hidden feasible schedule, so that every one can be solved.

All chance comes from `Random.random`, the one method whose stream Python promises never to change.
"""

from collections.abc import Iterable, Sequence
from itertools import count, cycle, islice
from random import Random
from typing import TypeVar

from calbench_env.rules.calendar import Calendar, Item, Meeting, shared_errand
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.settings import GeneratorSettings, for_agent

_T = TypeVar("_T")
_Booking = tuple[tuple[int, ...], int]  # A meeting's participants and its hidden slot.


def draw_scenario(settings: GeneratorSettings, rng: Random, task_id: str = "generated") -> Scenario:
    least, most = settings.sizes
    total = settings.num_meetings + settings.prior_meetings
    sizes = [_choose(range(least, most + 1), rng) for _ in range(total)]
    bookings = _scatter(settings, sizes, rng) or _pack(settings, sizes, rng)
    # In the order drawn, the early meetings would tell who attends the next one.
    bookings[: settings.num_meetings] = shuffled(bookings[: settings.num_meetings], rng)
    meetings = [
        (Meeting(index + 1, participants, settings.meeting_cost), slot)
        for index, (participants, slot) in enumerate(bookings)
    ]
    new, prior = meetings[: settings.num_meetings], meetings[settings.num_meetings :]

    densities = [
        _choose(settings.density_choices, rng) if settings.density_choices else for_agent(settings.density, agent)
        for agent in range(settings.num_agents)
    ]
    calendars = tuple(
        _calendar(
            settings,
            density,
            for_agent(settings.blocked, agent),
            [slot for meeting, slot in new if agent in meeting.participants],
            {slot: meeting for meeting, slot in prior if agent in meeting.participants},
            rng,
        )
        for agent, density in enumerate(densities)
    )
    params = {"density": densities[0] if len(set(densities)) == 1 else densities}
    return Scenario(task_id, calendars, tuple(meeting for meeting, _ in new), {"params": params})


def shuffled(items: Iterable[_T], rng: Random) -> list[_T]:
    return sorted(items, key=lambda _: rng.random())


def _choose(items: Sequence[_T], rng: Random) -> _T:
    return items[int(rng.random() * len(items))]


def _scatter(settings: GeneratorSettings, sizes: list[int], rng: Random) -> list[_Booking] | None:
    """Give each meeting the least busy agents and any slot that they share. None if they share none."""
    booked: list[set[int]] = [set() for _ in range(settings.num_agents)]
    bookings = []
    for size in sizes:
        agents = sorted(range(settings.num_agents), key=lambda agent: len(booked[agent]) + rng.random())[:size]
        taken = set().union(*[booked[agent] for agent in agents])
        vacant = [slot for slot in range(settings.num_slots) if slot not in taken]
        if not vacant:
            return None
        slot = _choose(vacant, rng)
        for agent in agents:
            booked[agent].add(slot)
        bookings.append((tuple(sorted(agents)), slot))
    return bookings


def _pack(settings: GeneratorSettings, sizes: list[int], rng: Random) -> list[_Booking]:
    """For crowded settings: deal agents to meetings in a circle, so that neighbouring ones can share a slot."""
    agents = cycle(shuffled(range(settings.num_agents), rng))
    slots = shuffled(range(settings.num_slots), rng)
    abreast = settings.num_agents // settings.sizes[1]
    return [(tuple(sorted(islice(agents, size))), slots[index // abreast]) for index, size in enumerate(sizes)]


def _calendar(
    settings: GeneratorSettings,
    density: float,
    blocked: int,
    hidden: list[int],
    priors: dict[int, Meeting],
    rng: Random,
) -> Calendar:
    size = settings.num_slots
    errands = min(round(size * density), size - len(hidden) - len(priors))
    elsewhere = shuffled([slot for slot in range(size) if slot not in hidden and slot not in priors], rng)
    slots = (shuffled(hidden, rng) + elsewhere)[:errands]
    # A remainder goes to the first costs, as in the paper's tasks, unless that would leave the last ones out.
    mix = settings.costs if errands >= len(settings.costs) else shuffled(settings.costs, rng)
    costs = shuffled(islice(cycle(mix), errands), rng)
    immovable = set(elsewhere[:blocked])

    items: list[Item | None] = [priors.get(slot) for slot in range(size)]
    for number, slot, cost in zip(count(1), sorted(slots), costs):
        items[slot] = shared_errand(number, cost, slot in immovable, None)
    return tuple(items)
