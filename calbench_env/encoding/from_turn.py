"""Converts a typed turn to integer actions, so that a network can imitate a scripted policy."""

from calbench_env.encoding.draft import END, TO_PARTICIPANTS
from calbench_env.encoding.encoder import Encoder, IllegalActionError
from calbench_env.encoding.layout import Layout, SlotAction, peers
from calbench_env.encoding.talk import action_of
from calbench_env.errors import InputError
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send, Turn
from calbench_env.rules.calendar import Errand, Meeting
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.statements import Move
from calbench_env.rules.view import Phase, View


def spell(view: View, turn: Turn) -> list[int]:
    """Return the integer actions that build a typed turn.

    Raises `InputError` for an invalid turn, free text, or a statement that is false, repeated or about another agent.
    """
    encoder = Encoder(view)
    try:
        wanted = _checked(view, turn)
        actions = (_spell_talk if view.phase is Phase.TALK else _spell_batch)(view, wanted, encoder.layout)
        made = [encoder.step(action) for action in actions][-1]
    except (InvalidTurnError, IllegalActionError) as error:
        raise InputError(f"integer actions cannot spell this turn: {error}") from None
    if made is None or _checked(view, made) != wanted:
        raise InputError("integer actions cannot spell this turn: they carry only true statements about oneself")
    return actions


def _checked(view: View, turn: Turn) -> tuple[Action, ...]:
    return check_turn(turn, view.phase, view.agent, view.num_agents, view.calendar)


def _spell_talk(view: View, turn: Turn, layout: Layout) -> list[int]:
    actions = []
    for send in turn:
        assert isinstance(send, Send)
        actions += _address(view, tuple(send.to), layout)
        for statement in send.statements:
            actions.append(action_of(statement, layout))
            if isinstance(statement, Move):
                actions.append(layout.slot_action(SlotAction.DROP, statement.to_slot))
    return [*actions, END]


def _address(view: View, to: tuple[int, ...], layout: Layout) -> list[int]:
    if to == view.others:
        return [TO_PARTICIPANTS]
    if len(to) > 1:
        for slot, item in enumerate(view.calendar):
            if isinstance(item, Meeting) and set(item.participants) == {view.agent, *to}:
                return [layout.slot_action(SlotAction.TO_ATTENDEES, slot)]
    return [layout.peer_action(peers(view).index(agent)) for agent in to]


def _spell_batch(view: View, turn: Turn, layout: Layout) -> list[int]:
    moves = {action.from_slot: action.to_slot for action in turn if isinstance(action, Reschedule)}
    slot = next((action.slot for action in turn if isinstance(action, Schedule)), None)
    if slot is not None and isinstance(view.calendar[slot], Errand):
        rest = {source: target for source, target in moves.items() if source != slot}
        free = {index for index, item in enumerate(view.calendar) if item is None or index in rest}
        if moves[slot] == min(free - set(rest.values())):  # SCHEDULE makes that move by itself.
            moves = rest

    actions = []
    while moves:
        source = min(moves)
        actions.append(layout.slot_action(SlotAction.PICK, source))
        while source in moves:
            source = moves.pop(source)
            actions.append(layout.slot_action(SlotAction.DROP, source))
    return [*actions, END if slot is None else layout.slot_action(SlotAction.SCHEDULE, slot)]
