"""Generates each scenario around a hidden feasible schedule, so that it always has a solution.

All randomness comes from `Random.random`, the only method whose stream is stable across Python versions.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, cycle, islice, permutations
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
    bookings = _book_at_random(settings, sizes, rng) or _book_densely(settings, sizes, rng)
    # Without this shuffle, the early meetings would reveal who attends the next one.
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
    calendars = []
    for agent, density in enumerate(densities):
        hidden = [slot for meeting, slot in new if agent in meeting.participants]
        booked = {slot: meeting for meeting, slot in prior if agent in meeting.participants}
        calendars.append(_calendar(settings, density, agent, hidden, booked, rng))
    params = {"density": densities[0] if len(set(densities)) == 1 else densities}
    return Scenario(task_id, tuple(calendars), tuple(meeting for meeting, _ in new), {"params": params})


def with_balanced_speakers(meetings: Sequence[Meeting], rng: Random) -> tuple[Meeting, ...]:
    """Give each meeting a speaker order, such that no agent has the same place in two meetings.

    That is always possible if the meetings have one size, and no agent attends more meetings than that.
    """

    def orders(left: Sequence[Meeting], taken: set[tuple[int, int]]) -> Iterator[tuple[Meeting, ...]]:
        if not left:
            yield ()
            return
        for order in shuffled(permutations(left[0].participants), rng):
            if taken.isdisjoint(places := set(enumerate(order))):
                yield from ((replace(left[0], speaker_order=order), *rest) for rest in orders(left[1:], taken | places))

    return next(orders(meetings, set()))


def shuffled(items: Iterable[_T], rng: Random) -> list[_T]:
    return sorted(items, key=lambda _: rng.random())


def _choose(items: Sequence[_T], rng: Random) -> _T:
    return items[int(rng.random() * len(items))]


def _book_at_random(settings: GeneratorSettings, sizes: list[int], rng: Random) -> list[_Booking] | None:
    """Give each meeting the least busy agents and a slot that is free for them all. None if no such slot exists."""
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


def _book_densely(settings: GeneratorSettings, sizes: list[int], rng: Random) -> list[_Booking]:
    """Fallback for crowded settings: assign agents round-robin, so that consecutive meetings can share a slot."""
    agents = cycle(shuffled(range(settings.num_agents), rng))
    slots = shuffled(range(settings.num_slots), rng)
    per_slot = settings.num_agents // settings.sizes[1]
    return [(tuple(sorted(islice(agents, size))), slots[index // per_slot]) for index, size in enumerate(sizes)]


def _calendar(
    settings: GeneratorSettings, density: float, agent: int, hidden: list[int], priors: dict[int, Meeting], rng: Random
) -> Calendar:
    size = settings.num_slots
    errands = min(round(size * density), size - len(hidden) - len(priors))
    elsewhere = shuffled([slot for slot in range(size) if slot not in hidden and slot not in priors], rng)
    slots = (shuffled(hidden, rng) + elsewhere)[:errands]
    # As in the paper's tasks, leftover errands take the first costs. With fewer errands than costs, pick at random.
    mix = settings.costs if errands >= len(settings.costs) else shuffled(settings.costs, rng)
    costs = shuffled(islice(cycle(mix), errands), rng)
    immovable = set(elsewhere[: for_agent(settings.blocked, agent)])

    items: list[Item | None] = [priors.get(slot) for slot in range(size)]
    for number, slot, cost in zip(count(1), sorted(slots), costs):
        items[slot] = shared_errand(number, cost, slot in immovable, None)
    return tuple(items)
