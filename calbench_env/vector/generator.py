"""Compiled version of `scenarios/generator.py`. The same random numbers give the same scenario in both.

Each game has a random stream (SplitMix64) of its own, so that results do not depend on threads or on other games.
"""

from typing import NamedTuple

import numpy as np

from calbench_env.scenarios.generator import GeneratorSettings, for_agent
from calbench_env.vector.arrays import BLOCKED, ERRAND, FREE, MEETING, NONE, Array, GameState, Scenarios
from calbench_env.vector.numba_adapter import compiled, copy_into

_STRIDE, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class Family(NamedTuple):
    """`GeneratorSettings` as arrays, with densities converted to numbers of errands."""

    new_meetings: int
    all_meetings: int
    meeting_sizes: tuple[int, int]
    meeting_cost: int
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
    agents = range(settings.num_agents)
    return Family(
        settings.num_meetings,
        settings.num_meetings + settings.prior_meetings,
        settings.sizes,
        settings.meeting_cost,
        np.array([round(settings.num_slots * for_agent(settings.density, agent)) for agent in agents], np.int64),
        np.array([round(settings.num_slots * density) for density in settings.density_choices or ()], np.int64),
        np.array([for_agent(settings.blocked, agent) for agent in agents], np.int64),
        np.array(settings.costs, np.int64),
    )


def workspace_for(family: Family, agents: int, slots: int) -> Workspace:
    length = max(agents, slots, family.all_meetings, len(family.costs))
    order, spare, wanted, sizes, hidden, bookings = np.zeros((6, length), np.int64)
    members = np.zeros((family.all_meetings, agents), bool)
    return Workspace(np.zeros(length), order, spare, wanted, sizes, hidden, members, bookings)


@compiled
def draw_from_pool(s: GameState, pool: Scenarios) -> None:
    index = _below(s.game, len(pool.counts))
    s.counts.new, s.counts.all = pool.counts[index].new, pool.counts[index].all
    copy_into(pool.meetings[index], s.meetings)
    copy_into(pool.guests[index], s.guests)
    copy_into(pool.start[index], s.start)


@compiled
def generate(s: GameState, family: Family, work: Workspace) -> None:
    game, agents, (least, most) = s.game, len(s.seats), family.meeting_sizes
    s.counts.new, s.counts.all = family.new_meetings, family.all_meetings
    for booking in range(family.all_meetings):
        work.sizes[booking] = least + _below(game, most - least + 1)
        work.bookings[booking] = booking
    if not _book_at_random(s, work):
        _book_densely(s, work, most)
    _shuffle(game, work.bookings, family.new_meetings, work.keys)

    for index in range(family.all_meetings):
        meeting, booking = s.meetings[index], work.bookings[index]
        meeting.size, meeting.cost = 0, family.meeting_cost
        meeting.home = NONE if index < family.new_meetings else work.hidden[booking]
        for agent in range(agents):
            s.guests[index, agent].attends = work.members[booking, agent]
            if work.members[booking, agent]:
                s.guests[index, meeting.size].speaker = agent
                meeting.size += 1
        meeting.leader = s.guests[index, 0].speaker
    choices = family.errand_choices
    for agent in range(agents):
        work.wanted[agent] = choices[_below(game, len(choices))] if len(choices) else family.errands[agent]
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
            work.order[agent], work.keys[agent] = agent, work.wanted[agent] + _random(s.game)
        _sort_by(work.order, agents, work.keys)
        size, vacant = work.sizes[booking], 0
        for slot in range(slots):
            taken = False
            for place in range(size):
                taken |= s.cells[work.order[place], slot].booked
            work.spare[vacant] = slot
            vacant += not taken
        if not vacant:
            return False
        work.hidden[booking] = work.spare[_below(s.game, vacant)]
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
    _shuffle(s.game, work.order, agents, work.keys)
    _shuffle(s.game, work.spare, slots, work.keys)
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
    _shuffle(game, elsewhere, vacant, work.keys)
    _shuffle(game, hidden, attended, work.keys)
    errands = min(work.wanted[agent], vacant)
    for index in range(errands):
        slot = hidden[index] if index < attended else elsewhere[index - attended]
        calendar[slot].kind = BLOCKED if 0 <= index - attended < family.blocked[agent] else ERRAND

    mix, costs, kinds = work.order, work.spare, len(family.costs)
    for index in range(kinds):
        mix[index] = family.costs[index]
    if errands < kinds:
        _shuffle(game, mix, kinds, work.keys)
    for index in range(errands):
        costs[index] = mix[index % kinds]
    _shuffle(game, costs, errands, work.keys)
    number = 0
    for slot in range(len(calendar)):
        if calendar[slot].kind == ERRAND or calendar[slot].kind == BLOCKED:
            calendar[slot].cost, number = costs[number], number + 1


@compiled
def _random(game: Array) -> float:
    game.rng += _STRIDE
    bits = (game.rng ^ game.rng >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return float(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11))) / 2.0**53


@compiled
def _below(game: Array, count: int) -> int:
    return int(_random(game) * count)


@compiled
def _shuffle(game: Array, values: Array, count: int, keys: Array) -> None:
    """Shuffle the first `count` values as the generator's `shuffled` does: by a random key for each."""
    for index in range(count):
        keys[index] = _random(game)
    _sort_by(values, count, keys)


@compiled
def _sort_by(values: Array, count: int, keys: Array) -> None:
    """Sort the first `count` values by `keys`, in place. This Shell sort is an insertion sort at the usual sizes."""
    gap = 1
    while gap < count // 16:
        gap = 3 * gap + 1
    while gap:
        for index in range(gap, count):
            key, value, place = keys[index], values[index], index
            while place >= gap and keys[place - gap] > key:
                keys[place], values[place] = keys[place - gap], values[place - gap]
                place -= gap
            keys[place], values[place] = key, value
        gap //= 3
