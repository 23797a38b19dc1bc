"""SD-MAP: one proposal at a time, answered yes or no. A larger meeting may bump a smaller one."""

from collections.abc import Iterator, Sequence

from calbench_agents.baselines.base import Baseline
from calbench_agents.helpers.messages import answers, confirmed
from calbench_env import Available, Confirm, Meeting, Move, Propose, Send, Statement, View

# Once a bumped meeting has a new slot, the yes, the confirm and the move can take this many more sweeps.
_SWEEPS_TO_SETTLE = 4


class SdMap(Baseline):
    """The leader proposes its clearable slots, lowest first, and confirms the first that all accept.

    An agent whose proposed slot holds a smaller meeting passes the proposal to that meeting's leader, and says
    yes once that one has found it a new slot. The `move` goes out only after the `confirm`, so a proposal that
    fails leaves nothing to take back, and the round's leader need not know about bumping at all.
    """

    @staticmethod
    def answer(slot: int, cost: int | None) -> Statement:
        return Available(slot, cost is not None)

    def lead(self, view: View) -> int | list[Statement]:
        slot, accepted = _candidate(view, view.others)
        if slot is None:
            return []
        return slot if accepted else [Propose(slot)]

    def replies(self, view: View) -> list[Send]:
        bumps = list(_bumps(view))
        pending = {(asker, Available(slot, False)) for asker, slot, _ in bumps}
        sends = [
            Send(send.to, [answer for answer in send.statements if (send.to[0], answer) not in pending])
            for send in super().replies(view)
        ]
        for asker, slot, meeting in bumps:
            handle = _relocate if meeting.leader == view.agent else _pass_on
            sends += handle(view, asker, slot, meeting)
        return sends

    def moves(self, view: View) -> dict[int, int]:
        moves = super().moves(view)
        for _, slot, meeting in _bumps(view):  # A meeting of one has nobody to send its `move` to.
            if len(meeting.participants) == 1 and slot == confirmed(view):
                target, _ = _candidate(view, ())
                moves |= {} if target is None else {slot: target}
        return moves


def _candidate(view: View, agents: Sequence[int]) -> tuple[int | None, bool]:
    """The lowest clearable slot that is still in play with these agents, and whether all have accepted it."""
    heard = [answers(view, agent) for agent in agents]
    for slot, cost in enumerate(view.clearing_costs()):
        if cost is not None and all(costs.get(slot, 0) is not None for costs in heard):
            return slot, all(slot in costs for costs in heard)
    return None, False


def _bumps(view: View) -> Iterator[tuple[int, int, Meeting]]:
    """Each live, lone proposal to this agent of a slot that holds a smaller meeting: proposer, slot and meeting."""
    leader, live = view.meeting.leader, confirmed(view)
    proposals = [
        (message.sender, slots)
        for message in view.messages
        if message.sender != view.agent
        and (slots := [statement.slot for statement in message.statements if type(statement) is Propose])
    ]
    if live is None:  # Whatever the leader proposed before its latest slot, it has given up.
        live = next((slots[0] for sender, slots in reversed(proposals) if sender == leader), None)
    for sender, (slot, *rest) in proposals:
        item = view.calendar[slot]
        if rest or live not in (None, slot) or not isinstance(item, Meeting):
            continue
        from_leader = sender == leader and view.is_participant and sender not in item.participants
        passed_on = view.agent == item.leader != leader and sender in set(item.participants) & set(view.others)
        if len(item.participants) < len(view.meeting.participants) and (from_leader or passed_on):
            yield sender, slot, item


def _pass_on(view: View, asker: int, slot: int, meeting: Meeting) -> list[Send]:
    """As an attendee of the smaller meeting: go between the two leaders."""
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
    """As the leader of the smaller meeting: find it a new slot, and move it there if its old one is confirmed."""
    attendees = meeting.participants[1:]
    target, accepted = _candidate(view, attendees)
    if target is not None and accepted:
        sends = [Send((asker,), [Available(slot, True)])]
        return [*sends, Send(attendees, [Move(slot, target)])] if confirmed(view) == slot else sends
    if target is not None and view.sweeps_left > _SWEEPS_TO_SETTLE:
        return [Send(attendees, [Propose(target)])]
    return [Send((asker,), [Available(slot, False)])]
