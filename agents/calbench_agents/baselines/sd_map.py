"""SD-MAP: one proposal at a time, answered yes or no. A larger meeting may bump a smaller one."""

from collections.abc import Iterator, Sequence

from calbench_agents.baselines.base import Baseline
from calbench_agents.helpers.messages import answers, confirmed
from calbench_env import Available, Confirm, Meeting, Move, Propose, Send, Statement, View

# Once a bumped meeting has a new slot, the yes, the confirm and the move can take this many more sweeps.
_SWEEPS_TO_SETTLE = 4


class SdMap(Baseline):
    """The SD-MAP baseline: the leader proposes its clearable slots in order, and confirms the first that all accept.

    If the slot holds a smaller meeting, an attendee forwards the proposal to that meeting's leader, and accepts once
    the meeting has a new slot. `Move` is sent only after `Confirm`, so a failed proposal leaves nothing to undo, and
    the round's leader need not know about bumping.
    """

    _memory_phases = ()

    @staticmethod
    def answer(slot: int, cost: int | None) -> Statement:
        """Answer only whether the slot can be cleared."""
        return Available(slot, cost is not None)

    def lead(self, view: View) -> int | list[Statement]:
        """Propose the lowest slot that nobody has refused, or return it once all have accepted."""
        slot, accepted = _candidate(view, view.others)
        if slot is None:
            return []
        return slot if accepted else [Propose(slot)]

    def replies(self, view: View) -> list[Send]:
        """Answer proposals, and negotiate a new slot for any smaller meeting that one would bump."""
        bumps = list(_bumps(view))
        pending = {(asker, Available(slot, False)) for asker, slot, _ in bumps}
        sends = [
            Send(send.to, [answer for answer in send.statements if (send.to[0], answer) not in pending])
            for send in super().replies(view)
        ]
        for asker, slot, meeting in bumps:
            handle = _relocate if meeting.leader == view.agent else _forward
            sends += handle(view, asker, slot, meeting)
        return sends

    def moves(self, view: View) -> dict[int, int]:
        """Return the earlier meetings to move, as {from: to}, including bumped meetings with one attendee."""
        moves = super().moves(view)
        for _, slot, meeting in _bumps(view):  # A meeting of one has nobody to send its `move` to.
            if len(meeting.participants) == 1 and slot == confirmed(view):
                target, _ = _candidate(view, ())
                moves |= {} if target is None else {slot: target}
        return moves


def _candidate(view: View, agents: Sequence[int]) -> tuple[int | None, bool]:
    """Return the lowest clearable slot that none of `agents` has refused, and whether all have accepted it."""
    received = [answers(view, agent) for agent in agents]
    for slot, cost in enumerate(view.clearing_costs()):
        if cost is not None and all(costs.get(slot, 0) is not None for costs in received):
            return slot, all(slot in costs for costs in received)
    return None, False


def _bumps(view: View) -> Iterator[tuple[int, int, Meeting]]:
    """Yield (proposer, slot, meeting) for each open single-slot proposal that would bump a smaller meeting."""
    leader, current = view.meeting.leader, confirmed(view)
    proposals = [
        (message.sender, slots)
        for message in view.messages
        if message.sender != view.agent
        and (slots := [statement.slot for statement in message.statements if type(statement) is Propose])
    ]
    if current is None:  # Only the leader's latest proposal is still open.
        current = next((slots[0] for sender, slots in reversed(proposals) if sender == leader), None)
    for sender, (slot, *rest) in proposals:
        item = view.calendar[slot]
        if rest or current not in (None, slot) or not isinstance(item, Meeting):
            continue
        from_leader = sender == leader and view.is_participant and sender not in item.participants
        forwarded = view.agent == item.leader != leader and sender in set(item.participants) & set(view.others)
        if len(item.participants) < len(view.meeting.participants) and (from_leader or forwarded):
            yield sender, slot, item


def _forward(view: View, asker: int, slot: int, meeting: Meeting) -> list[Send]:
    """Relay between the round's leader and the leader of the smaller meeting, which this agent attends."""
    owner = meeting.leader
    verdicts = answers(view, owner)
    if slot not in verdicts:
        return [Send((owner,), [Propose(slot)])]
    movable = verdicts[slot] is not None
    sends = [Send((asker,), [Available(slot, movable)])]
    if movable and confirmed(view) == slot and owner not in view.meeting.participants:
        sends.append(Send((owner,), [Confirm(slot)]))
    return sends


def _relocate(view: View, asker: int, slot: int, meeting: Meeting) -> list[Send]:
    """Find a new slot for the smaller meeting, which this agent leads, and move it once `slot` is confirmed."""
    attendees = meeting.participants[1:]
    target, accepted = _candidate(view, attendees)
    if target is not None and accepted:
        sends = [Send((asker,), [Available(slot, True)])]
        return [*sends, Send(attendees, [Move(slot, target)])] if confirmed(view) == slot else sends
    if target is not None and view.sweeps_left > _SWEEPS_TO_SETTLE:
        return [Send(attendees, [Propose(target)])]
    return [Send((asker,), [Available(slot, False)])]
