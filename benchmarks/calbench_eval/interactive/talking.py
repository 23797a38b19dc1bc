"""From a typed line to a message, in the talk phase."""

import re
from collections.abc import Collection, Sequence

from calbench_agents.helpers.messages import answers, requested_moves
from calbench_env import Confirm, Message, Move, Propose, Send, Statement, View
from calbench_env.errors import brief
from calbench_env.words.reader import read_round
from calbench_eval.interactive.booking import booking_parts
from calbench_eval.interactive.slips import Choice, SlipError, require_slot
from calbench_eval.interactive.wording import describe_statements, names, offer

_AGENT = r"(?:agent[ _]?)?\d+"
_ADDRESS = re.compile(
    rf"@ ?{_AGENT}(?:(?:,|,? ?@){_AGENT})*\b[:,]?|(?:to |(?=agent)){_AGENT}(?:(?:, ?| and ){_AGENT})* ?:", re.IGNORECASE
)
_NAMED_SLOT = re.compile(r"\bslots? (\d+)", re.IGNORECASE)


def read_message(view: View, line: str, models: Collection[int]) -> Choice:
    """`models` are the seats that read text themselves. The others follow it through the offline reader."""
    _refuse_booking(view, line)
    address = _ADDRESS.match(line)
    if address is None and line.startswith("@"):
        raise SlipError('Put an agent\'s number after the @, as in "@2 How about slot 0?"')
    text = line[address.end() :].strip() if address else line
    if not text:
        raise SlipError(f"Write the message after {line}, on the same line.")
    for digits in _NAMED_SLOT.findall(text):
        require_slot(view, digits)
    to = _recipients(view, address[0]) if address else _default_recipients(view, text)

    sent = f"Sent to {names(to, view.agent)}."
    if statements := _understood(view, to, text):
        summary = f"{sent} Understood as: you {describe_statements(statements, own=True)}."
        return Choice([Send(to, text=text)], summary, _hopeless_confirm(view, statements))
    summary = f"{sent} The offline reader understood nothing in it, so only a language model can act on it."
    return Choice([Send(to, text=text)], summary, None if any(agent in models for agent in to) else _unclear(view))


def _unclear(view: View) -> str:
    """A bare "yes" or "no" is understood only after a proposal of one slot."""
    for message in reversed(view.inbox):
        slots = sorted({said.slot for said in message.statements if isinstance(said, Propose)})
        if len(slots) > 1:
            return (
                f"Not sent: agent {message.sender} proposed several slots, so name those that you mean, as in "
                f'"@{message.sender} {offer(slots)}" or "@{message.sender} I can\'t do slot {slots[0]}".'
            )
    return 'Not sent: your teammates would understand nothing in that. Name a slot, or type "help" for examples.'


def _refuse_booking(view: View, line: str) -> None:
    if (parts := booking_parts(line)) is None:
        return
    first, *rest = (require_slot(view, digits) for digits in parts[0])
    if rest:
        example = f"Let's move our meeting from slot {first} to slot {rest[0]}"
    else:
        slots = {require_slot(view, part[0]) for part in parts if len(part) == 1}
        example = f"Let's go with slot {first}" if view.is_leader else offer(slots)
    raise SlipError(f'Booking and moving come after talk. Press Enter to stop talking, or say "{example}".')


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
    messages = (*view.messages, Message(view.agent, to, (), text))
    found = read_round(messages, view.num_agents, view.num_slots)[-1]
    return (*found.statements, *found.implied)


def _hopeless_confirm(view: View, statements: Sequence[Statement]) -> str | None:
    if requested_moves(view) or any(isinstance(statement, Move) for statement in statements):
        return None  # A move may clear the slot.
    for slot in (statement.slot for statement in statements if isinstance(statement, Confirm)):
        if view.is_participant and view.clearing_costs()[slot] is None:
            return f"Not sent: you cannot clear slot {slot}."
        if refused := [agent for agent in view.others if answers(view, agent).get(slot, 0) is None]:
            return f"Not sent: {names(refused, view.agent)} cannot clear slot {slot}."
    return None
