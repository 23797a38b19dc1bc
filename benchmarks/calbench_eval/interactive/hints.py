"""The introduction, the help, and a hint before each prompt. Their examples are phrases that the reader knows."""

from calbench_agents.helpers.messages import answers, confirmed, requested_moves
from calbench_env import Ask, Phase, Propose, View
from calbench_eval.interactive.booking import batch_for, booking_line
from calbench_eval.interactive.slips import SlipError
from calbench_eval.interactive.wording import describe_batch, offer

INTRODUCTION = (
    "For each meeting, talk until you agree on a slot, then book it. If an errand is in the way, you pay to move it. "
    "Nobody sees another's calendar. The team scores best if it books every meeting, pays little and reveals little."
)
HELP = """\
While you talk, each line is a message to the meeting's participants:
  Which slots work for you?     ask about all slots
  How about slot 2 or 3?        propose slots
  Slots 2 and 3 work for me     say what you can do
  I can't do slot 3             say what you cannot
  Slot 3 costs me 100           say what you would pay
  Let's go with slot 3          confirm: the others then book it
  Let's move our meeting from slot 2 to slot 4
  @0 Slot 3 works for me        to agent 0 alone
  Enter, or pass                say nothing; talk ends when nobody speaks
After talk:
  3, or slot 3                  book it; an errand there moves to a free slot
  3, move 3 to 5                book it, and choose what moves where
  decline                       book nothing, so the meeting fails
At any time: calendar, help, quit"""


def hint(view: View) -> str:
    if view.phase is Phase.TALK:
        return _talk_hint(view) + " This is your last turn to talk." * (view.sweeps_left == 1)
    if view.phase is Phase.DECISION:
        return f"Talk is over. {_decision_hint(view)}"
    asked = f'Type "{line}" to do as asked, or press' if (line := booking_line(view, None)) else "Press"
    return f"Talk is over, and you may move things to help. {asked} Enter to move nothing."


def _talk_hint(view: View) -> str:
    if (slot := confirmed(view)) is not None:
        if view.is_participant and view.clearing_costs()[slot] is None and slot not in requested_moves(view):
            return f'Slot {slot} is confirmed, but you cannot clear it. Say so: "I can\'t do slot {slot}".'
        return f"Slot {slot} is confirmed. Press Enter to stop talking."
    costs = view.clearing_costs()
    cheapest = sorted((slot for slot, cost in enumerate(costs) if cost is not None), key=lambda slot: costs[slot] or 0)
    if view.is_leader and not view.others:
        return "Press Enter to go on and book it."
    if view.is_leader and cheapest:
        if not view.messages:
            return f'Ask "Which slots work for you?", or reveal less with "How about slot {cheapest[0]}?"'
        return _leader_hint(view)
    for message in reversed(view.inbox):
        if proposed := [said.slot for said in message.statements if isinstance(said, Propose)]:
            first = proposed[0]
            refusal = f'"@{message.sender} I can\'t do slot {first}"'
            if (cost := costs[first]) is None:
                return f"Answer, as in {refusal}."
            answer = f"costs me {cost}" if cost else "works for me"
            return f'Answer, as in "@{message.sender} Slot {first} {answer}" or {refusal}.'
        if Ask() in message.statements and cheapest:
            example, asker = offer(cheapest[:2]), message.sender
            cost_example = f"Slot {cheapest[-1]} costs me {costs[cheapest[-1]]}"
            return f'Answer, as in "{example}" or "{cost_example}". Start with @{asker} to tell only agent {asker}.'
    # A leader that asked about every slot has no more questions, and goes silent if no answer suits it.
    if view.is_participant and cheapest and any(Ask() in message.statements for message in view.messages):
        return "No slot is confirmed yet. Offer more slots, or press Enter to wait. Talk ends when nobody speaks."
    return "Press Enter to wait while the others talk, or say something."


def _leader_hint(view: View) -> str:
    """Suggest the cheapest slot that everyone has accepted, or else the next one to ask about."""
    heard = [answers(view, agent) for agent in view.others]
    totals = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    for costs in heard:
        totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot, 0)) is not None}
    unrefused = sorted(totals, key=totals.__getitem__)
    if accepted := [slot for slot in unrefused if all(slot in costs for costs in heard)]:
        return f'Ask about another slot, or confirm one, as in "Let\'s go with slot {accepted[0]}".'
    if unrefused:
        return f'No slot suits everyone yet. Try one, as in "How about slot {unrefused[0]}?", or confirm one anyway.'
    return 'Every slot is ruled out. Ask to move an earlier meeting (see "help"), or type "pass".'


def _decision_hint(view: View) -> str:
    if (slot := confirmed(view)) is None:
        return "No slot was confirmed. Type a slot's number to book it, or decline."
    try:
        batch = batch_for(view, slot, requested_moves(view))
    except SlipError as slip:
        return f"Slot {slot} was confirmed, but: {slip} Type a booking, or decline."
    return f'Type "{booking_line(view, slot)}" to {describe_batch(view, batch)}.'
