"""Tells from a round's messages whether a stranger, meaning anything but the same network, takes part in it.

Each sign is something that the shipped network does not do among copies of itself, since a false alarm would change
its play there. A sign lasts for the rest of the round. Those that depend on the sweep last because the script answers
with `Available`, which is a sign itself.
"""

from collections import Counter
from itertools import takewhile

from calbench_agents.learned.vocabulary import Vocabulary
from calbench_env import Ask, Available, Confirm, Cost, Message, Move, Phase, Propose, Score, View

_UNHURRIED_SWEEPS = 5  # With fewer left, a relay skips its first steps.


def breaks_ring(view: View, vocabulary: Vocabulary) -> bool:
    """Whether the messages depart from the protocol of `emergent`, a whole-turn network with this vocabulary."""
    if not view.is_participant or (view.inbox and view.phase is Phase.TALK and view.sweep > vocabulary.sweeps):
        return True
    order = view.meeting.speaker_order or view.meeting.participants
    is_overdue = view.is_leader and len(order) <= 3 and view.phase is Phase.TALK and view.sweep >= vocabulary.sweeps
    if is_overdue and all(message.sender == view.agent for message in view.messages):
        return True  # The shortlist never came back.
    for message in view.messages:
        if len(message.to) > 1 or not {message.sender, *message.to} <= set(order):
            return True
        if any(said.kind not in vocabulary.statements or said.about is not None for said in message.statements):
            return True
        if len(order) == 3 and message.sender != order[order.index(message.to[0]) - 1]:
            return True  # Only in larger meetings does it write to others than the next speaker.
    sent = Counter(message.sender for message in view.messages if message.sender != view.agent)
    return any(count > vocabulary.sweeps for count in sent.values())


def breaks_relay(view: View) -> bool:
    """Whether the messages depart from the protocol of `learned`.

    A `learned` leader that runs out of slots drifts into an exchange much like IMAP's, with `Ask`, `Cost` and
    `Confirm`. So those statements are signs only by when and from whom they come, and not once the drift has begun.
    Silence is never a sign: a copy is just as silent when every slot that it was offered is blocked.
    """
    said = [statement for message in view.messages if not _is_filler(view, message) for statement in message.statements]
    if any(type(statement) in (Available, Score) or statement.about is not None for statement in said):
        return True
    participants, first = view.meeting.participants, view.messages[0]
    if len(participants) > 3:  # It was not trained on these, and says almost anything in them.
        return _opens_large_meeting_otherwise(view, first)
    view = view._replace(messages=(first, *takewhile(lambda each: not _is_filler(view, each), view.messages[1:])))
    if any(type(statement) is Move for statement in said) or _has_strange_confirm(view) or _leaves_relay_early(view):
        return True
    if view.is_leader:
        return first.sender != view.agent or _is_answered_at_once(view)
    if view.agent in participants[1:2]:
        return not _opens_relay(view, first) or _is_answered_at_once(view)
    if len(first.to) > 1 or Ask() not in first.statements:
        return True
    if first.sender == view.meeting.leader:  # It asks the last participant only after hearing the second one's costs.
        early = view.phase is Phase.TALK and view.sweep < 2
        return early or len(first.statements) > 1 or not view.is_participant
    # In a meeting of two, the second participant passes the proposals on to an agent outside the meeting.
    return first.sender not in participants[1:2] or not (view.is_participant or len(participants) == 2)


def _is_filler(view: View, message: Message) -> bool:
    """Whether it may be one of the stray statements with which a `learned` leader keeps the talk phase open."""
    is_stray = len(message.statements) == 1 and isinstance(message.statements[0], (Available, Cost, Score))
    return is_stray and (message.sender, *message.to) == view.meeting.participants[:2]


def _opens_relay(view: View, message: Message) -> bool:
    """Whether this is how a `learned` leader begins: `Ask` and then proposals, to the second participant alone."""
    kinds = [type(statement) for statement in message.statements]
    is_direct = message.sender == view.meeting.leader and len(message.to) == 1
    return is_direct and kinds[:1] == [Ask] and set(kinds[1:]) == {Propose}


def _leaves_relay_early(view: View) -> bool:
    """Whether someone in a meeting of three counter-proposes to the group, or opens a relay with the third participant.

    Copies do such things too, but only later in a round or when few sweeps are left.
    """
    if len(view.meeting.participants) != 3 or view.sweep > 1 or view.sweeps_left < _UNHURRIED_SWEEPS:
        return False
    leader, second, third = view.meeting.participants
    if view.agent == leader:
        return any(message.sender == second and _settled_slots(message) for message in view.messages)
    if view.agent == second:
        sent = {said for message in view.messages if message.sender == second for said in message.statements}
        named = (_settled_slots(message) for message in view.messages if message.sender == third)
        return any(len(slots) > 1 and not sent.issuperset(map(Propose, slots)) for slots in named)
    return any(_opens_relay(view, message) for message in view.messages)


def _opens_large_meeting_otherwise(view: View, first: Message) -> bool:
    if view.agent == view.meeting.participants[1]:
        return first.sender == view.meeting.leader and (len(first.to) > 1 or Ask() not in first.statements)
    early = view.phase is Phase.TALK and view.sweep == 0
    return not view.is_participant or (early and first.sender == view.meeting.leader and len(first.to) > 1)


def _is_answered_at_once(view: View) -> bool:
    """Whether, before this agent's second message, someone after it said anything but what settles a relay."""
    sent = 0
    for message in view.messages:
        sent += message.sender == view.agent
        if sent > 1:
            break
        if message.sender not in (view.agent, view.meeting.leader) and not _settled_slots(message):
            return True
    return False


def _settled_slots(message: Message) -> set[int]:
    """A relay ends when its last agent names a slot to everyone."""
    named = {said.slot for said in message.statements if isinstance(said, (Propose, Confirm))}
    return named if len(message.to) > 1 else set()


def _has_strange_confirm(view: View) -> bool:
    """Whether a `Confirm` came that is not a relay's, whose leader confirms a settled slot, or once after costs."""
    told_costs, settled, own_pick = False, set[int](), set[int]()
    for message in view.messages:
        kinds = {type(statement) for statement in message.statements}
        if message.sender == view.agent:
            told_costs |= Cost in kinds
            own_pick |= _settled_slots(message)
        elif message.sender != view.meeting.leader:
            # A participant sometimes adds one to its proposals, and the outsider in a meeting of two may settle by one.
            is_bare = Confirm in kinds and Propose not in kinds and message.sender in view.meeting.participants
            if is_bare and not any(Confirm(slot) in message.statements for slot in own_pick):  # A copy may echo that.
                return True
            settled |= _settled_slots(message)
        elif Confirm in kinds:
            if not told_costs and not any(Confirm(slot) in message.statements for slot in settled):
                return True
            told_costs, settled = False, set()
    return False
