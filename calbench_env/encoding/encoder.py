"""Converts one seat's views to observations and masks, its integer actions to turns, and turns back to actions."""

import numpy as np

from calbench_env.encoding.drafts import END, TO_PARTICIPANTS, BatchDraft, TalkDraft, Vocabulary, action_of
from calbench_env.encoding.features import RoundFeatures
from calbench_env.encoding.layout import Floats, Layout, Mask, SlotAction, peers
from calbench_env.errors import InputError
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send, Turn
from calbench_env.rules.calendar import Errand, Meeting
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.statements import Move
from calbench_env.rules.view import TALK, View


class IllegalActionError(InputError):
    """An integer action that the mask rules out."""


class Encoder:
    """Computes the observation and action mask of a view, and builds a turn from integer actions.

    The output depends only on the view and the actions since `begin`. Reusing an encoder for a seat's later views
    is faster, because each message is then read only once.
    """

    def __init__(self, view: View) -> None:
        self._open_round(view)
        self.begin(view)

    def begin(self, view: View) -> None:
        """Switch to a new view, and discard any partly built turn."""
        if not self._round.continues(view):
            self._open_round(view)
        for message in view.messages[len(self._round.messages) :]:
            if message.sender == view.agent:
                self._vocabulary.note_sent(message)
        self._features = self._round.at(view)
        self._draft: TalkDraft | BatchDraft | None = None
        if view.my_turn:
            self._draft = TalkDraft(view, self._vocabulary) if view.phase is TALK else BatchDraft(view, self.layout)

    def observation(self) -> Floats:
        """Return the observation vector of the view, including the partly built turn."""
        return self._features.copy()

    def action_mask(self) -> Mask:
        """Return the action mask. A seat that is not to act gets only END, since some learners reject an empty mask."""
        if self._draft is not None:
            return self._draft.mask.copy()
        mask = np.zeros(self.layout.num_actions, np.int8)
        mask[END] = 1
        return mask

    def step(self, action: int) -> Turn | None:
        """Apply an integer action. Return the turn if the action completed it, and otherwise None."""
        draft = self._draft
        if draft is None:
            raise IllegalActionError("it is not this seat's turn")
        if not (0 <= action < self.layout.num_actions and draft.mask[action]):
            raise IllegalActionError(f"action {action} is masked out")
        held = draft.held
        turn = draft.step(int(action))
        if turn is not None:
            self._draft = None
            return turn

        if draft.held != held:
            self._round.write_held(self._features, draft.held)
        if type(draft) is BatchDraft and draft.moves:
            self._round.write_move(self._features, draft.moves[-1])
        elif type(draft) is TalkDraft and draft.held is None:
            write = self._round.write_statement if draft.statements else self._round.write_address
            write(self._features, draft)
        return None

    def _open_round(self, view: View) -> None:
        self.layout = Layout(view.num_agents, view.num_slots)
        self._round = RoundFeatures(view, self.layout)
        self._vocabulary = Vocabulary(view, self.layout)


def spell(view: View, turn: Turn) -> list[int]:
    """Return the integer actions that build a typed turn.

    Raises `InputError` for an invalid turn, free text, or a statement that is false, repeated or about another agent.
    """
    encoder = Encoder(view)
    try:
        wanted = checked_turn(view, turn)
        actions = (_spell_talk if view.phase is TALK else _spell_batch)(view, wanted, encoder.layout)
        made = [encoder.step(action) for action in actions][-1]
    except (InvalidTurnError, IllegalActionError) as error:
        raise InputError(f"integer actions cannot spell this turn: {error}") from None
    if made is None or checked_turn(view, made) != wanted:
        raise InputError("integer actions cannot spell this turn: they carry only true statements about oneself")
    return actions


def checked_turn(view: View, turn: Turn) -> tuple[Action, ...]:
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
