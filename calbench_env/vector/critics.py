"""What only critics may see: the global state (as in `encode_state`), and the observations of waiting seats."""

from calbench_env.encoding.features import GLOBALS, PER_AGENT, PER_SLOT
from calbench_env.encoding.layout import GlobalFeature, SlotFeature
from calbench_env.metrics.leakage import FULL_LEAK
from calbench_env.vector.arrays import BLOCKED, DECISION, NONE, OVER, TALK, Array, Games, GameState, game_at
from calbench_env.vector.features import has_turn_features, level, slot_at, write_turn
from calbench_env.vector.numba_adapter import by_reference, compiled, copy_into, entry_point
from calbench_env.vector.rounds import leak_of, prepare

_COST, _LEAKED, _SCHEDULED, _VACATED, _FILLED = range(4, PER_SLOT)  # They follow the four kinds of item.


@entry_point
def write_states(games: Games, rules: Array, states: Array) -> None:
    """Write each game's state into a row of zeros."""
    for at in range(len(states)):
        s, out = by_reference(game_at(games, at)), states[at]
        if s.game.phase == OVER:
            continue
        out[s.game.phase] = 1
        out[GLOBALS - 2], out[GLOBALS - 1] = s.game.round / s.counts.new, s.game.sweep / rules[at].max_sweeps
        _write_agents(s, out)
        _write_slots(s, out)
        if s.game.phase != TALK:
            _write_batches(s, out)


@compiled
def _write_agents(s: GameState, out: Array) -> None:
    game, rounds = s.game, s.counts.new
    for agent in range(len(s.seats)):
        row, ahead = GLOBALS + agent * PER_AGENT, 0
        for meeting in range(game.round + 1, rounds):
            ahead += s.guests[meeting, agent].attends
        out[row], out[row + 1] = s.guests[game.round, agent].attends, s.seats[agent].active
        out[row + 2], out[row + 3], out[row + 4] = agent == game.agent, level(s.seats[agent].paid), ahead / rounds


@compiled
def _row_at(s: GameState, agent: int, slot: int) -> int:
    agents, slots = s.cells.shape
    return int(GLOBALS + agents * PER_AGENT + (agent * slots + slot) * PER_SLOT)


@compiled
def _write_slots(s: GameState, out: Array) -> None:
    agents, slots = s.cells.shape
    for agent in range(agents):
        for slot in range(slots):
            item, row, leaked = s.calendars[agent, slot], _row_at(s, agent, slot), 0
            out[row + item.kind] = 1
            out[row + _COST] = 0 if item.kind == BLOCKED else level(item.cost)
            if s.seats[agent].active:
                for observer in range(agents):
                    leaked += leak_of(s.disclosures[agent, observer, slot].heard)
                out[row + _LEAKED] = leaked / (FULL_LEAK * max(1, agents - 1))


@compiled
def _write_batches(s: GameState, out: Array) -> None:
    """Write the batches that have been submitted. A participant with no choice has declined, or is yet to decide."""
    game = s.game
    for position in range(game.active):
        agent = s.seats[position].in_order
        if position < s.meetings[game.round].size:
            if s.seats[agent].choice == NONE:
                continue
            out[_row_at(s, agent, s.seats[agent].choice) + _SCHEDULED] = 1
        elif game.phase != DECISION and position >= game.position:
            continue
        for slot in range(s.cells.shape[1]):
            if s.cells[agent, slot].target != NONE:
                out[_row_at(s, agent, slot) + _VACATED] = 1
                out[_row_at(s, agent, s.cells[agent, slot].target) + _FILLED] = 1


@entry_point
def observe_seats(games: Games, rules: Array, everyone: bool, out: Array) -> None:
    """Write the observation of every seat, or else of each participant in speaker order followed by zeros."""
    for at in range(len(out)):
        s = by_reference(game_at(games, at))
        for row in range(out.shape[1]):
            if everyone or row < s.meetings[s.game.round].size:
                seat = row if everyone else s.guests[s.game.round, row].speaker
                _observe_seat(s, seat, rules[at].max_sweeps, out[at, row])
            else:
                out[at, row] = 0


@compiled
def _observe_seat(s: GameState, seat: int, max_sweeps: int, out: Array) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    if not s.seats[seat].active:  # Play reads nothing that this writes, and writes it again if the seat joins.
        prepare(s, seat)
    copy_into(s.features[seat], out)
    if seat == game.agent:
        return
    write_turn(s, out, max_sweeps)
    out[GlobalFeature.MY_TURN.value] = 0
    if game.phase != TALK and not has_turn_features(s):  # A batch shows only while it is being built.
        out[GlobalFeature.HOLDING.value] = 0
        for slot in range(slots):
            for feature in range(SlotFeature.HELD.value, SlotFeature.FILLED.value + 1):
                out[slot_at(agents, slot) + feature] = 0
