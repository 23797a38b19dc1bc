"""Which turns are valid. Each check returns a copy of its input made of plain, immutable values."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from calbench_env.errors import brief
from calbench_env.limits import MAX_COST, MAX_TEXT, MESSAGES_PER_AGENT
from calbench_env.rules.actions import Reschedule, Schedule, Send, Turn, Unreadable
from calbench_env.rules.calendar import Calendar, is_movable
from calbench_env.rules.statements import TOP_SCORE, Ask, Available, Confirm, Cost, Move, Propose, Score, Statement
from calbench_env.rules.view import DECISION, TALK, Phase


class InvalidTurnError(Exception):
    """Its text goes back to the agent, so it draws only on what that agent knows."""


def check_talk(turn: Turn, sender: int, num_agents: int, num_slots: int) -> tuple[Send, ...]:
    limit = MESSAGES_PER_AGENT * num_agents
    if len(turn) > limit:
        raise InvalidTurnError(f"{len(turn)} messages in one turn; the limit is {limit}")
    sends = []
    for action in turn:
        if not isinstance(action, Send):
            raise _misplaced(action, TALK)
        to = _recipients(action.to, sender, num_agents)
        statements = [
            _statement(statement, sender, num_agents, num_slots)
            for statement in _listed(action.statements, "statements")
        ]
        sends.append(Send(to, tuple(statements), _text(action.text)))
    return tuple(sends)


def check_batch(turn: Turn, phase: Phase, calendar: Calendar) -> tuple[Reschedule | Schedule, ...]:
    """A batch is atomic, so it comes back in one fixed order: moves by their source, then the schedule."""
    size = len(calendar)
    moves: dict[int, int] = {}
    scheduled = []
    for action in turn:
        if isinstance(action, Reschedule):
            source, target = _below(action.from_slot, size, "slot"), _below(action.to_slot, size, "slot")
            if calendar[source] is None:
                raise InvalidTurnError(f"slot {source} is empty, so there is nothing to move")
            if not is_movable(calendar[source]):
                raise InvalidTurnError(f"the errand in slot {source} is blocked and cannot move")
            if source in moves:
                raise InvalidTurnError(f"the item in slot {source} is moved twice")
            if source == target:
                raise InvalidTurnError(f"the item in slot {source} is moved to its own slot")
            moves[source] = target
        elif isinstance(action, Schedule) and phase is DECISION:
            scheduled.append(_below(action.slot, size, "slot"))
        else:
            raise _misplaced(action, phase)
    if phase is DECISION and turn and len(scheduled) != 1:
        raise InvalidTurnError(f"a batch needs exactly one schedule, got {len(scheduled)}")

    filled = set()
    for target in [*moves.values(), *scheduled]:
        if target in filled:
            raise InvalidTurnError(f"two items would land in slot {target}")
        if calendar[target] is not None and target not in moves:
            raise InvalidTurnError(f"slot {target} is occupied, and the batch does not vacate it")
        filled.add(target)
    return (*[Reschedule(*move) for move in sorted(moves.items())], *map(Schedule, scheduled))


def _misplaced(action: object, phase: Phase) -> InvalidTurnError:
    if isinstance(action, Unreadable):
        return InvalidTurnError(str(action.reason))
    if isinstance(action, Send | Reschedule | Schedule):
        return InvalidTurnError(f"{type(action).__name__.lower()} is not allowed in the {phase} phase")
    return InvalidTurnError(f"a turn holds Send, Reschedule and Schedule, not {type(action).__name__}")


def _below(value: Any, end: int, name: str) -> int:
    if type(value) is int and 0 <= value < end:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidTurnError(f"{name} must be an integer, got {brief(value)}")
    if not 0 <= int(value) < end:
        raise InvalidTurnError(f"{name} {brief(int(value))} is out of range (0 to {end - 1:,})")
    return int(value)


def _listed(values: Any, name: str) -> Iterable[Any]:
    try:
        return tuple(values)
    except TypeError:
        raise InvalidTurnError(f"{name} must be a list, got {brief(values)}") from None


def _recipients(to: object, sender: int, num_agents: int) -> tuple[int, ...]:
    recipients = sorted([_below(agent, num_agents, "recipient") for agent in _listed(to, "recipients")])
    if not recipients:
        raise InvalidTurnError("a message needs a recipient")
    if sender in recipients:
        raise InvalidTurnError("a message cannot go to its own sender")
    if len(set(recipients)) < len(recipients):
        raise InvalidTurnError("a message names the same recipient twice")
    return tuple(recipients)


def _text(text: object) -> str:
    if not isinstance(text, str):
        raise InvalidTurnError(f"text must be a string, got {brief(text)}")
    if len(text) > MAX_TEXT:
        raise InvalidTurnError(f"{len(text):,} characters of text in one message; the limit is {MAX_TEXT:,}")
    return str(text)


def _statement(statement: Any, sender: int, num_agents: int, num_slots: int) -> Statement:
    kind = type(statement)
    if kind is Cost or kind is Score:
        value = statement.value
        if value is not None or kind is Score:
            value = _below(value, 1 + (MAX_COST if kind is Cost else TOP_SCORE), kind.kind)
        fields: tuple[Any, ...] = (_below(statement.slot, num_slots, "slot"), value)
        plain = fields[0] is statement.slot and value is statement.value
    elif kind is Available:
        fields = (_below(statement.slot, num_slots, "slot"), _yes_or_no(statement.value))
        plain = fields[0] is statement.slot and fields[1] is statement.value
    elif kind is Propose or kind is Confirm:
        fields = (_below(statement.slot, num_slots, "slot"),)
        plain = fields[0] is statement.slot
    elif kind is Move:
        fields = (_below(statement.from_slot, num_slots, "slot"), _below(statement.to_slot, num_slots, "slot"))
        plain = False
    elif kind is Ask:
        fields, plain = (), True
    else:
        raise InvalidTurnError(f"a message holds statements, not {kind.__name__}")

    checked: Statement = statement
    if statement.about is not None or not plain:
        about = sender if statement.about is None else _below(statement.about, num_agents, "agent")
        checked = kind(*fields, about=None if about == sender else about)
    return checked


def _yes_or_no(value: Any) -> bool:
    # NumPy's booleans are told by their dtype, so that the rules need not import it.
    if isinstance(value, bool) or (getattr(value, "dtype", None) == "bool" and value.shape == ()):
        return bool(value)
    raise InvalidTurnError(f"available must be true or false, got {brief(value)}")
