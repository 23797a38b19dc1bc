"""Computes a seat's observation vector, and the global state vector, which only a centralised critic may see."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from calbench_env.encoding.layout import Floats, GlobalFeature, Layout, PairFeature, PeerFeature, SlotFeature, level
from calbench_env.metrics.leakage import FULL_LEAK, RoundLeakage
from calbench_env.rules.game import Game
from calbench_env.rules.player import DECISION, TALK, VOLUNTARY, Message, Reschedule, Schedule, View
from calbench_env.rules.scenario import Errand, Item, Meeting
from calbench_env.rules.statements import Answer, Ask, Confirm, Cost, Move, Propose, Statement, cost_of, slots_of

GLOBALS, PER_AGENT, PER_SLOT = 5, 5, 9  # The sizes of the global state's parts.


def peers(view: View) -> tuple[int, ...]:
    """The other agents in the order that observations and actions use: participants, then the rest, each ascending.

    This order lets one network play any seat. Peer 0 is the leader, unless the seat itself is.
    """
    participants = view.meeting.participants
    return view.others + tuple(
        [agent for agent in range(view.num_agents) if agent != view.agent and agent not in participants]
    )


def _item_features(item: Item | None) -> tuple[float, ...]:
    """A slot's features FREE, ERRAND, BLOCKED, MEETING and COST."""
    if item is None:
        return (1, 0, 0, 0, 0)
    if isinstance(item, Meeting):
        return (0, 0, 0, 1, level(item.cost))
    return (0, 0, 1, 0, 0) if item.blocked else (0, 1, 0, 0, level(item.cost))


