"""What a strict leader needs of a follower.

Partners follow anyone's `Confirm`, and carry on when a question goes unanswered. A network that met only them would
learn to take over or to keep silent, and then fail with the many leaders who allow neither.
"""

from calbench_agents.learned.roles import slot_at
from calbench_env.encoding import GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.turns import Say
from calbench_env.vector.arrays import Array
from calbench_env.vector.numba_adapter import compiled

_LEADER_ASKED = len(GlobalFeature) + int(PeerFeature.ASKED_ME)  # The leader is peer 0.
_PAIRS, _CONFIRM, _MOVE = len(SlotFeature), int(Say.CONFIRM), int(Say.MOVE)


@compiled
def fails_the_leader(observation: Array, peers: int, slots: int, action: Array) -> bool:
    """Whether a follower that was asked takes over in this turn, or has just been sent a slot that it never named."""
    if observation[GlobalFeature.LEADER.value] or not observation[GlobalFeature.PARTICIPANT.value]:
        return False
    is_led = False
    for slot in range(slots):
        at = slot_at(peers, slot)
        pair = at + _PAIRS
        asked = observation[_LEADER_ASKED] + observation[pair + PairFeature.PROPOSED_TO_ME.value] > 0
        named = observation[pair + PairFeature.TOLD.value] + observation[pair + PairFeature.PROPOSED.value] > 0
        is_new = observation[at + SlotFeature.CONFIRMED.value] * observation[at + SlotFeature.IN_INBOX.value] > 0
        if asked and is_new and not named:
            return True
        is_led |= asked
    takes_over = False
    for said in action[peers : peers + peers * slots]:
        takes_over |= is_led and said in (_CONFIRM, _MOVE)
    return takes_over
