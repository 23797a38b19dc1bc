"""Turns a typed line into a turn, and hints at what to type. Each example is a phrase that the reader knows."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from calbench_agents.helpers import answers, confirmed, questions, requested_moves, unrefused_costs
from calbench_env import Ask, Confirm, Meeting, Message, Move, Phase, Reschedule, Schedule, Send, Statement, Turn, View
from calbench_env.errors import brief
from calbench_env.render import counted
from calbench_env.rules.checks import InvalidTurnError, check_batch
from calbench_env.text.wording import summary
from calbench_env.words.reader import read_round

_SLOT = r"(?:slot ?)?(-?\d+)"
_MOVE = re.compile(rf"(?:(?:move|reschedule) (?:from )?)?{_SLOT} ?(?:to|->) ?{_SLOT}")
_BOOK = re.compile(rf"(?:(?:book|schedule) )?{_SLOT}")
_BETWEEN = re.compile(r"[,;]|\b(?:and|then)\b|(?<=\d) (?=move|reschedule|book|schedule)")
_AGENT = r"(?:agent[ _]?)?\d+"
_ADDRESS = re.compile(
    rf"@ ?{_AGENT}(?:(?:,|,? ?@){_AGENT})*\b[:,]?|(?:to |(?=agent)){_AGENT}(?:(?:, ?| and ){_AGENT})* ?:", re.IGNORECASE
)


class SlipError(Exception):
    """A line cannot be played. The message says why, and the person is asked again at no cost."""


@dataclass(frozen=True)
class Choice:
    turn: Turn
    summary: str = ""  # What to tell the person once it is played.
    doubt: str | None = None  # Why it is probably a mistake. It is then played only if it is entered again.


def names(agents: Sequence[int], you: int) -> str:
    """As in "you and agents 2, 3"."""
    others = [agent for agent in agents if agent != you]
    if not others:
        return "you"
    return f"you and {counted('agent', others)}" if you in agents else counted("agent", others)


def require_slot(view: View, digits: str) -> int:
    if (slot := int(digits)) not in range(view.num_slots):
        raise SlipError(f"There is no slot {brief(slot)}. The slots are 0 to {view.num_slots - 1}.")
    return slot


def parse_booking(view: View, line: str) -> tuple[list[int], dict[int, int]] | None:
    """Return the slots that a line books and its moves ({from: to}), or None if it is anything else."""
    parts = filter(None, map(str.strip, _BETWEEN.split(" ".join(line.lower().strip("/.!").split()))))
    matches = [_MOVE.fullmatch(part) or _BOOK.fullmatch(part) for part in parts]
    if not matches or not all(matches):
        return None
    slots, moves = [], dict[int, int]()
    for match in filter(None, matches):
        slot, *target = (require_slot(view, digits) for digits in match.groups())
        if not target:
            slots.append(slot)
        elif moves.setdefault(slot, target[0]) != target[0]:
            raise SlipError(f"Slot {slot} can move to only one slot.")
    return slots, moves


def read_booking(view: View, line: str) -> Choice:
    slots, moves = parse_booking(view, line) or ([], {})
    if line and not (slots or moves):
        raise SlipError(f"That is not a command. {booking_hint(view)}")
    if view.phase is Phase.VOLUNTARY and slots:
        raise SlipError("You are not in this meeting, so you cannot book it. You can only move things.")
    if view.phase is Phase.DECISION and len(slots) != 1:
        raise SlipError('Name one slot to book, as in "3" or "3, move 3 to 5", or decline to let the meeting fail.')
    slot = slots[0] if slots else None
    batch = _batch(view, slot, moves)
    return Choice(batch, f"You {_describe(view, batch)}.", _doubt(view, slot, moves))


def booking_hint(view: View) -> str:
    if view.phase is Phase.VOLUNTARY:
        example = _agreed_line(view, None)
        how = f'Type "{example}" to do as asked' if example else "Type a move (move 1 to 0) to help"
        return f"Talk is over. {how}, or press Enter to move nothing."
    if (slot := confirmed(view)) is None:
        return "Talk is over. No slot was confirmed. Type a slot's number to book it, or decline."
    try:
        batch = _batch(view, slot, requested_moves(view))
    except SlipError as slip:
        return f"Talk is over. Slot {slot} was confirmed, but: {slip} Type a booking, or decline."
    return f'Talk is over. Type "{_agreed_line(view, slot)}" to {_describe(view, batch)}.'


def _agreed_line(view: View, slot: int | None) -> str:
    """The line that books a slot and moves the earlier meetings that were asked to move."""
    moves = [f"move {source} to {target}" for source, target in requested_moves(view).items()]
    return ", ".join(moves if slot is None else [str(slot), *moves])


def _batch(view: View, slot: int | None, moves: Mapping[int, int]) -> Turn:
    """Book and move as told, and send each errand that is in the way to the lowest free slot."""
    calendar, booked = view.calendar, [] if slot is None else [slot]
    wanted = [*moves.values(), *booked]
    free = (index for index, item in enumerate(calendar) if (item is None or index in moves) and index not in wanted)
    batch = [Reschedule(source, target) for source, target in moves.items()]
    for target in dict.fromkeys(wanted):
        if (item := calendar[target]) is None or target in moves:
            continue
        if isinstance(item, Meeting):
            raise SlipError(f"Slot {target} holds meeting M{item.id}, which moves only if all its attendees move it.")
        if (landing := next(free, None)) is None:
            raise SlipError(f"You have no free slot for the errand in slot {target}.")
        batch.append(Reschedule(target, landing))
    try:
        return check_batch([*batch, *map(Schedule, booked)], view.phase, calendar)
    except InvalidTurnError as error:
        raise SlipError(f"That cannot be done: {error}.") from None


def _describe(view: View, batch: Turn) -> str:
    """As in "book slot 3 and move your errand from slot 3 to 5, at a cost of 100"."""
    parts = [f"book slot {action.slot}" for action in batch if isinstance(action, Schedule)]
    cost = 0
    for action in batch:
        if isinstance(action, Reschedule) and (item := view.calendar[action.from_slot]):
            what = f"meeting M{item.id}" if isinstance(item, Meeting) else "your errand"
            parts.append(f"move {what} from slot {action.from_slot} to {action.to_slot}")
            cost += item.cost
    return f"{' and '.join(parts) or 'move nothing'}, at {f'a cost of {cost}' if cost else 'no cost'}"


def _doubt(view: View, slot: int | None, moves: Mapping[int, int]) -> str | None:
    if slot is not None and (agreed := confirmed(view)) not in (None, slot):
        return f"Slot {agreed} was confirmed, not slot {slot}. The meeting fails unless everyone books the same slot."
    requested = requested_moves(view)
    for source, target in requested.items():
        if moves.get(source) != target:
            line = _agreed_line(view, slot)
            return f'The others may move the meeting in slot {source} to {target}. To do so too, type "{line}".'
    for source in moves.keys() - requested.keys():
        if isinstance(item := view.calendar[source], Meeting) and len(item.participants) > 1:
            return f"Nobody asked to move meeting M{item.id}, and the round fails unless all its attendees do."
    return None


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


def _hopeless(view: View, statements: Sequence[Statement]) -> str | None:
    """A warning if the message confirms a slot that a participant cannot clear, and no move could change that."""
    if not requested_moves(view) and not any(isinstance(said, Move) for said in statements):
        for slot in (said.slot for said in statements if isinstance(said, Confirm)):
            unable = [agent for agent in view.others if answers(view, agent).get(slot, 0) is None]
            unable += [view.agent] if view.is_participant and view.clearing_costs()[slot] is None else []
            if unable:
                return f"Not sent: {names(unable, view.agent)} cannot clear slot {slot}."
    return None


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


def talk_hint(view: View) -> str:
    costs = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    if (slot := confirmed(view)) is not None:
        if view.is_participant and slot not in costs and slot not in requested_moves(view):
            return f'Slot {slot} is confirmed, but you cannot clear it. Say so: "I can\'t do slot {slot}".'
        return f"Slot {slot} is confirmed. Press Enter to stop talking."
    if view.is_leader:
        return _leader_hint(view) if view.others else "Press Enter to go on and book it."
    for asker, slots in questions(view).items():
        cheapest = sorted(costs.keys() & slots, key=costs.__getitem__)[:2]
        offer = ". ".join(f"Slot {n} costs me {costs[n]}" if costs[n] else f"Slot {n} works for me" for n in cheapest)
        refusal = f'"@{asker} I can\'t do slot {slots[0]}"'
        return f'Answer, as in "@{asker} {offer}" or {refusal}.' if offer else f"Answer, as in {refusal}."
    # A leader that asked about every slot has no more questions, and goes silent if no answer suits it.
    if view.is_participant and costs and any(Ask() in message.statements for message in view.messages):
        return "No slot is confirmed yet. Offer more slots, or press Enter to wait. Talk ends when nobody speaks."
    return "Press Enter to wait while the others talk, or say something."


def _leader_hint(view: View) -> str:
    """Suggest the cheapest slot that everyone has accepted, or else the next one to ask about."""
    heard = [answers(view, agent) for agent in view.others]
    totals = unrefused_costs(view, heard)
    unrefused = sorted(totals, key=totals.__getitem__)
    if not unrefused:
        return 'Every slot is ruled out. Ask to move an earlier meeting (see "help"), or type "pass".'
    if not view.messages:
        return f'Ask "Which slots work for you?", or reveal less with "How about slot {unrefused[0]}?"'
    if accepted := [slot for slot in unrefused if all(slot in costs for costs in heard)]:
        return f'Ask about another slot, or confirm one, as in "Let\'s go with slot {accepted[0]}".'
    return f'No slot suits everyone yet. Try one, as in "How about slot {unrefused[0]}?", or confirm one anyway.'