class RoundFeatures:
    """One seat's features for one round. Each message is read once, however many views hold it.

    `known` has the features that last from turn to turn. A subclass may ask for `extra` ones at its end.
    """

    def __init__(self, view: View, layout: Layout, extra: int = 0) -> None:
        self.layout = layout
        self.me = view.agent
        self.messages: tuple[Message, ...] = ()  # Those that have been read.
        self._opening = view
        self.others = frozenset(view.others)
        # The offsets of each slot's row, each peer's block, and each peer's part of a slot's row.
        self.rows = range(layout.slot_features_start, layout.num_features, layout.slot_width)
        order = list(enumerate(peers(view)))
        self.blocks = {agent: layout.peer_features_start + place * len(PeerFeature) for place, agent in order}
        self.pairs = {agent: len(SlotFeature) + place * len(PairFeature) for place, agent in order}
        self._own_costs = view.clearing_costs()
        self._answers: list[dict[int, int | None]] = [{} for _ in view.calendar]
        self._targets: dict[int, int] = {}  # The target slot of the latest `Move`, by source slot.
        self.known: Floats = np.zeros(layout.num_features + extra, np.float32)
        self._write_opening(view)

    def continues(self, view: View) -> bool:
        """Whether a view differs from the last one only by what has happened since in the same round."""
        first = self._opening
        return (
            (view.agent, view.num_agents, view.round, view.num_rounds, view.cost)
            == (first.agent, first.num_agents, first.round, first.num_rounds, first.cost)
            and view.meeting is first.meeting
            and view.calendar is first.calendar
            and view.messages[: len(self.messages)] == self.messages
        )

    def read(self, message: Message) -> None:
        """Add a message to `known`."""
        known = self.known
        for statement in message.statements:
            if type(statement) is Move:
                self._targets[statement.from_slot] = statement.to_slot
        if message.sender == self.me:
            for agent in message.to:
                known[self.blocks[agent] + PeerFeature.SPOKEN_TO] = 1
            for statement in message.statements:
                self._write_said(known, message.to, statement)
            return
        block = self.blocks[message.sender]
        known[block + PeerFeature.HEARD_FROM] = 1
        for statement in message.statements:
            subject = message.subject_of(statement)
            if isinstance(statement, Propose):
                known[self.rows[statement.slot] + self.pairs[message.sender] + PairFeature.PROPOSED_TO_ME] = 1
            elif isinstance(statement, (Confirm, Move)):
                self._write_plan(known, statement)
            elif isinstance(statement, Ask):
                known[block + PeerFeature.ASKED_ME] = 1
            elif subject != self.me:
                self._write_answer(subject, statement)

    def at(self, view: View) -> Floats:
        """Return a new array with the features of a view that `continues`."""
        for message in view.messages[len(self.messages) :]:
            self.read(message)
        self.messages = view.messages
        features = self.known.copy()
        phase = view.phase
        features[: GlobalFeature.MY_TURN + 1] = (phase is TALK, phase is VOLUNTARY, phase is DECISION, view.my_turn)
        if phase is TALK:
            features[GlobalFeature.FIRST_SWEEP] = view.sweep == 0
            features[GlobalFeature.SWEEPS_LEFT] = view.sweeps_left / (view.sweep + view.sweeps_left)
        if view.results and view.results[-1] is not None:
            features[GlobalFeature.LAST_RESULT] = 1 if view.results[-1] else -1
        if view.rejection is not None:
            features[GlobalFeature.REJECTED] = 1
        for message in view.inbox:
            features[self.blocks[message.sender] + PeerFeature.IN_INBOX] = 1
        for slot in {slot for message in view.inbox for said in message.statements for slot in slots_of(said)}:
            features[self.rows[slot] + SlotFeature.IN_INBOX] = 1
        return features

    def write_address(self, features: Floats, to: Sequence[int], messages_used: float) -> None:
        self._mark(features, SlotFeature.IN_MESSAGE, None)
        for agent, block in self.blocks.items():
            features[block + PeerFeature.ADDRESSED] = 1.0 if agent in to else 0.0
        features[GlobalFeature.ADDRESSED] = 1
        features[GlobalFeature.MESSAGE_OPEN] = 0
        features[GlobalFeature.MESSAGES_USED] = messages_used

    def write_statement(self, features: Floats, to: Sequence[int], statement: Statement, is_first: bool) -> None:
        if is_first:
            features[GlobalFeature.MESSAGE_OPEN] = 1
            for agent in to:
                features[self.blocks[agent] + PeerFeature.SPOKEN_TO] = 1
        self._write_said(features, to, statement)
        for slot in slots_of(statement):
            features[self.rows[slot] + SlotFeature.IN_MESSAGE] = 1

    def write_held(self, features: Floats, held: int | None) -> None:
        features[GlobalFeature.HOLDING] = held is not None
        self._mark(features, SlotFeature.HELD, held)
        self._mark(features, SlotFeature.HELD_TARGET, None if held is None else self._targets.get(held))

    def write_move(self, features: Floats, move: Reschedule) -> None:
        features[self.rows[move.from_slot] + SlotFeature.VACATED] = 1
        features[self.rows[move.to_slot] + SlotFeature.FILLED] = 1

    def _write_opening(self, view: View) -> None:
        general, by_peer, by_slot = self.layout.split(self.known[: self.layout.num_features])
        size, participants = view.num_slots, view.meeting.participants
        movable = [item.cost for item in view.calendar if isinstance(item, Errand) and not item.blocked]
        general[GlobalFeature.PARTICIPANT] = view.is_participant
        general[GlobalFeature.LEADER] = view.is_leader
        general[GlobalFeature.ROUND] = view.round / view.num_rounds
        general[GlobalFeature.MEETING_SIZE] = len(participants) / view.num_agents
        general[GlobalFeature.FREE_SHARE] = sum([item is None for item in view.calendar]) / size
        general[GlobalFeature.MEAN_COST] = level(sum(movable) / len(movable)) if movable else 0
        general[GlobalFeature.PAID] = level(view.cost)
        by_peer[: len(self.others), PeerFeature.PARTICIPANT] = 1
        by_peer[:1, PeerFeature.LEADER] = not view.is_leader

        by_slot[:, SlotFeature.POSITION] = np.arange(size) / size
        by_slot[:, SlotFeature.FREE : SlotFeature.COST + 1] = [_item_features(item) for item in view.calendar]
        by_slot[:, SlotFeature.CLEARABLE] = [cost is not None for cost in self._own_costs]
        by_slot[:, SlotFeature.TOTAL_COST] = by_slot[:, SlotFeature.COST] * by_slot[:, SlotFeature.CLEARABLE]
        for slot, item in enumerate(view.calendar):
            if isinstance(item, Meeting):
                count = len(item.participants)
                overlap = len(set(participants).intersection(item.participants))
                by_slot[slot, SlotFeature.MEETING_SIZE] = count / view.num_agents
                by_slot[slot, SlotFeature.MEETING_OVERLAP] = overlap / count
                by_slot[slot, SlotFeature.MEETING_LEADER] = item.leader == view.agent
                for agent in self.pairs.keys() & item.participants:
                    by_slot[slot, self.pairs[agent] + PairFeature.ATTENDS] = 1

    def _write_answer(self, subject: int, answer: Answer) -> None:
        known, row, cost = self.known, self.rows[answer.slot], cost_of(answer)
        pair = row + self.pairs[subject]
        exact = isinstance(answer, Cost) or answer.value > 1  # A yes or a score of 1 is only a lower bound.
        known[pair + PairFeature.ANSWER] = -1 if cost is None else 1 if exact else 0.5
        known[pair + PairFeature.COST] = level(cost) if cost else 0
        if subject in self.others:
            answers = self._answers[answer.slot]
            answers[subject] = cost
            known[row + SlotFeature.ANSWERED] = len(answers) / len(self.others)
            known[row + SlotFeature.REFUSED] = 1 if None in answers.values() else 0
            total = sum(filter(None, answers.values()), self._own_costs[answer.slot] or 0)
            known[row + SlotFeature.TOTAL_COST] = level(total)

    def _write_said(self, features: Floats, to: Sequence[int], statement: Statement) -> None:
        if type(statement) is Confirm or type(statement) is Move:
            self._write_plan(features, statement)
        if statement.about is not None:
            return
        if type(statement) is Ask:
            for agent in to:
                features[self.blocks[agent] + PeerFeature.ASKED] = 1
        feature = PairFeature.PROPOSED if type(statement) is Propose else PairFeature.TOLD
        for slot in slots_of(statement):
            for agent in to:
                features[self.rows[slot] + self.pairs[agent] + feature] = 1

    def _write_plan(self, features: Floats, statement: Confirm | Move) -> None:
        if isinstance(statement, Confirm):
            self._mark(features, SlotFeature.CONFIRMED, statement.slot)
        else:
            features[self.rows[statement.from_slot] + SlotFeature.MOVE_FROM] = 1
            features[self.rows[statement.to_slot] + SlotFeature.MOVE_TO] = 1

    def _mark(self, features: Floats, feature: int, slot: int | None) -> None:
        """Set a feature for one slot, or for none, and clear it for the rest."""
        features[self.rows.start + feature : self.rows.stop : self.rows.step] = 0
        if slot is not None:
            features[self.rows[slot] + feature] = 1


