"""The script that plays a round with a stranger (anything but the same network) in it, and the signs of a stranger.

The script can take over at any turn, and keeps no state. It answers and leads much as IMAP does. To an agent that may
be a copy still in its own protocol, it also says `Available` about one slot. Neither network says that, so the copy
switches to the script too.

Each sign is something that the shipped network does not do among copies of itself, since a false alarm would change
its play there. A sign lasts for the rest of the round. Those that depend on the sweep last because the script answers
with `Available`, which is a sign itself.
"""

from collections import Counter
from itertools import takewhile

from calbench_agents import free_text, helpers
from calbench_agents.helpers import can_book, confirmed, requested_moves, without_repeats
from calbench_agents.learned.network import Vocabulary
from calbench_env import Ask, Available, Confirm, Cost, Message, Move, Phase, Propose, Score, Send, Turn, View

_PROPOSALS_AT_ONCE = 3
_UNHURRIED_SWEEPS = 5  # With fewer left, a relay skips its first steps.


def scripted_turn(view: View) -> Turn:
    """Answer, follow and lead during the talk phase, then book the agreed slot and carry out the requested moves."""
    if view.phase is not Phase.TALK:
        slot = confirmed(view)
        return helpers.book_what_fits(view, _last_proposed(view) if slot is None else slot, requested_moves(view))
    sends = _replies(view)
    if again := free_text.ask_again(view):
        return sends + again
    if view.is_participant and view.others:
        sends += _lead(view) if view.is_leader else _follow(view, sends)
    return sends


def _replies(view: View) -> list[Send]:
    """Answer every question of the round, including those that the network let pass, and refuse a hopeless slot."""
    received = tuple(message for message in view.messages if message.sender != view.agent)
    asked, costs = helpers.questions(view._replace(inbox=received)), view.clearing_costs()
    if (latest := _latest_confirm(view)) and latest.sender != view.agent and view.is_participant:
        slot = confirmed(view)
        if slot is not None and not can_book(view, slot, requested_moves(view)):
            asked[latest.sender] = sorted({slot, *asked.get(latest.sender, ())})
    sends = [Send((agent,), [Cost(slot, costs[slot]) for slot in slots]) for agent, slots in asked.items()]
    return [_with_available(view, send) for send in without_repeats(view, sends)]


def _with_available(view: View, send: Send) -> Send:
    first = send.statements[0]
    if not isinstance(first, Cost) or _has_said_available(view, send.to[0]):
        return send
    return Send(send.to, [Available(first.slot, first.value is not None), *send.statements])  # The later answer counts.


def _follow(view: View, replies: list[Send]) -> list[Send]:
    """Write to those who may not know of the stranger."""
    leader, second = view.meeting.participants[:2]
    latest, slot = _latest_confirm(view), confirmed(view)
    if latest and slot is not None:
        missed_leader = latest.sender not in (leader, view.agent) and leader not in latest.to
        return [_confirm((leader,), slot)] if missed_leader and can_book(view, slot, requested_moves(view)) else []
    # Sent to the second participant alone, `Ask` and proposals look like a relay's opening, which gets no answer.
    first = view.messages[0]
    proposed = [said.slot for said in first.statements if isinstance(said, Propose)]
    if view.agent in view.meeting.participants[2:3] and (first.sender, first.to) == (leader, (view.agent,)):
        informed = _has_said_available(view, second) or any(second in send.to for send in replies)
        if proposed and first.statements[0] == Ask() and not informed:
            return [Send((second,), [Available(proposed[0], view.clearing_costs()[proposed[0]] is not None)])]
    return []


def _lead(view: View) -> list[Send]:
    """Ask for all costs, and confirm the cheapest slot. Anyone's `Confirm` stands unless it cannot work."""
    heard = [helpers.answers(view, agent) for agent in view.others]
    latest, slot = _latest_confirm(view), confirmed(view)
    if latest and slot is not None and can_book(view, slot, requested_moves(view)):
        if latest.sender != view.agent:
            return [] if set(view.others) <= {latest.sender, *latest.to} else [_confirm(view.others, slot)]
        echoed = any(message.sender != view.agent and Confirm(slot) in message.statements for message in view.messages)
        if echoed or all(costs.get(slot, 0) is not None for costs in heard):
            return []

    totals = helpers.unrefused_costs(view, heard)
    unrefused = sorted(totals, key=totals.__getitem__)
    accepted = [slot for slot in unrefused if all(slot in costs for costs in heard)]
    if not unrefused:
        return free_text.keep_looking(view)
    if view.sweeps_left > 1 and not (accepted and totals[accepted[0]] == totals[unrefused[0]]):
        if without_repeats(view, [Send(view.others, [Ask()])]):
            in_relay = not heard[0] and not without_repeats(view, [Send(view.others[:1], [Ask()])])
            return [Send(view.others, [Ask(), Available(unrefused[0], True)] if in_relay else [Ask()])]
        # Some teammates answer only proposals. If they ignore the best one too, it is confirmed unanswered.
        if not accepted and without_repeats(view, [Send(view.others, [Propose(unrefused[0])])]):
            return without_repeats(view, [Send(view.others, [*map(Propose, unrefused[:_PROPOSALS_AT_ONCE])])])
    return [_confirm(view.others, (accepted or unrefused)[0])]


def _confirm(to: tuple[int, ...], slot: int) -> Send:
    return Send(to, [Available(slot, True), Confirm(slot)])


def _latest_confirm(view: View) -> Message | None:
    return next((message for message in reversed(view.messages) if Confirm in map(type, message.statements)), None)


def _has_said_available(view: View, agent: int) -> bool:
    sent = (message for message in view.messages if message.sender == view.agent and agent in message.to)
    return any(Available in map(type, message.statements) for message in sent)


def _last_proposed(view: View) -> int | None:
    """The best guess when nobody confirmed: the lowest slot of the latest proposals that this agent can clear."""
    costs = view.clearing_costs()
    for message in reversed(view.messages):
        proposed = [said.slot for said in message.statements if type(said) is Propose]
        if slots := [slot for slot in proposed if costs[slot] is not None]:
            return min(slots)
    return None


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
