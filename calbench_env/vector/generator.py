"""Compiled version of `scenarios/generator.py`. The same random numbers give the same scenario in both.

Each game has a random stream (SplitMix64) of its own, so that results do not depend on threads or on other games.
"""

from typing import NamedTuple

import numpy as np

from calbench_env.scenarios.generator import GeneratorSettings, for_agent
from calbench_env.vector.arrays import BLOCKED, ERRAND, FREE, MEETING, NONE, Array, GameState, Scenarios
from calbench_env.vector.numba_adapter import compiled, copy_into

_STRIDE, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class Generator(NamedTuple):
    """One thread's generator: `GeneratorSettings`, with densities as numbers of errands, and then scratch arrays."""

    new_meetings: int
    all_meetings: int
    meeting_sizes: tuple[int, int]
    meeting_cost: int
    errands: Array  # (N,)
    errand_choices: Array  # Empty unless `density_choices` is set.
    blocked: Array  # (N,)
    costs: Array
    keys: Array
    members: Array  # (C, N). These three are indexed by booking (a meeting and its hidden slot), in the order drawn.
    sizes: Array
    hidden: Array
    bookings: Array  # The booking of each meeting.
    wanted: Array  # By agent: first its number of meetings so far, and later its number of errands.
    order: Array
    spare: Array


def generator_for(settings: GeneratorSettings) -> Generator:
    agents, meetings = range(settings.num_agents), settings.num_meetings + settings.prior_meetings
    length = max(settings.num_agents, settings.num_slots, meetings, len(settings.costs))
    return Generator(
        settings.num_meetings,
        meetings,
        settings.sizes,
        settings.meeting_cost,
        np.array([round(settings.num_slots * for_agent(settings.density, agent)) for agent in agents], np.int64),
        np.array([round(settings.num_slots * density) for density in settings.density_choices or ()], np.int64),
        np.array([for_agent(settings.blocked, agent) for agent in agents], np.int64),
        np.array(settings.costs, np.int64),
        np.zeros(length),
        np.zeros((meetings, settings.num_agents), bool),
        *np.zeros((6, length), np.int64),
    )


@compiled
def draw_from_pool(s: GameState, pool: Scenarios) -> None:
    index = below(s.game, len(pool.counts))
    s.counts.new, s.counts.all = pool.counts[index].new, pool.counts[index].all
    copy_into(pool.meetings[index], s.meetings)
    copy_into(pool.guests[index], s.guests)
    copy_into(pool.start[index], s.start)


@compiled
def generate(s: GameState, gen: Generator) -> None:
    game, agents, (least, most) = s.game, len(s.seats), gen.meeting_sizes
    s.counts.new, s.counts.all = gen.new_meetings, gen.all_meetings
    for booking in range(gen.all_meetings):
        gen.sizes[booking] = least + below(game, most - least + 1)
        gen.bookings[booking] = booking
    if not _book_at_random(s, gen):
        _book_densely(s, gen, most)
    _shuffle(game, gen.bookings, gen.new_meetings, gen.keys)

    for index in range(gen.all_meetings):
        meeting, booking = s.meetings[index], gen.bookings[index]
        meeting.size, meeting.cost = 0, gen.meeting_cost
        meeting.home = NONE if index < gen.new_meetings else gen.hidden[booking]
        for agent in range(agents):
            s.guests[index, agent].attends = gen.members[booking, agent]
            if gen.members[booking, agent]:
                s.guests[index, meeting.size].speaker = agent
                meeting.size += 1
        meeting.leader = s.guests[index, 0].speaker
    choices = gen.errand_choices
    for agent in range(agents):
        gen.wanted[agent] = choices[below(game, len(choices))] if len(choices) else gen.errands[agent]
    for agent in range(agents):
        _fill_calendar(s, gen, agent)


@compiled
def _book_at_random(s: GameState, gen: Generator) -> bool:
    agents, slots = s.cells.shape
    for agent in range(agents):
        gen.wanted[agent] = 0
        for slot in range(slots):
            s.cells[agent, slot].booked = False
    for booking in range(s.counts.all):
        for agent in range(agents):
            gen.order[agent], gen.keys[agent] = agent, gen.wanted[agent] + _random(s.game)
        _sort_by(gen.order, agents, gen.keys)
        size, vacant = gen.sizes[booking], 0
        for slot in range(slots):
            taken = False
            for place in range(size):
                taken |= s.cells[gen.order[place], slot].booked
            gen.spare[vacant] = slot
            vacant += not taken
        if not vacant:
            return False
        gen.hidden[booking] = gen.spare[below(s.game, vacant)]
        for place in range(agents):
            agent = gen.order[place]
            gen.members[booking, agent] = place < size
            gen.wanted[agent] += place < size
            s.cells[agent, gen.hidden[booking]].booked |= place < size
    return True


@compiled
def _book_densely(s: GameState, gen: Generator, largest: int) -> None:
    (agents, slots), assigned = s.cells.shape, 0
    for index in range(len(gen.order)):
        gen.order[index] = gen.spare[index] = index
    _shuffle(s.game, gen.order, agents, gen.keys)
    _shuffle(s.game, gen.spare, slots, gen.keys)
    for booking in range(s.counts.all):
        for place in range(agents):
            gen.members[booking, gen.order[(assigned + place) % agents]] = place < gen.sizes[booking]
        assigned += gen.sizes[booking]
        gen.hidden[booking] = gen.spare[booking // (agents // largest)]


@compiled
def _fill_calendar(s: GameState, gen: Generator, agent: int) -> None:
    game, calendar, cells, hidden, elsewhere = s.game, s.start[agent], s.cells[agent], gen.order, gen.spare
    attended = vacant = 0
    for slot in range(len(calendar)):
        calendar[slot].kind, calendar[slot].cost, cells[slot].booked = FREE, 0, False
    for index in range(s.counts.all):
        if s.guests[index, agent].attends:
            slot = gen.hidden[gen.bookings[index]]
            cells[slot].booked = True
            if index < s.counts.new:
                hidden[attended], attended = slot, attended + 1
            else:
                calendar[slot].kind, calendar[slot].meeting = MEETING, index
                calendar[slot].cost = s.meetings[index].cost
    for slot in range(len(calendar)):
        if not cells[slot].booked:
            elsewhere[vacant], vacant = slot, vacant + 1
    _shuffle(game, elsewhere, vacant, gen.keys)
    _shuffle(game, hidden, attended, gen.keys)
    errands = min(gen.wanted[agent], vacant)
    for index in range(errands):
        slot = hidden[index] if index < attended else elsewhere[index - attended]
        calendar[slot].kind = BLOCKED if 0 <= index - attended < gen.blocked[agent] else ERRAND

    mix, costs, kinds = gen.order, gen.spare, len(gen.costs)
    copy_into(gen.costs, mix)
    if errands < kinds:
        _shuffle(game, mix, kinds, gen.keys)
    for index in range(errands):
        costs[index] = mix[index % kinds]
    _shuffle(game, costs, errands, gen.keys)
    number = 0
    for item in calendar:
        if item.kind in (ERRAND, BLOCKED):
            item.cost, number = costs[number], number + 1


@compiled
def _random(game: Array) -> float:
    game.rng += _STRIDE
    bits = (game.rng ^ game.rng >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return float(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11))) / 2.0**53


@compiled
def below(game: Array, count: int) -> int:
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
