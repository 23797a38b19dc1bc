"""The order of play. Compiled version of `rules/game.py`."""

from calbench_env.encoding.draft import DROP, END, KINDS
from calbench_env.vector.arrays import DECISION, NONE, OVER, TALK, VOLUNTARY, GameState
from calbench_env.vector.batch import apply_batch, batch_step, begin_batch, round_succeeds
from calbench_env.vector.delivery import deliver
from calbench_env.vector.features import clear_inbox, write_turn
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.seats import activate, clear_round
from calbench_env.vector.talk import begin_talk, discard_talk, slot_actions_at, talk_step, write_address


@compiled
def begin_game(s: GameState) -> None:
    """Start a game on the scenario that is already in the state."""
    agents, slots = s.cells.shape
    for seat in range(agents):
        s.seats[seat].paid = s.seats[seat].illegal = s.seats[seat].last_result = 0
        for slot in range(slots):
            s.calendars[seat, slot] = s.start[seat, slot]
    s.game.round = 0
    _open_round(s)


@compiled
def select_agent(s: GameState, max_sweeps: int) -> None:
    game = s.game
    game.agent, game.held = s.seats[game.position].in_order, NONE
    write_turn(s.features[game.agent], game.phase, game.sweep, max_sweeps)


@compiled
def begin_draft(s: GameState) -> None:
    """Begin to build a turn from integer actions."""
    if s.game.phase == TALK:
        begin_talk(s)
    else:
        begin_batch(s)


@compiled
def is_legal(s: GameState, action: int) -> bool:
    if s.game.phase == TALK and s.game.held != NONE:
        slot, kind = divmod(action - slot_actions_at(len(s.seats)), KINDS)
        return bool(slot >= 0 and kind == DROP and slot != s.game.held)
    return bool(s.mask[action])


@compiled
def take_action(s: GameState, action: int) -> bool:
    """Apply a legal action, and return whether it ended the turn."""
    if s.game.phase != TALK:
        return batch_step(s, action)
    if action != END:
        talk_step(s, action)
    return action == END


@compiled
def forfeit(s: GameState) -> None:
    """Count a masked-out action, and discard the turn that was being built."""
    s.seats[s.game.agent].illegal += 1
    if s.game.phase == TALK:
        discard_talk(s)
    else:
        for slot in range(s.cells.shape[1]):
            s.cells[s.game.agent, slot].target = NONE


@compiled
def send_draft(s: GameState) -> None:
    """Deliver the messages of a talk turn that was built from integer actions."""
    if s.game.addressed:  # Remove the draft's recipients from the speaker's observation.
        write_address(s, False)
    if s.game.said:
        deliver(s)


@compiled
def finish_turn(s: GameState, max_sweeps: int) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    if s.seats[game.agent].has_inbox:
        s.seats[game.agent].has_inbox = False
        clear_inbox(s.features[game.agent], agents, slots)
    game.position += 1
    participants = s.meetings[game.round].size
    if game.phase == TALK and game.position == game.active:
        if game.anyone_spoke and game.sweep + 1 < max_sweeps:
            game.sweep, game.position, game.anyone_spoke = game.sweep + 1, 0, False
        else:
            game.phase, game.position = VOLUNTARY, participants
    if game.phase == VOLUNTARY and game.position == game.active:
        game.phase, game.position = DECISION, 0
    if game.phase == DECISION and game.position == participants:
        _close_round(s)


@compiled
def _open_round(s: GameState) -> None:
    game = s.game
    clear_round(s)
    game.phase, game.sweep, game.position, game.anyone_spoke = TALK, 0, 0, False
    for place in range(s.meetings[game.round].size):
        activate(s, s.guests[game.round, place].speaker)


@compiled
def _close_round(s: GameState) -> None:
    game, succeeded = s.game, round_succeeds(s)
    s.steps[game.round].scheduled = succeeded
    game.unsolved |= succeeded
    game.failed += not succeeded
    for seat in range(len(s.seats)):
        state = s.seats[seat]
        state.last_result = 0 if not state.active else 1 if succeeded else -1
        if succeeded and state.active:
            apply_batch(s, seat)
        elif not succeeded:
            state.missed += s.guests[game.round, seat].attends
    if game.round + 1 < s.counts.new:
        game.round += 1
        _open_round(s)
    else:  # As in the AEC environment, the first seat is selected, and sees no messages.
        game.phase, game.agent = OVER, 0
        clear_round(s)
        activate(s, game.agent)
