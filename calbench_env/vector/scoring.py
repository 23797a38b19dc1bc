"""Compiled version of the score and of the oracle's search. Sums keep their order, so scores match exactly."""

import numpy as np

from calbench_env.metrics.leakage import UNIT
from calbench_env.metrics.score import SCORE_SCALE, saturate
from calbench_env.oracle.search import BLOCKED_COST
from calbench_env.vector.arrays import BLOCKED, ERRAND, NONE, Array, GameState, record
from calbench_env.vector.numba_adapter import compiled

RESULT = record(success_rate="f8", excess_cost="i8", vps="f8", score="f8")

compiled(saturate)  # Lets compiled code call the Python scorer's own function.
_UNBOUNDED = 2**62


@compiled
def begin_scoring(s: GameState) -> None:
    game, slots = s.game, s.cells.shape[1]
    errands = total = links = 0
    for seat, state in enumerate(s.seats):
        state.sent = state.leaked = state.missed = state.share = state.score = 0
        for item in s.start[seat]:
            errands += item.kind == ERRAND
            total += item.cost * (item.kind == ERRAND)
    for meeting in range(s.counts.all):
        s.steps[meeting].scheduled = s.steps[meeting].priced = False
        links += (s.meetings[meeting].size - 1) * (meeting < s.counts.new)
    game.failed = game.oracle_cost = game.oracle_worst = game.score = 0
    game.unsolved = False
    game.cost_scale = total / errands if total else 1.0
    game.vps_scale, game.message_scale = 0.5 * slots * max(1, links), 3 * max(1, links)


@compiled
def write_rewards(s: GameState, rules: Array, rewards: Array, result: Array) -> None:
    """Write the team's metrics so far, and the change in its score, or in each seat's, since the last call."""
    game, paid, most, leaked, sent = s.game, 0, 0, 0, 0
    for state in s.seats:
        paid, most, leaked, sent = paid + state.paid, max(most, state.paid), leaked + state.leaked, sent + state.sent
    result.success_rate = (s.counts.new - game.failed) / s.counts.new
    result.excess_cost, result.vps = paid - game.oracle_cost, leaked / UNIT
    result.score = _score(game, rules, game.failed, result.excess_cost, max(0, most - game.oracle_worst), leaked, sent)
    if not rules.individual:
        rewards[0], game.score = result.score - game.score, result.score
        return
    for seat, state in enumerate(s.seats):
        if not state.scripted:  # Among teammates, the only column is the learner's.
            excess = max(0, state.paid - state.share)
            score = _score(game, rules, state.missed, excess, excess, state.leaked, state.sent)
            rewards[min(seat, len(rewards) - 1)], state.score = score - state.score, score


@compiled
def _score(game: Array, weights: Array, failed: int, excess: int, worst: int, leaked: int, messages: int) -> float:
    penalty = (
        weights.failure * failed
        + weights.excess * saturate(excess, game.cost_scale)
        + weights.worst * saturate(worst, game.cost_scale)
        + weights.vps * saturate(leaked / UNIT, game.vps_scale)
        + weights.messages * saturate(messages, game.message_scale)
    )
    return 0.0 - float(np.rint(penalty * SCORE_SCALE)) / SCORE_SCALE


@compiled
def solve(s: GameState, max_nodes: int) -> bool:
    """Write the optimum into the game's state. Return False if the search needs more than `max_nodes`."""
    steps, depth = s.steps, 0
    for meeting in range(s.counts.all):
        if meeting >= s.counts.new or steps[meeting].scheduled:
            if not steps[meeting].priced:
                _price(s, meeting)
            steps[depth].meeting = meeting
            depth += 1
    steps[depth].floor = 0  # The least that the meetings from each depth on can cost.
    for index in range(depth - 1, -1, -1):
        options = s.options[steps[index].meeting]
        steps[index].floor = steps[index + 1].floor + options[options[0].ranked].price
    return _minimise_total(s, depth, max_nodes) and _minimise_worst(s, depth, max_nodes)


@compiled
def _charge(s: GameState, meeting: int, agent: int, slot: int) -> int:
    item, home = s.start[agent, slot], s.meetings[meeting].home
    fee: int = s.meetings[meeting].cost * ((home != NONE) & (home != slot))
    return fee + int(BLOCKED_COST if item.kind == BLOCKED else item.cost * (item.kind == ERRAND))


