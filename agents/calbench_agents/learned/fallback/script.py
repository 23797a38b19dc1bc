"""The script that plays a round with a stranger in it. It can take over at any turn, and keeps no state.

It answers and leads much as IMAP does. To an agent that may be a copy still in its own protocol, it also says
`Available` about one slot. Neither network says that, so the copy switches to the script too.
"""

from calbench_agents.helpers.asking_again import ask_again, keep_looking
from calbench_agents.helpers.booking import book_what_fits
from calbench_agents.helpers.messages import answers, confirmed, questions, requested_moves, without_repeats
from calbench_env import Ask, Available, Confirm, Cost, Message, Phase, Propose, Send, Turn, View

_PROPOSALS_AT_ONCE = 3


def scripted_turn(view: View) -> Turn:
    """Answer, follow and lead during the talk phase, then book the agreed slot and carry out the requested moves."""
    if view.phase is not Phase.TALK:
        slot = confirmed(view)
        return book_what_fits(view, _last_proposed(view) if slot is None else slot, requested_moves(view))
    sends = _replies(view)
    if again := ask_again(view):
        return sends + again
    if view.is_participant and view.others:
        sends += _lead(view) if view.is_leader else _follow(view, sends)
    return sends


def _replies(view: View) -> list[Send]:
    """Answer every question of the round, including those that the network let pass, and refuse a hopeless slot."""
    received = tuple(message for message in view.messages if message.sender != view.agent)
    asked, costs = questions(view._replace(inbox=received)), view.clearing_costs()
    if (latest := _latest_confirm(view)) and latest.sender != view.agent and view.is_participant:
        slot = confirmed(view)
        if slot is not None and not _can_book(view, slot):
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
        return [_confirm((leader,), slot)] if missed_leader and _can_book(view, slot) else []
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
    heard = [answers(view, agent) for agent in view.others]
    latest, slot = _latest_confirm(view), confirmed(view)
    if latest and slot is not None and _can_book(view, slot):
        if latest.sender != view.agent:
            return [] if set(view.others) <= {latest.sender, *latest.to} else [_confirm(view.others, slot)]
        if all(costs.get(slot, 0) is not None for costs in heard) or _confirmed_by_another(view, slot):
            return []

    totals = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    for costs in heard:
        totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot, 0)) is not None}
    unrefused = sorted(totals, key=totals.__getitem__)
    accepted = [slot for slot in unrefused if all(slot in costs for costs in heard)]
    if not unrefused:
        return keep_looking(view)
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


def _can_book(view: View, slot: int) -> bool:
    return bool(book_what_fits(view._replace(phase=Phase.DECISION), slot, requested_moves(view)))


def _latest_confirm(view: View) -> Message | None:
    confirming = (each for each in reversed(view.messages) if any(type(said) is Confirm for said in each.statements))
    return next(confirming, None)


def _confirmed_by_another(view: View, slot: int) -> bool:
    return any(message.sender != view.agent and Confirm(slot) in message.statements for message in view.messages)


def _has_said_available(view: View, agent: int) -> bool:
    sent = (message for message in view.messages if message.sender == view.agent and agent in message.to)
    return any(type(said) is Available for message in sent for said in message.statements)


def _last_proposed(view: View) -> int | None:
    """The best guess when nobody confirmed: the lowest slot of the latest proposals that this agent can clear."""
    costs = view.clearing_costs()
    for message in reversed(view.messages):
        if slots := [
            said.slot for said in message.statements if type(said) is Propose and costs[said.slot] is not None
        ]:
            return min(slots)
    return None
