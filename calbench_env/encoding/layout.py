"""Where each action and each feature sits in its flat vector.

Both vectors have the same three parts: global entries, a block for each peer, and a block for each slot.
"""

from enum import IntEnum
from functools import lru_cache
from math import log10

import numpy as np
from numpy.typing import NDArray

from calbench_env.errors import InputError
from calbench_env.rules.view import View

Floats = NDArray[np.float32]
Mask = NDArray[np.int8]

LOW, HIGH = -1.0, 4.0


class GlobalAction(IntEnum):
    """The integer actions that name no peer or slot."""

    END = 0
    ASK = 1
    TO_PARTICIPANTS = 2


class SlotAction(IntEnum):
    """The kinds of integer action that exist once for each slot."""

    PROPOSE = 0
    YES = 1
    NO = 2
    COST = 3
    SCORE = 4
    CONFIRM = 5
    TO_ATTENDEES = 6
    PICK = 7
    DROP = 8
    SCHEDULE = 9


class GlobalFeature(IntEnum):
    """The features at the start of an observation, which describe the round and the turn."""

    TALK = 0
    VOLUNTARY = 1
    DECISION = 2
    MY_TURN = 3
    PARTICIPANT = 4
    LEADER = 5
    ROUND = 6
    FIRST_SWEEP = 7
    SWEEPS_LEFT = 8
    MEETING_SIZE = 9
    FREE_SHARE = 10
    MEAN_COST = 11
    PAID = 12
    LAST_RESULT = 13
    REJECTED = 14
    ADDRESSED = 15
    MESSAGE_OPEN = 16
    MESSAGES_USED = 17
    HOLDING = 18


class PeerFeature(IntEnum):
    """The features that an observation has for each peer (each other agent)."""

    PARTICIPANT = 0
    LEADER = 1
    HEARD_FROM = 2
    IN_INBOX = 3
    ASKED_ME = 4
    SPOKEN_TO = 5
    ASKED = 6
    ADDRESSED = 7


class SlotFeature(IntEnum):
    """The features that an observation has for each slot."""

    POSITION = 0
    FREE = 1
    ERRAND = 2
    BLOCKED = 3
    MEETING = 4
    COST = 5
    CLEARABLE = 6
    MEETING_SIZE = 7
    MEETING_OVERLAP = 8
    MEETING_LEADER = 9
    ANSWERED = 10
    REFUSED = 11
    TOTAL_COST = 12
    IN_INBOX = 13
    CONFIRMED = 14
    MOVE_FROM = 15
    MOVE_TO = 16
    IN_MESSAGE = 17
    HELD = 18
    HELD_TARGET = 19
    VACATED = 20
    FILLED = 21


class PairFeature(IntEnum):
    """The features that an observation has for each pair of a slot and a peer."""

    ANSWER = 0
    COST = 1
    PROPOSED_TO_ME = 2
    PROPOSED = 3
    TOLD = 4
    ATTENDS = 5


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
        """The integer action of a given kind for a given slot."""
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


def peers(view: View) -> tuple[int, ...]:
    """The other agents in the order that observations and actions use: participants, then the rest, each ascending.

    This order lets one network play any seat. Peer 0 is the leader, unless the seat itself is.
    """
    participants = view.meeting.participants
    return view.others + tuple(
        [agent for agent in range(view.num_agents) if agent != view.agent and agent not in participants]
    )


@lru_cache(maxsize=4096)
def level(cost: float) -> float:
    """Scale a cost logarithmically for use as a feature: 0 gives 0, 1 gives 0.1, 100 gives 0.67 and 1,000 gives 1."""
    return min(HIGH, log10(1 + cost) / 3)
