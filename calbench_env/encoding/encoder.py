"""Converts one seat's views to observations and masks, its integer actions to turns, and turns back to actions.

A draft's `mask` always allows some action, and any sequence of legal actions gives a valid turn. Its `step` applies a
legal action, and returns the turn once it is complete. `held` is the slot whose item is picked and not yet dropped.
"""

from functools import lru_cache

import numpy as np

from calbench_env.encoding.features import RoundFeatures, peers
from calbench_env.encoding.layout import Floats, GlobalAction, Layout, Mask, SlotAction
from calbench_env.errors import MESSAGES_PER_AGENT, InputError
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.player import DECISION, TALK, Action, Reschedule, Schedule, Send, Turn, View
from calbench_env.rules.scenario import Errand, Meeting, is_movable
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, Statement, score_of

# Plain integers, since these are read at every step and an enum member is slow to look up.
END, ASK, TO_PARTICIPANTS = map(int, GlobalAction)
PROPOSE, YES, NO, COST, SCORE, CONFIRM, TO_ATTENDEES, PICK, DROP, SCHEDULE = map(int, SlotAction)
KINDS = len(SlotAction)
_KIND_OF = {Propose: PROPOSE, Cost: COST, Score: SCORE, Confirm: CONFIRM}


def action_of(statement: Statement, layout: Layout) -> int:
    """The integer action that makes a statement. A `Move` takes two actions, and this is the first."""
    if isinstance(statement, Ask):
        return ASK
    if isinstance(statement, Move):
        return layout.slot_actions_start + statement.from_slot * KINDS + PICK
    kind = (YES if statement.value else NO) if isinstance(statement, Available) else _KIND_OF[type(statement)]
    return layout.slot_actions_start + statement.slot * KINDS + kind


@lru_cache(maxsize=8192)
def statement_of(kind: int, slot: int, cost: int | None) -> Statement:
    if kind == PROPOSE:
        return Propose(slot)
    if kind == COST:
        return Cost(slot, cost)
    if kind == SCORE:
        return Score(slot, score_of(cost))
    return Confirm(slot) if kind == CONFIRM else Available(slot, kind == YES)


def _column(layout: Layout, kind: int) -> slice:
    """The slice of the action vector that holds one kind of slot action for every slot."""
    return slice(layout.slot_actions_start + kind, None, KINDS)


class Vocabulary:
    """The true statements that a seat can make in one round, and the recipients that it can choose."""

    def __init__(self, view: View, layout: Layout) -> None:
        self.layout = layout
        self.costs = view.clearing_costs()
        self.addresses = {layout.peer_action(place): [agent] for place, agent in enumerate(peers(view))}
        """The recipients that each addressing action selects."""
        self.addresses[TO_PARTICIPANTS] = list(view.others)

        sayable = np.zeros(layout.num_actions, np.int8)
        sayable[ASK] = 1
        rows = sayable[layout.slot_actions_start :].reshape(-1, KINDS)
        rows[:, : CONFIRM + 1] = 1
        rows[:, NO] = [cost is None for cost in self.costs]
        rows[:, YES] -= rows[:, NO]
        for slot, item in enumerate(view.calendar):
            if isinstance(item, Meeting):
                attendees = [agent for agent in item.participants if agent != view.agent]
                self.addresses[layout.slot_action(SlotAction.TO_ATTENDEES, slot)] = attendees
                rows[slot, YES] = 1  # Whether a meeting's slot can be cleared is up to its attendees.
                rows[slot, PICK] = layout.num_slots > 1
        self.unsaid = sayable[None].repeat(view.num_agents, 0)
        """For each agent, a mask of the statements that it has not yet been sent."""


