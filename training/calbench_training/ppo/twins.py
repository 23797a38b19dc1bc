"""Estimates exposure in training. Each round is also played by a twin game, in which one cell differs.

All seats play the twin with the same random numbers, so a difference that one passes on is charged like its own. The
number of participants who notice any difference, times the number of cells, is proportional to the round's exposure.
"""

from calbench_agents.learned import roles
from calbench_env.encoding import SlotFeature
from calbench_env.turns import Say
from calbench_env.vector.arrays import BLOCKED, ERRAND, MEETING, NONE, Array, GameState
from calbench_env.vector.features import level, slot_at
from calbench_env.vector.generator import below
from calbench_env.vector.numba_adapter import compiled, copy_into
from calbench_training.ppo.arrays import Rows, Table

_AVAILABLE, _COST, _SCORE = int(Say.AVAILABLE), int(Say.COST), int(Say.SCORE)
_DRAWS = 32  # Tries to find a cell with another content.


@compiled
def fork(real: GameState, twin: GameState, self_play: bool, noticed: Array) -> bool:
    """Copy the game, whose `game` record has been copied, and change a participant's cell. False if none could be."""
    twin.counts.new, twin.counts.all = real.counts.new, real.counts.all
    copy_into(real.start, twin.start)
    copy_into(real.meetings, twin.meetings)
    copy_into(real.guests, twin.guests)
    copy_into(real.seats, twin.seats)
    copy_into(real.calendars, twin.calendars)
    copy_into(real.cells, twin.cells)
    copy_into(real.links, twin.links)
    copy_into(real.disclosures, twin.disclosures)
    copy_into(real.notes, twin.notes)
    copy_into(real.options, twin.options)
    copy_into(real.steps, twin.steps)
    game, (agents, slots) = twin.game, twin.cells.shape
    for seat in range(agents):
        if real.seats[seat].active and not real.seats[seat].scripted:
            copy_into(real.features[seat], twin.features[seat])
    speaker = twin.guests[game.round, below(game, twin.meetings[game.round].size)].speaker
    seat, slot = speaker if self_play else game.agent, below(game, slots)
    noticed[:] = False
    noticed[seat] = True
    for _ in range(_DRAWS if twin.calendars[seat, slot].kind != MEETING else 0):
        item = twin.start[below(game, agents), below(game, slots)]
        cost = NONE if item.kind == BLOCKED else item.cost
        if item.kind != MEETING and cost != twin.cells[seat, slot].clearing:
            _change(twin, seat, slot, cost)
            return True
    return False


@compiled
def _change(twin: GameState, seat: int, slot: int, cost: int) -> None:
    """Change what the network reads of a slot, and what it would say. A twin ends before anything is booked."""
    features, at, total = twin.features[seat], slot_at(len(twin.seats), slot), max(0, cost)
    for answer in twin.disclosures[:, seat, slot]:
        total += answer.answered * max(0, answer.answer)
    twin.cells[seat, slot].clearing = cost
    features[at + SlotFeature.FREE + ERRAND], features[at + SlotFeature.CLEARABLE] = cost > 0, cost != NONE
    features[at + SlotFeature.COST], features[at + SlotFeature.TOTAL_COST] = level(max(0, cost)), level(total)


@compiled
def compare_turns(real: GameState, twin: GameState, rows: Rows, table: Table, at: int) -> None:
    """Charge the turn for each participant whom it first shows a difference."""
    place, seat, noticed = table.places[at], real.game.agent, table.noticed[at]
    both_have_rows = place.row != NONE and place.twin_row != NONE
    for peer in range(real.meetings[real.game.round].size - 1 if real.guests[real.game.round, seat].attends else 0):
        listener = real.links[seat, peer].peer
        if noticed[listener]:
            continue
        if both_have_rows:
            rows.unaware[place.row, rows.roles[place.row, peer]] += 1
        if place.latest != NONE and _messages_differ(real, twin, table.actions[at], table.twin_actions[at], peer):
            _notice(real, rows, table, at, listener, both_have_rows)


@compiled
def compare_progress(real: GameState, twin: GameState, rows: Rows, table: Table, at: int) -> None:
    """If talk goes on in one game and not in the other, every participant notices."""
    place, ours, theirs = table.places[at], real.game, twin.game
    apart = (ours.phase, ours.round, ours.sweep, ours.agent) != (theirs.phase, theirs.round, theirs.sweep, theirs.agent)
    place.live = False
    for peer, role in enumerate(rows.roles[place.latest]):
        listener = real.links[rows.turns[place.latest].seat, peer].peer
        if apart and place.latest != NONE and role != roles.NO_ROLE and not table.noticed[at, listener]:
            _notice(real, rows, table, at, listener, False)
    for seat in range(0 if apart else len(real.seats)):
        place.live |= real.guests[ours.round, seat].attends and not table.noticed[at, seat]


@compiled
def _messages_differ(real: GameState, twin: GameState, action: Array, twin_action: Array, peer: int) -> bool:
    seat, peers, slots = real.game.agent, len(real.seats) - 1, real.cells.shape[1]
    differ = action[peer] != twin_action[peer]
    for slot in range(slots):
        at, cost, other = peers + peer * slots + slot, real.cells[seat, slot].clearing, twin.cells[seat, slot].clearing
        claim = at + peers * slots if len(action) > peers + peers * slots + 3 else at
        differ |= action[at] != twin_action[at] or action[claim] != twin_action[claim]
        if claim == at or not action[claim]:  # It states the truth.
            differ |= action[at] in (_COST, _SCORE) and cost != other
            differ |= action[at] == _AVAILABLE and (cost == NONE) != (other == NONE)
    return bool(differ)


@compiled
def _notice(real: GameState, rows: Rows, table: Table, at: int, listener: int, is_in_loss: bool) -> None:
    """Charge the latest turn. Only if its twin has a row too does the loss have the exact chance of a difference."""
    turn, table.noticed[at, listener] = rows.turns[table.places[at].latest], True
    turn.price += turn.notice_price * is_in_loss
    turn.reward -= turn.notice_price * (not is_in_loss)
    table.terms[0].notices += 1
    earlier = turn.earlier if is_in_loss else table.places[at].latest
    while earlier != NONE:  # Nothing would have been saved by keeping the change from this listener in earlier turns.
        speaker = rows.turns[earlier].seat
        if speaker != listener:
            role = rows.roles[earlier, real.links[speaker, listener].place]
            if role != roles.NO_ROLE:
                rows.unaware[earlier, role] = max(0, rows.unaware[earlier, role] - 1)
        earlier = rows.turns[earlier].earlier
