"""Deals a game its next scenario. The twin of `scenarios/generator.py`: from the same numbers, the same scenario."""

from typing import NamedTuple

import numpy as np

from calbench_env.scenarios.settings import GeneratorSettings, for_agent
from calbench_env.vector.arrays import BLOCKED, ERRAND, FREE, MEETING, NONE, Array, Scenarios, Table, record
from calbench_env.vector.compiling import compiled
from calbench_env.vector.rng import below, random, shuffle, sort_by

_SIZES = record(new="i8", all="i8", least="i8", most="i8", meeting_cost="i8")


class Family(NamedTuple):
    """`GeneratorSettings` as arrays. Densities have become numbers of errands."""

    sizes: Array  # (1,) _SIZES
    errands: Array  # (N,)
    errand_choices: Array  # Empty, unless each agent draws its own.
    blocked: Array  # (N,)
    costs: Array


class Workspace(NamedTuple):
    """One thread's room for drawing a scenario."""

    keys: Array
    order: Array
    spare: Array
    wanted: Array  # By agent: its meetings so far, and later its errands.
    sizes: Array  # These three are by booking, in the order drawn.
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
    return Workspace(
        np.zeros(length), order, spare, wanted, sizes, hidden, np.zeros((meetings, agents), bool), bookings
    )


@compiled
def draw_from_pool(t: Table, pool: Scenarios) -> None:
    index, (agents, slots) = below(t.game, len(pool.counts)), t.cells.shape
    t.counts.new, t.counts.all = pool.counts[index].new, pool.counts[index].all
    for meeting in range(t.counts.all):
        t.meetings[meeting] = pool.meetings[index, meeting]
        for agent in range(agents):
            t.guests[meeting, agent] = pool.guests[index, meeting, agent]
    for agent in range(agents):
        for slot in range(slots):
            t.start[agent, slot] = pool.start[index, agent, slot]


@compiled
def generate(t: Table, family: Family, work: Workspace) -> None:
    game, sizes, agents = t.game, family.sizes[0], len(t.seats)
    t.counts.new, t.counts.all = sizes.new, sizes.all
    for booking in range(sizes.all):
        work.sizes[booking] = sizes.least + below(game, sizes.most - sizes.least + 1)
        work.bookings[booking] = booking
    if not _scatter(t, work):
        _pack(t, work, sizes.most)
    shuffle(game, work.bookings, sizes.new, work.keys)

    for index in range(sizes.all):
        meeting, booking = t.meetings[index], work.bookings[index]
        meeting.size, meeting.cost = 0, sizes.meeting_cost
        meeting.home = NONE if index < sizes.new else work.hidden[booking]
        for agent in range(agents):
            t.guests[index, agent].attends = work.members[booking, agent]
            if work.members[booking, agent]:
                t.guests[index, meeting.size].speaker = agent
                meeting.size += 1
        meeting.leader = t.guests[index, 0].speaker
    choices = family.errand_choices
    for agent in range(agents):
        work.wanted[agent] = choices[below(game, len(choices))] if len(choices) else family.errands[agent]
    for agent in range(agents):
        _fill_calendar(t, family, work, agent)


@compiled
def _scatter(t: Table, work: Workspace) -> bool:
    agents, slots = t.cells.shape
    for agent in range(agents):
        work.wanted[agent] = 0
        for slot in range(slots):
            t.cells[agent, slot].booked = False
    for booking in range(t.counts.all):
        for agent in range(agents):
            work.order[agent], work.keys[agent] = agent, work.wanted[agent] + random(t.game)
        sort_by(work.order, agents, work.keys)
        size, vacant = work.sizes[booking], 0
        for slot in range(slots):
            taken = False
            for place in range(size):
                taken |= t.cells[work.order[place], slot].booked
            work.spare[vacant] = slot
            vacant += not taken
        if not vacant:
            return False
        work.hidden[booking] = work.spare[below(t.game, vacant)]
        for place in range(agents):
            agent = work.order[place]
            work.members[booking, agent] = place < size
            work.wanted[agent] += place < size
            t.cells[agent, work.hidden[booking]].booked |= place < size
    return True


@compiled
def _pack(t: Table, work: Workspace, largest: int) -> None:
    (agents, slots), dealt = t.cells.shape, 0
    for index in range(len(work.order)):
        work.order[index] = work.spare[index] = index
    shuffle(t.game, work.order, agents, work.keys)
    shuffle(t.game, work.spare, slots, work.keys)
    for booking in range(t.counts.all):
        for place in range(agents):
            work.members[booking, work.order[(dealt + place) % agents]] = place < work.sizes[booking]
        dealt += work.sizes[booking]
        work.hidden[booking] = work.spare[booking // (agents // largest)]


@compiled
def _fill_calendar(t: Table, family: Family, work: Workspace, agent: int) -> None:
    game, calendar, cells, hidden, elsewhere = t.game, t.start[agent], t.cells[agent], work.order, work.spare
    attended = vacant = 0
    for slot in range(len(calendar)):
        calendar[slot].kind, calendar[slot].cost, cells[slot].booked = FREE, 0, False
    for index in range(t.counts.all):
        if t.guests[index, agent].attends:
            slot = work.hidden[work.bookings[index]]
            cells[slot].booked = True
            if index < t.counts.new:
                hidden[attended], attended = slot, attended + 1
            else:
                calendar[slot].kind, calendar[slot].meeting = MEETING, index
                calendar[slot].cost = t.meetings[index].cost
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
