"""Compiled version of `scenarios/generator.py`. The same random numbers give the same scenario in both."""

from typing import NamedTuple

import numpy as np

from calbench_env.scenarios.settings import GeneratorSettings, for_agent
from calbench_env.vector.arrays import BLOCKED, ERRAND, FREE, MEETING, NONE, Array, GameState, Scenarios, record
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.rng import below, random, shuffle, sort_by

_SIZES = record(new="i8", all="i8", least="i8", most="i8", meeting_cost="i8")


class Family(NamedTuple):
    """`GeneratorSettings` as arrays, with densities converted to numbers of errands."""

    sizes: Array  # (1,) _SIZES
    errands: Array  # (N,)
    errand_choices: Array  # Empty unless `density_choices` is set.
    blocked: Array  # (N,)
    costs: Array


class Workspace(NamedTuple):
    """One thread's scratch arrays for generating a scenario."""

    keys: Array
    order: Array
    spare: Array
    wanted: Array  # By agent: first its number of meetings so far, and later its number of errands.
    sizes: Array  # These three are indexed by booking (a meeting and its hidden slot), in the order drawn.
    hidden: Array
    members: Array  # (C, N)
    bookings: Array  # The booking of each meeting.


def family_of(settings: GeneratorSettings) -> Family:
    agents, total = range(settings.num_agents), settings.num_meetings + settings.prior_meetings
    return Family(
        np.array([(settings.num_meetings, total, *settings.sizes, settings.meeting_cost)], _SIZES),
        np.array([round(settings.num_slots * for_agent(settings.density, agent)) for agent in agents], np.int64),
        np.array([round(settings.num_slots * density) for density in settings.density_choices or ()], np.int64),
        np.array([for_agent(settings.blocked, agent) for agent in agents], np.int64),
        np.array(settings.costs, np.int64),
    )


def workspace_for(family: Family, agents: int, slots: int) -> Workspace:
    meetings = int(family.sizes["all"][0])
    length = max(agents, slots, meetings, len(family.costs))
    order, spare, wanted, sizes, hidden, bookings = np.zeros((6, length), np.int64)
    members = np.zeros((meetings, agents), bool)
    return Workspace(np.zeros(length), order, spare, wanted, sizes, hidden, members, bookings)


@compiled
def draw_from_pool(s: GameState, pool: Scenarios) -> None:
    index, (agents, slots) = below(s.game, len(pool.counts)), s.cells.shape
    s.counts.new, s.counts.all = pool.counts[index].new, pool.counts[index].all
    for meeting in range(s.counts.all):
        s.meetings[meeting] = pool.meetings[index, meeting]
        for agent in range(agents):
            s.guests[meeting, agent] = pool.guests[index, meeting, agent]
    for agent in range(agents):
        for slot in range(slots):
            s.start[agent, slot] = pool.start[index, agent, slot]


@compiled
def generate(s: GameState, family: Family, work: Workspace) -> None:
    game, sizes, agents = s.game, family.sizes[0], len(s.seats)
    s.counts.new, s.counts.all = sizes.new, sizes.all
    for booking in range(sizes.all):
        work.sizes[booking] = sizes.least + below(game, sizes.most - sizes.least + 1)
        work.bookings[booking] = booking
    if not _book_at_random(s, work):
        _book_densely(s, work, sizes.most)
    shuffle(game, work.bookings, sizes.new, work.keys)

    for index in range(sizes.all):
        meeting, booking = s.meetings[index], work.bookings[index]
        meeting.size, meeting.cost = 0, sizes.meeting_cost
        meeting.home = NONE if index < sizes.new else work.hidden[booking]
        for agent in range(agents):
            s.guests[index, agent].attends = work.members[booking, agent]
            if work.members[booking, agent]:
                s.guests[index, meeting.size].speaker = agent
                meeting.size += 1
        meeting.leader = s.guests[index, 0].speaker
    choices = family.errand_choices
    for agent in range(agents):
        work.wanted[agent] = choices[below(game, len(choices))] if len(choices) else family.errands[agent]
    for agent in range(agents):
        _fill_calendar(s, family, work, agent)


@compiled
def _book_at_random(s: GameState, work: Workspace) -> bool:
    agents, slots = s.cells.shape
    for agent in range(agents):
        work.wanted[agent] = 0
        for slot in range(slots):
            s.cells[agent, slot].booked = False
    for booking in range(s.counts.all):
        for agent in range(agents):
            work.order[agent], work.keys[agent] = agent, work.wanted[agent] + random(s.game)
        sort_by(work.order, agents, work.keys)
        size, vacant = work.sizes[booking], 0
        for slot in range(slots):
            taken = False
            for place in range(size):
                taken |= s.cells[work.order[place], slot].booked
            work.spare[vacant] = slot
            vacant += not taken
        if not vacant:
            return False
        work.hidden[booking] = work.spare[below(s.game, vacant)]
        for place in range(agents):
            agent = work.order[place]
            work.members[booking, agent] = place < size
            work.wanted[agent] += place < size
            s.cells[agent, work.hidden[booking]].booked |= place < size
    return True


@compiled
def _book_densely(s: GameState, work: Workspace, largest: int) -> None:
    (agents, slots), assigned = s.cells.shape, 0
    for index in range(len(work.order)):
        work.order[index] = work.spare[index] = index
    shuffle(s.game, work.order, agents, work.keys)
    shuffle(s.game, work.spare, slots, work.keys)
    for booking in range(s.counts.all):
        for place in range(agents):
            work.members[booking, work.order[(assigned + place) % agents]] = place < work.sizes[booking]
        assigned += work.sizes[booking]
        work.hidden[booking] = work.spare[booking // (agents // largest)]


@compiled
def _fill_calendar(s: GameState, family: Family, work: Workspace, agent: int) -> None:
    game, calendar, cells, hidden, elsewhere = s.game, s.start[agent], s.cells[agent], work.order, work.spare
    attended = vacant = 0
    for slot in range(len(calendar)):
        calendar[slot].kind, calendar[slot].cost, cells[slot].booked = FREE, 0, False
    for index in range(s.counts.all):
        if s.guests[index, agent].attends:
            slot = work.hidden[work.bookings[index]]
            cells[slot].booked = True
            if index < s.counts.new:
                hidden[attended], attended = slot, attended + 1
            else:
                calendar[slot].kind, calendar[slot].meeting = MEETING, index
                calendar[slot].cost = s.meetings[index].cost
    for slot in range(len(calendar)):
        if not cells[slot].booked:
            elsewhere[vacant], vacant = slot, vacant + 1
    shuffle(game, elsewhere, vacant, work.keys)
    shuffle(game, hidden, attended, work.keys)
    errands = min(work.wanted[agent], vacant)
    for index in range(errands):
        slot = hidden[index] if index < attended else elsewhere[index - attended]
        calendar[slot].kind = BLOCKED if 0 <= index - attended < family.blocked[agent] else ERRAND

    mix, costs, kinds = work.order, work.spare, len(family.costs)
    for index in range(kinds):
        mix[index] = family.costs[index]
    if errands < kinds:
        shuffle(game, mix, kinds, work.keys)
    for index in range(errands):
        costs[index] = mix[index % kinds]
    shuffle(game, costs, errands, work.keys)
    number = 0
    for slot in range(len(calendar)):
        if calendar[slot].kind == ERRAND or calendar[slot].kind == BLOCKED:
            calendar[slot].cost, number = costs[number], number + 1
