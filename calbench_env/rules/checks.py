"""Validation of turns. Each check raises `InvalidTurnError`, or returns the turn as plain, immutable values."""

from functools import lru_cache
from itertools import starmap
from numbers import Integral
from typing import Any

from calbench_env.errors import MAX_COST, MAX_TEXT, MESSAGES_PER_AGENT, brief
from calbench_env.rules.player import DECISION, TALK, Action, Phase, Reschedule, Schedule, Send, Turn, Unreadable
from calbench_env.rules.scenario import Calendar, is_movable
from calbench_env.rules.statements import TOP_SCORE, Ask, Available, Confirm, Cost, Move, Propose, Score, Statement

# The same few actions recur, and looking one up is quicker than making it.
_reschedule, _schedule = lru_cache(maxsize=4096)(Reschedule), lru_cache(maxsize=4096)(Schedule)


class InvalidTurnError(Exception):
    """A turn breaks the rules. The agent sees the message, so it must reveal nothing that is hidden from it."""


def check_turn(turn: Turn, phase: Phase, agent: int, num_agents: int, calendar: Calendar) -> tuple[Action, ...]:
    return check_talk(turn, agent, num_agents, len(calendar)) if phase is TALK else check_batch(turn, phase, calendar)


def check_talk(turn: Turn, sender: int, num_agents: int, num_slots: int) -> tuple[Send, ...]:
    limit = MESSAGES_PER_AGENT * num_agents
    if len(turn) > limit:
        raise InvalidTurnError(f"{len(turn)} messages in one turn; the limit is {limit}")
    sends = []
    for action in turn:
        if not isinstance(action, Send):
            raise _not_allowed(action, TALK)
        to = _as_tuple(action.to, "recipients")
        try:
            to = _recipients(sender, num_agents, *to)
        except TypeError:  # The cache cannot hash one of them, so it is no integer, and the check will say so.
            to = _recipients.__wrapped__(sender, num_agents, *to)
        statements = _as_tuple(action.statements, "statements")
        if not _all_plain(statements, num_slots):
            statements = tuple([_statement(statement, sender, num_agents, num_slots) for statement in statements])
        if not isinstance(text := action.text, str):
            raise InvalidTurnError(f"text must be a string, got {brief(text)}")
        if len(text) > MAX_TEXT:
            raise InvalidTurnError(f"{len(text):,} characters of text in one message; the limit is {MAX_TEXT:,}")
        sends.append(Send(to, statements, str(text)))
    return tuple(sends)


def check_moves(turn: Turn, phase: Phase, calendar: Calendar) -> tuple[dict[int, int], list[int]]:
    """Check each action of a batch by itself. Return the target of each slot that moves, and the scheduled slots."""
    size = len(calendar)
    moves: dict[int, int] = {}
    scheduled = []
    for action in turn:
        if isinstance(action, Reschedule):
            source, target = _in_range(action.from_slot, size, "slot"), _in_range(action.to_slot, size, "slot")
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
            scheduled.append(_in_range(action.slot, size, "slot"))
        else:
            raise _not_allowed(action, phase)
    return moves, scheduled


def check_batch(turn: Turn, phase: Phase, calendar: Calendar) -> tuple[Reschedule | Schedule, ...]:
    """Check a voluntary or decision turn. It applies atomically, so return its moves sorted, then its `Schedule`."""
    moves, scheduled = check_moves(turn, phase, calendar)
    if phase is DECISION and turn and len(scheduled) != 1:
        raise InvalidTurnError(f"a batch needs exactly one schedule, got {len(scheduled)}")
    if scheduled and not moves and calendar[scheduled[0]] is None:  # The usual case, for speed.
        return (_schedule(scheduled[0]),)

    filled = set()
    for target in [*moves.values(), *scheduled]:
        if target in filled:
            raise InvalidTurnError(f"two items would land in slot {target}")
        if calendar[target] is not None and target not in moves:
            raise InvalidTurnError(f"slot {target} is occupied, and the batch does not vacate it")
        filled.add(target)
    return (*starmap(_reschedule, sorted(moves.items())), *map(_schedule, scheduled))


def _not_allowed(action: object, phase: Phase) -> InvalidTurnError:
    if isinstance(action, Unreadable):
        return InvalidTurnError(str(action.reason))
    if isinstance(action, Send | Reschedule | Schedule):
        return InvalidTurnError(f"{type(action).__name__.lower()} is not allowed in the {phase} phase")
    return InvalidTurnError(f"a turn holds Send, Reschedule and Schedule, not {type(action).__name__}")


def _in_range(value: Any, end: int, name: str) -> int:
    if type(value) is int and 0 <= value < end:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidTurnError(f"{name} must be an integer, got {brief(value)}")
    if not 0 <= int(value) < end:
        raise InvalidTurnError(f"{name} {brief(int(value))} is out of range (0 to {end - 1:,})")
    return int(value)


def _as_tuple(values: Any, name: str) -> tuple[Any, ...]:
    try:
        return tuple(values)
    except TypeError:
        raise InvalidTurnError(f"{name} must be a list, got {brief(values)}") from None


@lru_cache(maxsize=4096, typed=True)
def _recipients(sender: int, num_agents: int, *to: object) -> tuple[int, ...]:
    recipients = sorted([_in_range(agent, num_agents, "recipient") for agent in to])
    if not recipients:
        raise InvalidTurnError("a message needs a recipient")
    if sender in recipients:
        raise InvalidTurnError("a message cannot go to its own sender")
    if len(set(recipients)) < len(recipients):
        raise InvalidTurnError("a message names the same recipient twice")
    return tuple(recipients)


def _statement(statement: Any, sender: int, num_agents: int, num_slots: int) -> Statement:
    kind = type(statement)
    if kind is Cost or kind is Score:
        unclearable = kind is Cost and statement.value is None
        most = MAX_COST if kind is Cost else TOP_SCORE
        value: Any = None if unclearable else _in_range(statement.value, most + 1, kind.kind)
        fields: list[Any] = [_in_range(statement.slot, num_slots, "slot"), value]
    elif kind is Available:
        slot, value = _in_range(statement.slot, num_slots, "slot"), statement.value
        # NumPy booleans are recognised by their dtype, so that the rules need not import NumPy.
        if not (isinstance(value, bool) or (getattr(value, "dtype", None) == "bool" and value.shape == ())):
            raise InvalidTurnError(f"available must be true or false, got {brief(value)}")
        fields = [slot, bool(value)]
    elif kind in (Ask, Propose, Confirm, Move):  # All their fields but `about` are slots.
        fields = [_in_range(getattr(statement, name), num_slots, "slot") for name in kind.__match_args__[:-1]]
    else:
        raise InvalidTurnError(f"a message holds statements, not {kind.__name__}")
    about = sender if statement.about is None else _in_range(statement.about, num_agents, "agent")
    checked: Statement = kind(*fields, about=None if about == sender else about)
    return checked


def _all_plain(statements: tuple[Any, ...], num_slots: int) -> bool:
    """Whether `_statement` would only copy each of these. Most messages are like that, and copying is slow."""
    for statement in statements:
        kind = type(statement)
        if kind is Cost:
            plain = (value := statement.value) is None or (type(value) is int and 0 <= value <= MAX_COST)
        elif kind is Score:
            plain = type(value := statement.value) is int and 0 <= value <= TOP_SCORE
        elif kind is Ask and statement.about is None:
            continue
        else:
            plain = type(statement.value) is bool if kind is Available else kind is Propose or kind is Confirm
        if not (plain and type(slot := statement.slot) is int and 0 <= slot < num_slots and statement.about is None):
            return False
    return True
