"""What a strict leader needs of a follower.

Partners follow anyone's `Confirm`, and ask again when a question goes unanswered. A network that met only them would
learn to take over or to keep silent, and then fail with the many leaders who allow neither.
"""

from calbench_agents.learned.roles import is_bookable, slot_at
from calbench_env.encoding import GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.turns import Say
from calbench_env.vector.arrays import Array
from calbench_env.vector.numba_adapter import compiled

_LEADER_ASKED = len(GlobalFeature) + int(PeerFeature.ASKED_ME)  # The leader is peer 0.
_PAIRS, _CONFIRM, _MOVE = len(SlotFeature), int(Say.CONFIRM), int(Say.MOVE)
_ANSWERS = int(Say.AVAILABLE), int(Say.COST), int(Say.SCORE)


@compiled
def lapse(observation: Array, peers: int, slots: int, action: Array) -> float:
    """For a follower's turn of talk: 1 if it takes over once asked, and else the share of questions left unanswered.

    An `Ask` is a question about each slot, and a `Propose` about one. They need no answer once a slot that the seat
    can book is confirmed.
    """
    if observation[GlobalFeature.LEADER.value] or not observation[GlobalFeature.PARTICIPANT.value]:
        return 0.0
    asked, unanswered, is_settled = 0, 0, False
    for slot in range(slots):
        at = slot_at(peers, slot)
        is_settled |= observation[at + SlotFeature.CONFIRMED.value] > 0 and is_bookable(observation, at)
        if observation[_LEADER_ASKED] or observation[at + _PAIRS + PairFeature.PROPOSED_TO_ME.value]:
            asked += 1
            unanswered += not observation[at + _PAIRS + PairFeature.TOLD.value] and action[peers + slot] not in _ANSWERS
    for said in action[peers : peers + peers * slots]:
        if asked and said in (_CONFIRM, _MOVE):
            return 1.0
    return 0.0 if is_settled else unanswered / max(1, asked)
