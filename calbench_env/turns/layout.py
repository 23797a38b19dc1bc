"""Where each part of a whole turn, and each feature of its observation, sits in its flat vector."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_env.encoding.layout import Floats, Layout
from calbench_env.errors import InputError, brief

Integers = NDArray[np.integer[Any]]

# A count of sweeps or messages enters the observation as min(count, MAX_COUNT) / COUNT_SCALE.
MAX_COUNT, COUNT_SCALE = 16, 4


class Say(IntEnum):
    """What a turn says to one peer about one slot."""

    NOTHING = 0
    """Says nothing about the slot."""
    PROPOSE = 1
    """Says `Propose`."""
    AVAILABLE = 2
    """Says whether the slot's true or claimed clearing cost exists, as `Available`."""
    COST = 3
    """Says that clearing cost, as `Cost`."""
    SCORE = 4
    """Says the `Score` of that clearing cost."""
    CONFIRM = 5
    """Says `Confirm`."""
    MOVE = 6
    """Says `Move(slot, move_to)` if the slot holds a meeting and `move_to` is another slot, and otherwise nothing."""


class Claim(IntEnum):
    """The clearing cost that an AVAILABLE, COST or SCORE states, with `truthful=False`. `COST_n` claims a cost of n."""

    TRUTH = 0
    """The true clearing cost."""
    CANNOT = 1
    """That the slot cannot be cleared."""
    COST_0 = 2
    COST_1 = 3
    COST_10 = 4
    COST_100 = 5
    COST_1000 = 6


CLAIMED_COSTS: dict[int, int | None] = dict(enumerate((None, 0, 1, 10, 100, 1000), start=Claim.CANNOT))


class TurnPeerFeature(IntEnum):
    """The features that a whole turn's observation adds for each peer. The first three are 0 unless both take part."""

    BEFORE_ME = 0
    """The peer comes before the seat in the speaker order."""
    NEXT = 1
    """The peer speaks right after the seat. The order wraps around."""
    PREVIOUS = 2
    """The peer speaks right before the seat."""
    HEARD_COUNT = 3
    """min(n, 16) / 4, for the n messages of this round from the peer."""
    SAID_COUNT = 4
    """The same for the messages to the peer."""


class TurnPairFeature(IntEnum):
    """The features that a whole turn's observation adds for each pair of a peer and a slot."""

    IN_LAST_HEARD = 0
    """The latest message from the peer names the slot."""
    IN_LAST_SAID = 1
    """The latest message to the peer names the slot."""


class TurnAction(NamedTuple):
    """The parts of an action, as array views."""

    ask: Integers
    """(..., peers): 1 to ask that peer about all its slots."""
    say: Integers
    """(..., peers, slots): a `Say`."""
    claim: Integers | None
    """(..., peers, slots): a `Claim`. None if the layout is truthful."""
    commit: Integers
    """(..., 3): `schedule` (0 declines, else slot + 1), `move_from` (0 for none, else slot + 1) and `move_to`."""


class TurnObservation(NamedTuple):
    """The parts of an observation, as array views."""

    base: Floats
    """(..., features): the integer encoding's observation at the start of a turn."""
    sweep: Floats
    """(..., 1): min(sweep, 16) / 4 in talk, and otherwise 0."""
    peers: Floats
    """(..., peers, `TurnPeerFeature`)."""
    pairs: Floats
    """(..., peers, slots, `TurnPairFeature`)."""


class TurnLayout:
    """The sizes and offsets of a whole turn's action and observation, for given numbers of agents and slots."""

    def __init__(self, num_agents: int, num_slots: int, truthful: bool = True) -> None:
        self.base = Layout(num_agents, num_slots)
        self.num_peers = peers = num_agents - 1
        self.num_slots = num_slots
        self.truthful = truthful

        pairs = peers * num_slots
        self.claim_start = peers + pairs
        self.commit_start = self.claim_start + (0 if truthful else pairs)
        self.nvec: NDArray[np.int64] = np.repeat(
            np.array([2, len(Say), len(Claim), num_slots + 1, num_slots], np.int64),
            [peers, pairs, self.commit_start - self.claim_start, 2, 1],
        )
        """The number of choices for each entry of an action."""

        self.peer_features_start = self.base.num_features + 1
        self.pair_features_start = self.peer_features_start + peers * len(TurnPeerFeature)
        self.num_features = self.pair_features_start + pairs * len(TurnPairFeature)

    def split_action(self, action: Integers) -> TurnAction:
        """Split actions, with any leading batch axes, into array views."""
        pairs = (*action.shape[:-1], self.num_peers, self.num_slots)
        return TurnAction(
            action[..., : self.num_peers],
            action[..., self.num_peers : self.claim_start].reshape(pairs),
            None if self.truthful else action[..., self.claim_start : self.commit_start].reshape(pairs),
            action[..., self.commit_start :],
        )

    def split_observation(self, observation: Floats) -> TurnObservation:
        """Split observations, with any leading batch axes, into array views."""
        peers = (*observation.shape[:-1], self.num_peers)
        sweep, peer, pair = self.base.num_features, self.peer_features_start, self.pair_features_start
        return TurnObservation(
            observation[..., :sweep],
            observation[..., sweep:peer],
            observation[..., peer:pair].reshape(*peers, len(TurnPeerFeature)),
            observation[..., pair:].reshape(*peers, self.num_slots, len(TurnPairFeature)),
        )

    def checked(self, action: object) -> Integers:
        """Return one action as an array, or raise `InputError` if it is not in the space."""
        try:
            array = np.asarray(action)
        except ValueError:  # Rows of different lengths.
            array = np.asarray(None)
        if array.shape != self.nvec.shape or array.dtype.kind not in "iu":
            got = f"{array.dtype} of shape {array.shape}" if isinstance(action, np.ndarray) else brief(action)
            raise InputError(f"a whole turn is an array of {len(self.nvec)} integers, got {got}")
        if (outside := (array < 0) | (array >= self.nvec)).any():
            entry = int(outside.argmax())
            raise InputError(f"entry {entry} of the action is {array[entry]}, outside 0 to {self.nvec[entry] - 1}")
        return array
