"""The exact search, for the meetings scheduled so far and the prior ones. The twin of `oracle/search.py`."""

from calbench_env.vector.arrays import BLOCKED, ERRAND, NONE, Table
from calbench_env.vector.compiling import compiled

_BARRED = 10**15  # More than any slot can really cost.
_UNBOUNDED = 2**62


@compiled
def solve(t: Table, max_nodes: int) -> bool:
    """Write the optimum into the table. False if that would take more than `max_nodes`."""
    steps, depth = t.steps, 0
    for meeting in range(t.counts.all):
        if meeting >= t.counts.new or steps[meeting].scheduled:
            if not steps[meeting].priced:
                _price(t, meeting)
            steps[depth].meeting = meeting
            depth += 1
    steps[depth].floor = 0  # The least that the meetings from each depth on can cost.
    for index in range(depth - 1, -1, -1):
        options = t.options[steps[index].meeting]
        steps[index].floor = steps[index + 1].floor + options[options[0].ranked].price
    return _least_total(t, depth, max_nodes) and _least_worst(t, depth, max_nodes)


@compiled
def _charge(t: Table, meeting: int, agent: int, slot: int) -> int:
    item, home = t.start[agent, slot], t.meetings[meeting].home
    fee: int = t.meetings[meeting].cost * ((home != NONE) & (home != slot))
    return fee + int(_BARRED if item.kind == BLOCKED else item.cost * (item.kind == ERRAND))


@compiled
def _price(t: Table, meeting: int) -> None:
    options = t.options[meeting]
    for slot in range(len(options)):
        price = 0
        for place in range(t.meetings[meeting].size):
            price += _charge(t, meeting, t.guests[meeting, place].speaker, slot)
        options[slot].price, rank = price, slot
        while rank and options[options[rank - 1].ranked].price > price:
            options[rank].ranked = options[rank - 1].ranked
            rank -= 1
        options[rank].ranked = slot
    t.steps[meeting].priced = True


@compiled
def _is_vacant(t: Table, meeting: int, slot: int) -> bool:
    vacant = True
    for place in range(t.meetings[meeting].size):
        vacant &= not t.cells[t.guests[meeting, place].speaker, slot].booked
    return vacant


@compiled
def _book(t: Table, meeting: int, slot: int, sign: int) -> int:
    """Add a meeting to the plan in hand (1), or take it out (-1). Returns its price, with that sign."""
    for place in range(t.meetings[meeting].size):
        agent = t.guests[meeting, place].speaker
        t.cells[agent, slot].booked = sign > 0
        t.seats[agent].trial_share += sign * _charge(t, meeting, agent, slot)
    return sign * int(t.options[meeting, slot].price)


@compiled
def _clear_plan(t: Table) -> None:
    for agent in range(len(t.seats)):
        t.seats[agent].trial_share = 0
        for slot in range(t.cells.shape[1]):
            t.cells[agent, slot].booked = False
    t.steps[0].cursor, t.steps[0].slot = 0, NONE


@compiled
def _least_total(t: Table, count: int, nodes: int) -> bool:
    """Depth first, cheapest slots first."""
    steps, slots, best, total, depth = t.steps, t.cells.shape[1], _UNBOUNDED, 0, 0
    _clear_plan(t)
    while depth >= 0 and nodes > 0 and best > steps[0].floor:
        step, nodes = steps[depth], nodes - 1
        if step.slot != NONE:
            total += _book(t, step.meeting, step.slot, -1)
            step.slot = NONE
        if step.cursor == slots:
            depth -= 1
            continue
        slot = t.options[step.meeting, step.cursor].ranked
        price, step.cursor = t.options[step.meeting, slot].price, step.cursor + 1
        if price >= _BARRED or total + price + steps[depth + 1].floor >= best:
            depth -= 1
        elif _is_vacant(t, step.meeting, slot):
            if depth + 1 == count:
                best = total + price
            else:
                total += _book(t, step.meeting, slot, 1)
                step.slot, depth = slot, depth + 1
                steps[depth].cursor, steps[depth].slot = 0, NONE
    t.game.oracle_cost = best
    return nodes > 0 and best < _UNBOUNDED


@compiled
def _least_worst(t: Table, count: int, nodes: int) -> bool:
    """Among the cheapest plans. Slots are tried in ascending order and only a strict gain is kept: the tie-break."""
    steps, (agents, slots), best, total, depth = t.steps, t.cells.shape, _UNBOUNDED, 0, 0
    even_share = -(-t.game.oracle_cost // agents)  # The largest share is never less.
    _clear_plan(t)
    while depth >= 0 and nodes > 0 and best > even_share:
        step, nodes = steps[depth], nodes - 1
        if step.slot != NONE:
            total += _book(t, step.meeting, step.slot, -1)
        slot, allowance = step.cursor, t.game.oracle_cost - total - steps[depth + 1].floor
        while slot < slots and (
            t.options[step.meeting, slot].price > allowance or not _is_vacant(t, step.meeting, slot)
        ):
            slot += 1
        if slot == slots:
            step.slot, depth = NONE, depth - 1
            continue
        total += _book(t, step.meeting, slot, 1)
        step.slot, step.cursor, worst = slot, slot + 1, 0
        for agent in range(agents):
            worst = max(worst, t.seats[agent].trial_share)
        if worst < best and depth + 1 < count:
            depth += 1
            steps[depth].cursor, steps[depth].slot = 0, NONE
        elif worst < best:
            best = worst
            for agent in range(agents):
                t.seats[agent].share = t.seats[agent].trial_share
    t.game.oracle_worst = best
    return nodes > 0
