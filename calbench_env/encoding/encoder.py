"""Converts one seat's views to observations and action masks, and its integer actions to turns."""

import numpy as np

from calbench_env.encoding.batch import BatchDraft
from calbench_env.encoding.draft import END, Draft
from calbench_env.encoding.features import RoundFeatures, same_round
from calbench_env.encoding.layout import Floats, Layout, Mask
from calbench_env.encoding.talk import TalkDraft, Vocabulary
from calbench_env.errors import InputError
from calbench_env.rules.actions import Turn
from calbench_env.rules.view import TALK, View


class IllegalActionError(InputError):
    """An integer action that the mask rules out."""


class Encoder:
    """Computes the observation and action mask of a view, and builds a turn from integer actions.

    The output depends only on the view and the actions since `begin`. Reusing an encoder for a seat's later views
    is faster, because each message is then read only once.
    """

    _view: View
    _read: int  # How many of the view's messages have been read.

    def __init__(self, view: View) -> None:
        self._open_round(view)
        self.begin(view)

    def begin(self, view: View) -> None:
        """Switch to a new view, and discard any partly built turn."""
        if not same_round(self._view, view, self._read):
            self._open_round(view)
        for message in view.messages[self._read :]:
            self._round.read(message)
            if message.sender == view.agent:
                self._vocabulary.note_sent(message.to, message.statements)
        self._view, self._read = view, len(view.messages)
        self._features = self._round.at(view)
        self._draft: Draft | None = None
        if view.my_turn:
            talking = view.phase is TALK
            self._draft = TalkDraft(view, self._vocabulary) if talking else BatchDraft(view, self.layout)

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
        if type(draft) is BatchDraft:
            self._round.write_batch(self._features, draft)
        elif type(draft) is TalkDraft and draft.held is None:
            write = self._round.write_statement if draft.statements else self._round.write_address
            write(self._features, draft)
        return None

    def _open_round(self, view: View) -> None:
        self.layout = Layout(view.num_agents, view.num_slots)
        self._round = RoundFeatures(view, self.layout)
        self._vocabulary = Vocabulary(view, self.layout)
        self._view, self._read = view, 0
