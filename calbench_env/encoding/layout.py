"""Where each action and each feature sits in its flat vector.

Both vectors have the same three parts: global entries, a block for each peer, and a block for each slot. A feature is 0
or 1 unless a scale is given. A cost appears as its `level`, and the statements of an unfinished turn count as sent.
"""

from enum import IntEnum
from functools import lru_cache
from math import log10

import numpy as np
from numpy.typing import NDArray

from calbench_env.errors import InputError

Floats = NDArray[np.float32]
Mask = NDArray[np.int8]

LOW, HIGH = -1.0, 4.0


class GlobalAction(IntEnum):
    """The integer actions that name no peer or slot. One action that addresses each peer follows them."""

    END = 0
    """Ends the turn: sends the messages, submits the voluntary moves, or declines at a decision."""
    ASK = 1
    """Says `Ask`."""
    TO_PARTICIPANTS = 2
    """Addresses the other participants."""


class SlotAction(IntEnum):
    """The kinds of integer action that exist once for each slot."""

    PROPOSE = 0
    """Says `Propose`."""
    YES = 1
    """Says that the slot is `Available`. It is legal if that is true, or if the slot holds a meeting."""
    NO = 2
    """Says that the slot is not `Available`. It is legal if the slot has no clearing cost."""
    COST = 3
    """Says the slot's true `Cost`."""
    SCORE = 4
    """Says the slot's true `Score`."""
    CONFIRM = 5
    """Says `Confirm`."""
    TO_ATTENDEES = 6
    """Addresses the other attendees of the meeting in the slot."""
    PICK = 7
    """Picks up the slot's item: in talk a meeting, for a `Move`, and in a batch anything movable."""
    DROP = 8
    """Chooses the target of the picked item. In a batch, a drop on another item picks that one up."""
    SCHEDULE = 9
    """Schedules the meeting and ends the turn. An errand that is still in the slot goes to the lowest free one."""


class GlobalFeature(IntEnum):
    """The features at the start of an observation, which describe the round and the turn."""

    TALK = 0
    """It is the talk phase."""
    VOLUNTARY = 1
    """It is the voluntary phase."""
    DECISION = 2
    """It is the decision phase."""
    MY_TURN = 3
    """The seat is to act."""
    PARTICIPANT = 4
    """The seat is a participant of this round's meeting."""
    LEADER = 5
    """The seat is the leader, which is the lowest-numbered participant."""
    ROUND = 6
    """The round, divided by the number of rounds."""
    FIRST_SWEEP = 7
    """It is the first sweep of talk."""
    SWEEPS_LEFT = 8
    """In talk, the sweeps left, divided by `max_sweeps`."""
    MEETING_SIZE = 9
    """The share of all agents who are participants."""
    FREE_SHARE = 10
    """The share of the seat's slots that are free."""
    MEAN_COST = 11
    """The level of the mean cost of the seat's movable errands."""
    PAID = 12
    """The level of what the seat has paid so far."""
    LAST_RESULT = 13
    """1 if the last round succeeded, -1 if it failed, and 0 if the seat took no part in it."""
    REJECTED = 14
    """The seat's last typed turn was invalid."""
    ADDRESSED = 15
    """The message being built has a recipient."""
    MESSAGE_OPEN = 16
    """The message being built has a statement."""
    MESSAGES_USED = 17
    """The messages finished in this turn, divided by the limit of 4 for each agent."""
    HOLDING = 18
    """The seat has picked an item, and must drop it."""


class PeerFeature(IntEnum):
    """The features that an observation has for each peer (each other agent)."""

    PARTICIPANT = 0
    """The peer is a participant of this round's meeting."""
    LEADER = 1
    """The peer is the leader."""
    HEARD_FROM = 2
    """The peer has written to the seat in this round."""
    IN_INBOX = 3
    """The peer has written to the seat since the seat's last turn."""
    ASKED_ME = 4
    """The peer has sent the seat an `Ask` in this round."""
    SPOKEN_TO = 5
    """The seat has written to the peer in this round."""
    ASKED = 6
    """The seat has sent the peer an `Ask` in this round."""
    ADDRESSED = 7
    """The peer is a recipient of the message being built."""


