"""A whole-turn network's inputs, made from the environment's observations. Training and play share this code.

No input depends on the number of agents or slots: peers are pooled by role, and every slot has the same features.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_agents.learned.vocabulary import ROLES, Integers, Vocabulary
from calbench_env.encoding.layout import Floats, GlobalFeature, PairFeature, PeerFeature, SlotFeature, level
from calbench_env.turns import TurnLayout, TurnPairFeature, TurnPeerFeature

# A slot's features. Those before POSITION depend on the seat's own calendar.
CONTENT = slice(0, 5)
"""Whether it is free, three ramps of its cost (1 to 10, to 100, to 1,000), and whether it cannot be cleared."""
CLOSED = 4
NAMED, NAMED_LAST = slice(5, 7), slice(7, 9)
"""For each role, whether this seat has named the slot to it: in this round, and in its latest message."""
POSITION = 9
_HEARD, _ANSWERS = 4, 5  # How many features follow: of proposals, and of answers and confirmations.

_PAIRS_START, _PER_PAIR = len(SlotFeature), len(PairFeature)
_KNOTS = np.array([level(cost) for cost in (1, 10, 100, 1000)], np.float32)
_RAMP_WIDTHS = np.diff(_KNOTS)
_PLACES = 3  # A seat speaks first, in the middle or last.


class Inputs(NamedTuple):
    """A batch of inputs, with the facts about each observation that are needed to use the outputs."""

    slots: Floats
    """(batch, slots, features)"""
    context: Floats
    """(batch, features)"""
    roles: NDArray[np.bool_]
    """(batch, roles, peers): which participants have each role."""
    rank: Integers
    """The seat's place in the speaker order."""
    talks: NDArray[np.bool_]
    decides: NDArray[np.bool_]


def input_sizes(vocabulary: Vocabulary) -> tuple[int, int]:
    """The numbers of features of a slot and of the context."""
    context = _PLACES * (vocabulary.sweeps + 1) + 3 + 3 * ROLES
    return POSITION + 1 + _HEARD + _ANSWERS * vocabulary.reads_answers, context


def network_inputs(observations: Floats, layout: TurnLayout, vocabulary: Vocabulary) -> Inputs:
    turn = layout.split_observation(observations)
    general, by_peer, by_slot = layout.base.split(turn.base)
    count, (slot_size, context_size) = len(observations), input_sizes(vocabulary)
    attends = by_peer[..., PeerFeature.PARTICIPANT] > 0
    others = attends.sum(1)
    peers = int(others.max())  # Participants come first, and no other peer matters.
    order = turn.peers[:, :peers]
    following = order[..., TurnPeerFeature.NEXT] > 0
    roles = np.concatenate([following[:, None], (attends[:, :peers] & ~following)[:, None]], 1)
    means = (roles / np.maximum(1, roles.sum(2, keepdims=True))).astype(np.float32)

    def by_role(values: Floats) -> Floats:
        """From (batch, peers, slots) to (batch, slots, roles)."""
        pooled: Floats = np.einsum("brp,bpt->brt", means, values).transpose(0, 2, 1)
        return pooled

    def pair(feature: PairFeature) -> Floats:
        start = _PAIRS_START + feature
        return by_slot[..., start : start + peers * _PER_PAIR : _PER_PAIR].transpose(0, 2, 1)

    slots = np.empty((count, layout.base.num_slots, slot_size), np.float32)
    closed = 1 - by_slot[..., SlotFeature.CLEARABLE]
    cost = by_slot[..., SlotFeature.COST] + 2 * closed
    slots[..., 0], slots[..., CLOSED] = cost == 0, closed
    slots[..., POSITION] = 2 * by_slot[..., SlotFeature.POSITION] - 1
    slots[..., 1:CLOSED] = np.minimum(np.maximum((cost[..., None] - _KNOTS[:-1]) / _RAMP_WIDTHS, 0), 1)
    slots[..., NAMED] = by_role(np.maximum(pair(PairFeature.PROPOSED), pair(PairFeature.TOLD)))
    slots[..., NAMED_LAST] = by_role(turn.pairs[:, :peers, :, TurnPairFeature.IN_LAST_SAID])
    heard = [pair(PairFeature.PROPOSED_TO_ME), turn.pairs[:, :peers, :, TurnPairFeature.IN_LAST_HEARD]]
    if vocabulary.reads_answers:
        heard += [pair(PairFeature.ANSWER), pair(PairFeature.COST)]
        slots[..., -1] = by_slot[..., SlotFeature.CONFIRMED]
    for index, values in enumerate(heard):
        slots[..., POSITION + 1 + ROLES * index : POSITION + 1 + ROLES * (index + 1)] = by_role(values)

    # The context: a one-hot of the sweep and the seat's place, 3 features of the meeting, and 3 for each role.
    rank = order[..., TurnPeerFeature.BEFORE_ME].sum(1).astype(np.int64)
    sweep = np.rint(4 * turn.sweep[:, 0]).astype(np.int64)
    taking_part = general[:, GlobalFeature.PARTICIPANT] > 0
    talks = taking_part & (general[:, GlobalFeature.TALK] > 0) & (sweep < vocabulary.sweeps)
    place = np.where(rank == 0, 0, np.where(rank == others, 2, 1))
    context = np.zeros((count, context_size), np.float32)
    context[np.arange(count), _PLACES * np.where(talks, sweep, vocabulary.sweeps) + place] = 1
    news = [by_peer[:, :peers, PeerFeature.IN_INBOX], by_peer[:, :peers, PeerFeature.ASKED_ME]]
    news.append(2 * order[..., TurnPeerFeature.HEARD_COUNT])
    context[:, -3 * ROLES - 3 : -3 * ROLES] = np.array([rank / np.maximum(1, others), others < 2, others > 2]).T
    context[:, -3 * ROLES :] = (means @ np.concatenate([each[..., None] for each in news], 2)).reshape(count, -1)
    return Inputs(slots, context, roles, rank, talks, taking_part & (general[:, GlobalFeature.DECISION] > 0))