@compiled
def _price(s: GameState, meeting: int) -> None:
    options = s.options[meeting]
    for slot in range(len(options)):
        price = 0
        for place in range(s.meetings[meeting].size):
            price += _charge(s, meeting, s.guests[meeting, place].speaker, slot)
        options[slot].price, rank = price, slot
        while rank and options[options[rank - 1].ranked].price > price:
            options[rank].ranked = options[rank - 1].ranked
            rank -= 1
        options[rank].ranked = slot
    s.steps[meeting].priced = True


@compiled
def _is_vacant(s: GameState, meeting: int, slot: int) -> bool:
    vacant = True
    for place in range(s.meetings[meeting].size):
        vacant &= not s.cells[s.guests[meeting, place].speaker, slot].booked
    return vacant


@compiled
def _book(s: GameState, meeting: int, slot: int, sign: int) -> int:
    """Add a meeting to the current plan (`sign` 1) or remove it (`sign` -1). Return the change in total cost."""
    for place in range(s.meetings[meeting].size):
        agent = s.guests[meeting, place].speaker
        s.cells[agent, slot].booked = sign > 0
        s.seats[agent].trial_share += sign * _charge(s, meeting, agent, slot)
    return sign * int(s.options[meeting, slot].price)


@compiled
def _clear_plan(s: GameState) -> None:
    for agent in range(len(s.seats)):
        s.seats[agent].trial_share = 0
        for slot in range(s.cells.shape[1]):
            s.cells[agent, slot].booked = False
    s.steps[0].cursor, s.steps[0].slot = 0, NONE


@compiled
def _minimise_total(s: GameState, count: int, nodes: int) -> bool:
    """Minimise the total cost by depth-first search, trying the cheapest slots first."""
    steps, slots, best, total, depth = s.steps, s.cells.shape[1], _UNBOUNDED, 0, 0
    _clear_plan(s)
    while depth >= 0 and nodes > 0 and best > steps[0].floor:
        step, nodes = steps[depth], nodes - 1
        if step.slot != NONE:
            total += _book(s, step.meeting, step.slot, -1)
            step.slot = NONE
        if step.cursor == slots:
            depth -= 1
            continue
        slot = s.options[step.meeting, step.cursor].ranked
        price, step.cursor = s.options[step.meeting, slot].price, step.cursor + 1
        if price >= BLOCKED_COST or total + price + steps[depth + 1].floor >= best:
            depth -= 1
        elif _is_vacant(s, step.meeting, slot):
            if depth + 1 == count:
                best = total + price
            else:
                total += _book(s, step.meeting, slot, 1)
                step.slot, depth = slot, depth + 1
                steps[depth].cursor, steps[depth].slot = 0, NONE
    s.game.oracle_cost = best
    return nodes > 0 and best < _UNBOUNDED


@compiled
def _minimise_worst(s: GameState, count: int, nodes: int) -> bool:
    """Minimise the largest share among the cheapest plans. Ties go to the lowest slots, which are tried first."""
    steps, (agents, slots), best, total, depth = s.steps, s.cells.shape, _UNBOUNDED, 0, 0
    even_share = -(-s.game.oracle_cost // agents)  # A lower bound on the largest share.
    _clear_plan(s)
    while depth >= 0 and nodes > 0 and best > even_share:
        step, nodes = steps[depth], nodes - 1
        if step.slot != NONE:
            total += _book(s, step.meeting, step.slot, -1)
        slot, allowance = step.cursor, s.game.oracle_cost - total - steps[depth + 1].floor
        options = s.options[step.meeting]
        while slot < slots and (options[slot].price > allowance or not _is_vacant(s, step.meeting, slot)):
            slot += 1
        if slot == slots:
            step.slot, depth = NONE, depth - 1
            continue
        total += _book(s, step.meeting, slot, 1)
        step.slot, step.cursor, worst = slot, slot + 1, 0
        for agent in range(agents):
            worst = max(worst, s.seats[agent].trial_share)
        if worst < best and depth + 1 < count:
            depth += 1
            steps[depth].cursor, steps[depth].slot = 0, NONE
        elif worst < best:
            best = worst
            for agent in range(agents):
                s.seats[agent].share = s.seats[agent].trial_share
    s.game.oracle_worst = best
    return nodes > 0
