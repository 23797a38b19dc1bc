"""What only training knows of a turn: each slot's regret, which is the dense reward, and the critic's inputs."""

from calbench_agents.learned import roles
from calbench_env.turns import Say
from calbench_env.vector.arrays import ERRAND, FREE, MEETING, NONE, Array, GameState
from calbench_env.vector.numba_adapter import compiled
from calbench_training.ppo import arrays
from calbench_training.ppo.arrays import Rows

_MOVE = int(Say.MOVE)
_SHUT = 2.0**62  # The total cost of a slot that someone cannot clear.
_RESCUE = 2.0  # The gain of a move that saves a meeting from failing.
_OFFER = 0.02  # The gain that is put on an outsider's offer of a cheap slot.


@compiled
def write_regrets(s: GameState, individual: bool, regrets: Array) -> float:
    """Write each slot's cost above the cheapest slot's, squashed as the score does it. Return the cheapest cost.

    The cost is that of all participants or, with `individual`, of the seat to act. A slot that a meeting is leaving
    can have a negative regret, since the move has been charged.
    """
    least = _SHUT
    for slot in range(len(regrets)):
        leaving = NONE
        for agent in range(len(s.seats)):
            if s.cells[agent, slot].asked_target != NONE and s.calendars[agent, slot].kind == MEETING:
                leaving = s.calendars[agent, slot].meeting
        regrets[slot] = _cost(s, s.game.round, slot, leaving, individual)
        least = min(least, regrets[slot]) if leaving == NONE else least
    for slot, total in enumerate(regrets):
        regrets[slot] = least < _SHUT if total >= _SHUT else _squashed(s, total - least) * (least < _SHUT)
    return least


@compiled
def _cost(s: GameState, meeting: int, slot: int, leaving: int, individual: bool) -> float:
    """What a meeting's attendees pay to clear a slot. It is free for those whose meeting is `leaving` it."""
    total = 0.0
    for guest in s.guests[meeting, : s.meetings[meeting].size]:
        cost, item = s.cells[guest.speaker, slot].clearing, s.calendars[guest.speaker, slot]
        if not s.seats[guest.speaker].active:  # Its clearing costs are those of an earlier round.
            cost = item.cost if item.kind in (FREE, ERRAND) else NONE
        if item.kind != MEETING or item.meeting != leaving:
            total += _SHUT if cost == NONE else cost * (not individual or guest.speaker == s.game.agent)
    return total


@compiled
def _move_cost(s: GameState, meeting: int, target: int, individual: bool) -> float:
    booking = s.meetings[meeting]
    return float(booking.cost * (1 if individual else booking.size) + _cost(s, meeting, target, NONE, individual))


@compiled
def _squashed(s: GameState, cost: float) -> float:
    return float(cost / (abs(cost) + s.game.cost_scale))


@compiled
def move_regret(s: GameState, source: int, action: Array, individual: bool) -> float:
    """The squashed cost of the move that a turn of talk asks for, or 0."""
    peers, slots = len(s.seats) - 1, s.cells.shape[1]
    for peer in range(peers):
        if action[peers + peer * slots + source] == _MOVE:
            return _squashed(s, _move_cost(s, s.calendars[s.game.agent, source].meeting, action[-1], individual))
    return 0.0


@compiled
def write_hidden(s: GameState, rows: Rows, row: int, terms: Array, regrets: Array) -> None:
    seat, hidden, least = s.game.agent, rows.hidden[row], write_regrets(s, terms.individual, regrets)
    takes_part = s.guests[s.game.round, seat].attends
    others = s.meetings[s.game.round].size - 1 if takes_part else 0
    for slot, regret in enumerate(regrets):
        hidden[slot, arrays.REGRET], hidden[slot, arrays.BEST] = 2 * regret, regret < 0.02
        hidden[slot, arrays.SHUT] = regret == 1 or least >= _SHUT
        if rows.inputs[row, roles.CONTEXT_INPUTS + slot * roles.SLOT_INPUTS + roles.MOVABLE]:
            offer = _OFFER * (s.cells[seat, slot].clearing < s.game.cost_scale / 10)
            hidden[slot, arrays.MOVE_GAIN] = _move_gain(s, slot, least, terms.individual) if takes_part else offer
        for peer in range(others):
            agent, role = s.links[seat, peer].peer, rows.roles[row, peer]
            cost, share = s.cells[agent, slot].clearing, 1 / (others - 2) if role == roles.OTHERS else 1.0
            hidden[slot, arrays.ITS_TRUE_COST + role] += share * (1 if cost == NONE else _squashed(s, 3 * cost))
            hidden[slot, arrays.CHOSEN] += (s.seats[agent].choice == slot) / others
            hidden[slot, arrays.AGREED] += (s.seats[agent].confirmed == slot) / others
            for third in range(others):
                named = s.disclosures[agent, s.links[seat, third].peer, slot].heard != 0
                hidden[slot, arrays.NAMED_ASIDE + role] += share * named


@compiled
def _move_gain(s: GameState, slot: int, least: float, individual: bool) -> float:
    """What the round would save by moving the seat's meeting out of a slot, to the best place for it."""
    meeting, best = s.calendars[s.game.agent, slot].meeting, _SHUT
    rest = _cost(s, s.game.round, slot, meeting, individual)
    for target in range(s.cells.shape[1] if rest < least else 0):
        best = min(best, rest + _move_cost(s, meeting, target, individual))
    return 0.0 if best >= least else _RESCUE if least >= _SHUT else _squashed(s, least - best)