def state_size(num_agents: int, num_slots: int) -> int:
    return GLOBALS + num_agents * (PER_AGENT + num_slots * PER_SLOT)


def encode_state(game: Game, leakage: RoundLeakage) -> Floats:
    """Concatenate the global features, an (agents, 5) array and an (agents, slots, 9) array into one vector."""
    scenario, record = game.scenario, game.rounds[-1]
    rounds = len(scenario.meetings)
    general = [
        *(game.phase is phase for phase in (TALK, VOLUNTARY, DECISION)),
        (len(game.rounds) - 1) / rounds,
        game.sweep / game.rules.max_sweeps,
    ]
    ahead = Counter(agent for meeting in scenario.meetings[len(game.rounds) :] for agent in meeting.participants)
    invited, acting = record.meeting.participants, None if game.over else game.agent
    by_agent = [
        (agent in invited, agent in game.active, agent == acting, level(paid), ahead[agent] / rounds)
        for agent, paid in enumerate(game.paid)
    ]

    by_slot = np.zeros((scenario.num_agents, scenario.num_slots, PER_SLOT))
    items, (leaked, scheduled, vacated, filled) = by_slot[..., :-4], np.moveaxis(by_slot[..., -4:], -1, 0)
    items[:] = [[_item_features(item) for item in calendar] for calendar in game.calendars]
    for (subject, _), peaks in leakage.peaks.items():
        for slot, leak in peaks.items():
            leaked[subject, slot] += leak / (FULL_LEAK * (scenario.num_agents - 1))
    for agent, batch in record.batches.items():
        for action in batch:
            if isinstance(action, Schedule):
                scheduled[agent, action.slot] = 1
            elif isinstance(action, Reschedule):
                vacated[agent, action.from_slot] = filled[agent, action.to_slot] = 1
    return np.concatenate([general, np.ravel(by_agent), by_slot.ravel()], dtype=np.float32)
