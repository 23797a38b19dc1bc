"""Functions for writing a policy: reading a round's statements, and booking a slot."""

from collections.abc import Iterable, Mapping, Sequence

from calbench_env.rules.player import DECISION, Action, Message, Reschedule, Schedule, Send, Turn, View
from calbench_env.rules.scenario import Errand, Meeting
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, cost_of, slots_of

_QUESTIONS = frozenset([Ask, Propose])


def questions(view: View) -> dict[int, list[int]]:
    """Return the slots that each other agent has asked about since this agent's last turn."""
    asked: dict[int, set[int]] = {}
    for message in view.inbox:
        for statement in message.statements:
            if type(statement) in _QUESTIONS and statement.about in (None, view.agent):
                asked.setdefault(message.sender, set()).update(slots_of(statement) or range(view.num_slots))
    return {agent: sorted(slots) for agent, slots in asked.items()} if asked else {}


def answers(view: View, agent: int) -> dict[int, int | None]:
    """Return an agent's latest answers about its own slots, as costs. None means that it cannot clear the slot."""
    return {
        statement.slot: statement.value if type(statement) is Cost else cost_of(statement)
        for message in view.messages
        if message.sender == agent
        for statement in message.statements
        if isinstance(statement, (Cost, Score, Available)) and statement.about is None
    }


def confirmed(view: View) -> int | None:
    """Return the slot of the latest `Confirm` sent or received in this round, or None."""
    for message in reversed(view.messages):
        for statement in reversed(message.statements):
            if type(statement) is Confirm:
                return statement.slot
    return None


def requested_moves(view: View) -> dict[int, int]:
    """Return {from: to} for this agent's meetings that an attendee has asked to move. The latest request wins."""
    moves = {
        statement.from_slot: statement.to_slot
        for message in view.messages
        for statement in message.statements
        if type(statement) is Move
        and isinstance(item := view.calendar[statement.from_slot], Meeting)
        and message.sender in item.participants
    }
    return {source: target for source, target in moves.items() if source != target} if moves else moves


def unrefused_costs(view: View, heard: Iterable[Mapping[int, int | None]]) -> dict[int, int]:
    """Return the known total cost of each slot that this agent can clear, and that none of these answers refuses."""
    totals = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    for costs in heard:
        totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot, 0)) is not None}
    return totals


def without_repeats(view: View, sends: list[Send]) -> list[Send]:
    """Drop statements already sent to all their recipients in this round, and any message left empty."""
    earlier: list[Message | Send] = [message for message in view.messages if message.sender == view.agent]
    kept = []
    for send in sends:
        if earlier:
            had = [{said for old in earlier if agent in old.to for said in old.statements} for agent in send.to]
            if had and (stale := set.intersection(*had)):
                send = Send(send.to, [statement for statement in send.statements if statement not in stale])
        if send.to and send.statements:
            kept.append(send)
            earlier.append(send)
    return kept


def book(
    view: View, slot: int | None, moves: Mapping[int, int] | None = None, landings: Sequence[int] | None = None
) -> Turn:
    """Return the actions that book this round's meeting in `slot` and move earlier meetings by `moves` ({from: to}).

    A displaced errand goes to the first free slot in `landings`, by default the lowest. The result is empty, which
    declines, if this is impossible or if `slot` is None at a decision. In the voluntary phase, `slot` is ignored.
    """
    calendar, moves = view.calendar, moves or {}
    if not moves and slot is not None and view.phase is DECISION and calendar[slot] is None:  # The usual case.
        return [Schedule(slot)]
    batch: list[Action] = [Reschedule(source, target) for source, target in moves.items()]
    wanted = list(moves.values())
    if view.phase is DECISION:
        if slot is None:
            return []
        batch.append(Schedule(slot))
        wanted.append(slot)
    if len(set(wanted)) < len(wanted) or not all(isinstance(calendar[source], Meeting) for source in moves):
        return []

    order = range(len(calendar)) if landings is None else dict.fromkeys(landings)
    free = (index for index in order if (calendar[index] is None or index in moves) and index not in wanted)
    for target in wanted:
        item = calendar[target]
        if item is None or target in moves:
            continue
        landing = next(free, None)
        if landing is None or not isinstance(item, Errand) or item.blocked:
            return []
        batch.append(Reschedule(target, landing))
    return batch


def book_what_fits(
    view: View, slot: int | None, moves: Mapping[int, int], landings: Sequence[int] | None = None
) -> Turn:
    """Like `book`, but leave out the moves that cannot be carried out."""
    if batch := book(view, slot, moves, landings):
        return batch
    feasible: dict[int, int] = {}
    for source in sorted(moves, key=lambda source: source != slot):
        if book(view, slot, feasible | {source: moves[source]}):
            feasible[source] = moves[source]
    return book(view, slot, feasible, landings)


def can_book(view: View, slot: int, moves: Mapping[int, int]) -> bool:
    """Whether `book_what_fits` would book the slot if the decision were now."""
    return bool(book_what_fits(view._replace(phase=DECISION), slot, moves))