class SlotFeature(IntEnum):
    """The features that an observation has for each slot."""

    POSITION = 0
    """The slot, divided by the number of slots."""
    FREE = 1
    """The slot is free."""
    ERRAND = 2
    """It holds a movable errand."""
    BLOCKED = 3
    """It holds a blocked errand."""
    MEETING = 4
    """It holds a meeting."""
    COST = 5
    """The level of the cost of moving its item."""
    CLEARABLE = 6
    """It has a clearing cost."""
    MEETING_SIZE = 7
    """The share of all agents who attend the meeting in it."""
    MEETING_OVERLAP = 8
    """The share of that meeting's attendees who are participants of this round's."""
    MEETING_LEADER = 9
    """The seat is that meeting's lowest-numbered attendee."""
    ANSWERED = 10
    """The share of the other participants who have an answer about it."""
    REFUSED = 11
    """One of those cannot clear it."""
    TOTAL_COST = 12
    """The level of the sum of its known clearing costs: the seat's and the other participants'."""
    IN_INBOX = 13
    """A message received since the seat's last turn names it."""
    CONFIRMED = 14
    """The latest `Confirm`, sent or received, names it."""
    MOVE_FROM = 15
    """It is the source of a `Move` of this round, sent or received."""
    MOVE_TO = 16
    """It is the target of such a `Move`."""
    IN_MESSAGE = 17
    """The message being built names it."""
    HELD = 18
    """Its item has been picked."""
    HELD_TARGET = 19
    """It is the target of the latest delivered `Move` of the picked item."""
    VACATED = 20
    """The batch being built moves an item out of it."""
    FILLED = 21
    """The batch being built moves an item into it."""


class PairFeature(IntEnum):
    """The features that an observation has for each pair of a slot and a peer."""

    ANSWER = 0
    """The latest answer, gossip included: 1 for an exact cost, 0.5 for a yes or a score of 1, and -1 for a no."""
    COST = 1
    """The level of the lowest cost that fits that answer."""
    PROPOSED_TO_ME = 2
    """The peer has proposed the slot to the seat."""
    PROPOSED = 3
    """The seat has proposed the slot to the peer."""
    TOLD = 4
    """The seat has named the slot to the peer in any statement but `Propose`."""
    ATTENDS = 5
    """The peer attends the meeting in the seat's slot."""


class Layout:
    """The sizes and offsets of the action and observation vectors, for given numbers of agents and slots."""

    def __init__(self, num_agents: int, num_slots: int) -> None:
        self.num_peers = num_agents - 1
        self.num_slots = num_slots

        self.peer_actions_start = len(GlobalAction)
        self.slot_actions_start = self.peer_actions_start + self.num_peers
        self.num_actions = self.slot_actions_start + num_slots * len(SlotAction)

        self.peer_features_start = len(GlobalFeature)
        self.slot_features_start = self.peer_features_start + self.num_peers * len(PeerFeature)
        self.slot_width = len(SlotFeature) + self.num_peers * len(PairFeature)
        self.num_features = self.slot_features_start + num_slots * self.slot_width

    @classmethod
    def of_sizes(cls, num_features: int, num_actions: int) -> "Layout":
        """The layout whose vectors have these lengths."""
        for slots in range(1, (num_actions - len(GlobalAction)) // len(SlotAction) + 1):
            layout = cls(num_actions - len(GlobalAction) - slots * len(SlotAction) + 1, slots)
            if layout.num_features == num_features:
                return layout
        raise InputError(f"no game has {num_features} features and {num_actions} actions")

    def peer_action(self, peer: int) -> int:
        """The integer action that addresses the agent at index `peer` of `peers(view)`."""
        return self.peer_actions_start + peer

    def slot_action(self, kind: SlotAction, slot: int) -> int:
        """The integer action of a given `SlotAction` for a given slot."""
        return self.slot_actions_start + slot * len(SlotAction) + kind

    def split(self, observation: Floats) -> tuple[Floats, Floats, Floats]:
        """Split observations into array views: (..., globals), (..., peers, features), (..., slots, width).

        A slot's row is its `SlotFeature`s, then the `PairFeature`s of each peer.
        """
        batch, peer, slot = observation.shape[:-1], self.peer_features_start, self.slot_features_start
        return (
            observation[..., :peer],
            observation[..., peer:slot].reshape(*batch, self.num_peers, len(PeerFeature)),
            observation[..., slot:].reshape(*batch, self.num_slots, self.slot_width),
        )


@lru_cache(maxsize=4096)
def level(cost: float) -> float:
    """Scale a cost logarithmically for use as a feature: 0 gives 0, 1 gives 0.1, 100 gives 0.67 and 1,000 gives 1."""
    return min(HIGH, log10(1 + cost) / 3)
