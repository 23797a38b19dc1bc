"""Integer actions in the talk phase."""

from functools import lru_cache

import numpy as np

from calbench_env.encoding.draft import ASK, CONFIRM, DROP, END, KINDS, NO, PICK, TO_PARTICIPANTS, YES, Draft, column
from calbench_env.encoding.layout import Layout, Mask, SlotAction, peers
from calbench_env.limits import MESSAGES_PER_AGENT
from calbench_env.rules.actions import Send, Turn
from calbench_env.rules.calendar import Meeting
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, Statement, score_of
from calbench_env.rules.view import View

_KIND_OF = {
    Propose: SlotAction.PROPOSE.value,
    Cost: SlotAction.COST.value,
    Score: SlotAction.SCORE.value,
    Confirm: CONFIRM,
}


def action_of(statement: Statement, layout: Layout) -> int:
    """The integer action that makes a statement. A `Move` takes two actions, and this is the first."""
    if isinstance(statement, Ask):
        return ASK
    if isinstance(statement, Move):
        return layout.slot_actions_start + statement.from_slot * KINDS + PICK
    kind = (YES if statement.value else NO) if isinstance(statement, Available) else _KIND_OF[type(statement)]
    return layout.slot_actions_start + statement.slot * KINDS + kind


@lru_cache(maxsize=8192)
def _statement(kind: int, slot: int, cost: int | None) -> Statement:
    if kind == SlotAction.PROPOSE:
        return Propose(slot)
    if kind == SlotAction.COST:
        return Cost(slot, cost)
    if kind == SlotAction.SCORE:
        return Score(slot, score_of(cost))
    return Confirm(slot) if kind == CONFIRM else Available(slot, kind == YES)


class Vocabulary:
    """The true statements that a seat can make in one round, and which of them it has not yet sent to each agent."""

    def __init__(self, view: View, layout: Layout) -> None:
        self.layout = layout
        self.costs = view.clearing_costs()
        self.attendees = {
            slot: tuple([agent for agent in item.participants if agent != view.agent])
            for slot, item in enumerate(view.calendar)
            if isinstance(item, Meeting)
        }
        # The recipients that each addressing action selects.
        self.addresses: dict[int, tuple[int, ...]] = {
            layout.peer_action(place): (agent,) for place, agent in enumerate(peers(view))
        }
        self.addresses[TO_PARTICIPANTS] = view.others
        for slot, agents in self.attendees.items():
            self.addresses[layout.slot_action(SlotAction.TO_ATTENDEES, slot)] = agents

        everything = np.zeros(layout.num_actions, np.int8)
        everything[ASK] = 1
        rows = everything[layout.slot_actions_start :].reshape(-1, KINDS)
        rows[:, : CONFIRM + 1] = 1
        rows[:, NO] = [cost is None for cost in self.costs]
        rows[:, YES] -= rows[:, NO]
        for slot in self.attendees:  # Whether a meeting's slot can be cleared is up to its attendees.
            rows[slot, YES] = 1
            rows[slot, PICK] = layout.num_slots > 1
        self.everything = everything
        self.unsaid: dict[int, Mask] = {}

    def note_sent(self, to: tuple[int, ...], statements: tuple[Statement, ...]) -> None:
        # A `Move` may be repeated, since a later one replaces an earlier one.
        said = [action_of(s, self.layout) for s in statements if s.about is None and not isinstance(s, Move)]
        for agent in to:
            self.unsaid[agent] = self.unsaid.get(agent, self.everything).copy()
            self.unsaid[agent][said] = 0


class TalkDraft(Draft):
    """Builds a talk turn: choose recipients, add statements, and repeat for each further message until END."""

    def __init__(self, view: View, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.layout = vocabulary.layout
        self.limit = MESSAGES_PER_AGENT * view.num_agents
        self.sends: list[Send] = []
        self.to: tuple[int, ...] = ()
        self.statements: list[Statement] = []
        self._said: list[int] = []
        self._unsaid = dict(vocabulary.unsaid)
        self._mask_before_pick = vocabulary.everything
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
            self.mask[column(self.layout, DROP)] = 1
            self.mask[action - PICK + DROP] = 0
        elif kind == DROP:
            assert self.held is not None
            move, self.held, self.mask = Move(self.held, slot), None, self._mask_before_pick
            self._say(move, action)
        else:
            self._say(_statement(kind, slot, self.vocabulary.costs[slot]), action)
        return None

    def _address(self, to: tuple[int, ...]) -> None:
        self.to = to
        self.mask = mask = np.zeros(self.layout.num_actions, np.int8)
        for agent in to:
            mask |= self._unsaid.get(agent, self.vocabulary.everything)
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
        self._said.append(action)
        self.mask[action] = 0

    def _close_message(self) -> None:
        if not self.statements:
            return
        self.sends.append(Send(self.to, tuple(self.statements)))
        said = np.array(self._said)
        for agent in self.to:
            self._unsaid[agent] = self._unsaid.get(agent, self.vocabulary.everything).copy()
            self._unsaid[agent][said] = 0
        self.to, self.statements, self._said = (), [], []