class TalkDraft:
    """Builds a talk turn: choose recipients, add statements, and repeat for each further message until END."""

    held: int | None = None
    mask: Mask

    def __init__(self, view: View, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.layout = vocabulary.layout
        self.limit = MESSAGES_PER_AGENT * view.num_agents
        self.sends: list[Send] = []
        self.to: tuple[int, ...] = ()
        self.statements: list[Statement] = []
        self._unsaid = vocabulary.unsaid.copy()
        self._address(())

    def step(self, action: int) -> Turn | None:
        if action == END:
            self._close_message()
            return self.sends
        if action in self.vocabulary.addresses:
            self._close_message()
            self._address(tuple(sorted({*self.to, *self.vocabulary.addresses[action]})))
            return None
        slot, kind = divmod(action - self.layout.slot_actions_start, KINDS)
        if action == ASK:
            self._say(Ask(), action)
        elif kind == PICK:
            self.mask[action] = 0
            self.held, self._mask_before_pick = slot, self.mask
            self.mask = np.zeros_like(self.mask)
            self.mask[_column(self.layout, DROP)] = 1
            self.mask[action - PICK + DROP] = 0
        elif kind == DROP:
            assert self.held is not None
            move, self.held, self.mask = Move(self.held, slot), None, self._mask_before_pick
            self._say(move, action)
        else:
            self._say(statement_of(kind, slot, self.vocabulary.costs[slot]), action)
        return None

    def _address(self, to: tuple[int, ...]) -> None:
        self.to = to
        self.mask = mask = np.zeros(self.layout.num_actions, np.int8)
        for agent in to:
            mask |= self._unsaid[agent]
        mask[END] = 1
        addressed = set(to)
        for action, agents in self.vocabulary.addresses.items():
            if not addressed.issuperset(agents):
                mask[action] = 1

    def _say(self, statement: Statement, action: int) -> None:
        if not self.statements:  # After the first statement, an addressing action starts a new message.
            room = len(self.sends) + 1 < self.limit
            for address, agents in self.vocabulary.addresses.items():
                self.mask[address] = 1 if room and agents else 0
        self.statements.append(statement)
        self.mask[action] = 0
        for agent in self.to:
            self._unsaid[agent, action] = 0

    def _close_message(self) -> None:
        if self.statements:
            self.sends.append(Send(self.to, tuple(self.statements)))
            self.to, self.statements = (), []


class BatchDraft:
    """Builds a batch: PICK and DROP move items, then SCHEDULE or END ends it. A DROP on an item picks that item up."""

    held: int | None = None

    def __init__(self, view: View, layout: Layout) -> None:
        self.layout = layout
        self.calendar = view.calendar
        self.deciding = view.phase is DECISION
        self.moves: list[Reschedule] = []
        self._free = [item is None for item in view.calendar]
        self._unmoved = [is_movable(item) for item in view.calendar]
        self._set_mask()

    def step(self, action: int) -> Turn | None:
        if action == END:
            return [] if self.deciding else self.moves
        slot, kind = divmod(action - self.layout.slot_actions_start, KINDS)
        if kind == SCHEDULE:
            batch: list[Action] = [*self.moves]
            if not self._free[slot]:
                batch.append(Reschedule(slot, self._free.index(True)))
            return [*batch, Schedule(slot)]
        if self.held is not None:
            self.moves.append(Reschedule(self.held, slot))
        self.held = slot if self._unmoved[slot] else None
        self._unmoved[slot], self._free[slot] = False, kind == PICK
        self._set_mask()
        return None

    def _set_mask(self) -> None:
        self.mask = mask = np.zeros(self.layout.num_actions, np.int8)
        open_slots = [free or unmoved for free, unmoved in zip(self._free, self._unmoved, strict=True)]
        if self.held is not None:
            open_slots[self.held] = False
            mask[_column(self.layout, DROP)] = open_slots
            return
        mask[END] = 1
        if sum(open_slots) > 1:
            mask[_column(self.layout, PICK)] = self._unmoved
        if self.deciding and any(self._free):
            mask[_column(self.layout, SCHEDULE)] = [
                free or (unmoved and isinstance(item, Errand))
                for free, unmoved, item in zip(self._free, self._unmoved, self.calendar, strict=True)
            ]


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
            if message.sender == view.agent:  # A `Move` may be repeated, since a later one replaces an earlier one.
                said = [s for s in message.statements if s.about is None and not isinstance(s, Move)]
                actions = [action_of(statement, self.layout) for statement in said]
                for agent in message.to:
                    self._vocabulary.unsaid[agent].put(actions, 0)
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
            if said := draft.statements:
                self._round.write_statement(self._features, draft.to, said[-1], is_first=len(said) == 1)
            else:
                self._round.write_address(self._features, draft.to, len(draft.sends) / draft.limit)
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
