"""The person's turns in talk: a typed line becomes a message. Every example is a phrase that the reader knows."""

import re
from collections.abc import Collection, Sequence

from calbench_agents.helpers.messages import answers, confirmed, questions, requested_moves
from calbench_env import Ask, Confirm, Message, Move, Send, Statement, View
from calbench_env.errors import brief
from calbench_env.text.wording import summary
from calbench_env.words.reader import read_round
from calbench_eval.interactive.booking import Choice, SlipError, parse_booking, require_slot
from calbench_eval.interactive.terminal import names

_AGENT = r"(?:agent[ _]?)?\d+"
_ADDRESS = re.compile(
    rf"@ ?{_AGENT}(?:(?:,|,? ?@){_AGENT})*\b[:,]?|(?:to |(?=agent)){_AGENT}(?:(?:, ?| and ){_AGENT})* ?:", re.IGNORECASE
)


def read_message(view: View, line: str, models: Collection[int]) -> Choice:
    """`models` are the seats that read text themselves. The others follow it through the offline reader."""
    if parse_booking(view, line):
        raise SlipError(f"Booking and moving come after talk. {talk_hint(view)}")
    address = _ADDRESS.match(line)
    text = line[address.end() :].strip() if address else line
    if not text or (address is None and line.startswith("@")):
        raise SlipError('Put an agent\'s number after the @, and then the message, as in "@2 How about slot 0?"')
    for digits in re.findall(r"\bslots? (\d+)", text, re.IGNORECASE):
        require_slot(view, digits)
    to = _recipients(view, address[0]) if address else _default_recipients(view, text)

    turn, sent = [Send(to, text=text)], f"Sent to {names(to, view.agent)}."
    if statements := _understood(view, to, text):
        return Choice(turn, f"{sent} Understood as: {' '.join(summary(statements))}", _hopeless(view, statements))
    sent += " The offline reader understood nothing in it, so only a language model can act on it."
    if any(agent in models for agent in to):
        return Choice(turn, sent)
    doubt = "Not sent: your teammates would understand nothing in that. Name the slots that you mean."
    return Choice(turn, sent, f"{doubt} {talk_hint(view)}")


def _recipients(view: View, address: str) -> tuple[int, ...]:
    agents = sorted(set(map(int, re.findall(r"\d+", address))))
    if agents[-1] >= view.num_agents:
        raise SlipError(f"There is no agent {brief(agents[-1])}. The agents are 0 to {view.num_agents - 1}.")
    if view.agent in agents:
        raise SlipError(f"You are agent {view.agent}, and cannot write to yourself.")
    return tuple(agents)


def _default_recipients(view: View, text: str) -> tuple[int, ...]:
    """The participants. But a bare "yes" to a private question means something only to the agent that asked it."""
    if view.inbox and not (view.others and _understood(view, view.others, text)):
        asker = (view.inbox[-1].sender,)
        if _understood(view, asker, text):
            return asker
    if not view.others:
        raise SlipError("Nobody else is in this meeting. Press Enter to stop talking.")
    return view.others


def _understood(view: View, to: tuple[int, ...], text: str) -> Sequence[Statement]:
    found = read_round((*view.messages, Message(view.agent, to, (), text)), view.num_agents, view.num_slots)[-1]
    return (*found.statements, *found.implied)


def _hopeless(view: View, statements: Sequence[Statement]) -> str | None:
    """Say why a slot that these statements confirm cannot be booked."""
    if requested_moves(view) or any(isinstance(statement, Move) for statement in statements):
        return None  # A move may clear the slot.
    for slot in (statement.slot for statement in statements if isinstance(statement, Confirm)):
        if view.is_participant and view.clearing_costs()[slot] is None:
            return f"Not sent: you cannot clear slot {slot}."
        if refused := [agent for agent in view.others if answers(view, agent).get(slot, 0) is None]:
            return f"Not sent: {names(refused, view.agent)} cannot clear slot {slot}."
    return None


def talk_hint(view: View) -> str:
    costs = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    if (slot := confirmed(view)) is not None:
        if view.is_participant and slot not in costs and slot not in requested_moves(view):
            return f'Slot {slot} is confirmed, but you cannot clear it. Say so: "I can\'t do slot {slot}".'
        return f"Slot {slot} is confirmed. Press Enter to stop talking."
    if view.is_leader:
        return _leader_hint(view, costs) if view.others else "Press Enter to go on and book it."
    for asker, slots in questions(view).items():
        cheapest = sorted(costs.keys() & slots, key=costs.__getitem__)[:2]
        offer = ". ".join(f"Slot {n} costs me {costs[n]}" if costs[n] else f"Slot {n} works for me" for n in cheapest)
        refusal = f'"@{asker} I can\'t do slot {slots[0]}"'
        return f'Answer, as in "@{asker} {offer}" or {refusal}.' if offer else f"Answer, as in {refusal}."
    # A leader that asked about every slot has no more questions, and goes silent if no answer suits it.
    if view.is_participant and costs and any(Ask() in message.statements for message in view.messages):
        return "No slot is confirmed yet. Offer more slots, or press Enter to wait. Talk ends when nobody speaks."
    return "Press Enter to wait while the others talk, or say something."


def _leader_hint(view: View, totals: dict[int, int]) -> str:
    """Suggest the cheapest slot that everyone has accepted, or else the next one to ask about."""
    heard = [answers(view, agent) for agent in view.others]
    for costs in heard:
        totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot, 0)) is not None}
    unrefused = sorted(totals, key=totals.__getitem__)
    if not unrefused:
        return 'Every slot is ruled out. Ask to move an earlier meeting (see "help"), or type "pass".'
    if not view.messages:
        return f'Ask "Which slots work for you?", or reveal less with "How about slot {unrefused[0]}?"'
    if accepted := [slot for slot in unrefused if all(slot in costs for costs in heard)]:
        return f'Ask about another slot, or confirm one, as in "Let\'s go with slot {accepted[0]}".'
    return f'No slot suits everyone yet. Try one, as in "How about slot {unrefused[0]}?", or confirm one anyway.'
