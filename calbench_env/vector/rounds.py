"""The order of play. The twin of `rules/game.py`."""

from calbench_env.encoding.draft import DROP, END, KINDS
from calbench_env.vector.arrays import DECISION, NONE, OVER, TALK, VOLUNTARY, Table
from calbench_env.vector.batch import agreed, apply_batch, batch_step, begin_batch, drop_batch
from calbench_env.vector.compiling import compiled
from calbench_env.vector.delivery import deliver
from calbench_env.vector.features import clear_inbox, write_turn
from calbench_env.vector.seats import activate, forget_round
from calbench_env.vector.talk import begin_talk, end_talk, slot_actions_at, talk_step, withdraw


@compiled
def begin_game(t: Table) -> None:
    """On the scenario that the table holds."""
    agents, slots = t.cells.shape
    for seat in range(agents):
        t.seats[seat].paid = t.seats[seat].illegal = t.seats[seat].last_result = 0
        for slot in range(slots):
            t.calendars[seat, slot] = t.start[seat, slot]
    t.game.round = 0
    _open_round(t)


@compiled
def begin_turn(t: Table, max_sweeps: int) -> None:
    game = t.game
    game.agent, game.held = t.seats[game.position].in_order, NONE
    write_turn(t.features[game.agent], game.phase, game.sweep, max_sweeps)
    if game.phase == TALK:
        begin_talk(t)
    else:
        begin_batch(t)


@compiled
def is_open(t: Table, action: int) -> bool:
    if t.game.phase == TALK and t.game.held != NONE:
        slot, kind = divmod(action - slot_actions_at(len(t.seats)), KINDS)
        return bool(slot >= 0 and kind == DROP and slot != t.game.held)
    return bool(t.mask[action])


@compiled
def take_action(t: Table, action: int) -> bool:
    """Take an open action. Returns whether that ended the turn."""
    if t.game.phase != TALK:
        return batch_step(t, action)
    if action != END:
        talk_step(t, action)
    return action == END


@compiled
def forfeit(t: Table) -> None:
    """After a masked-out action, the turn is an empty one."""
    t.seats[t.game.agent].illegal += 1
    if t.game.phase == TALK:
        withdraw(t)
    else:
        drop_batch(t)


@compiled
def finish_turn(t: Table, max_sweeps: int) -> None:
    game, (agents, slots) = t.game, t.cells.shape
    if t.seats[game.agent].has_inbox:
        t.seats[game.agent].has_inbox = False
        clear_inbox(t.features[game.agent], agents, slots)
    if game.phase == TALK:
        end_talk(t)
        if game.said:
            deliver(t)

    game.position += 1
    participants = t.meetings[game.round].size
    if game.phase == TALK and game.position == game.active:
        if game.anyone_spoke and game.sweep + 1 < max_sweeps:
            game.sweep, game.position, game.anyone_spoke = game.sweep + 1, 0, False
        else:
            game.phase, game.position = VOLUNTARY, participants
    if game.phase == VOLUNTARY and game.position == game.active:
        game.phase, game.position = DECISION, 0
    if game.phase == DECISION and game.position == participants:
        _close_round(t)


@compiled
def _open_round(t: Table) -> None:
    game = t.game
    forget_round(t)
    game.phase, game.sweep, game.position, game.anyone_spoke = TALK, 0, 0, False
    for place in range(t.meetings[game.round].size):
        activate(t, t.guests[game.round, place].speaker)


@compiled
def _close_round(t: Table) -> None:
    game, succeeded = t.game, agreed(t)
    t.steps[game.round].scheduled = succeeded
    game.unsolved |= succeeded
    game.failed += not succeeded
    for seat in range(len(t.seats)):
        state = t.seats[seat]
        state.last_result = 0 if not state.active else 1 if succeeded else -1
        if succeeded and state.active:
            apply_batch(t, seat)
        elif not succeeded:
            state.missed += t.guests[game.round, seat].attends
    if game.round + 1 < t.counts.new:
        game.round += 1
        _open_round(t)
    else:  # As in the AEC environment, the first seat is selected, and sees no messages.
        game.phase, game.agent = OVER, 0
        forget_round(t)
        activate(t, game.agent)
