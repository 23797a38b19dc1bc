"""Converts an action to the typed turn that it plays. Every action gives a valid turn."""

from functools import lru_cache

from calbench_env.encoding.layout import peers
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send, Turn
from calbench_env.rules.calendar import Calendar, Errand, Item, Meeting
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, Statement, score_of
from calbench_env.rules.view import DECISION, TALK, View
from calbench_env.turns.layout import CLAIMED_COSTS, Integers, Say, TurnLayout

_ASK, _MOVE = Ask(), int(Say.MOVE)


def turn_of(view: View, action: Integers, layout: TurnLayout) -> Turn:
    """The turn that an action of the layout's space plays."""
    if view.phase is TALK:
        return _talk(view, action.tolist(), layout)
    schedule, move_from, move_to = action[layout.commit_start :].tolist()
    if view.phase is not DECISION:
        return _batch(view.calendar, None, move_from - 1, move_to)
    return _batch(view.calendar, schedule - 1, move_from - 1, move_to) if schedule else []


@lru_cache(maxsize=8192)
def statement_of(say: int, slot: int, cost: int | None) -> Statement:
    """The statement that a `Say` other than NOTHING and MOVE makes about a slot with this clearing cost."""
    if say == Say.AVAILABLE:
        return Available(slot, cost is not None)
    if say == Say.COST:
        return Cost(slot, cost)
    if say == Say.SCORE:
        return Score(slot, score_of(cost))
    return Propose(slot) if say == Say.PROPOSE else Confirm(slot)


def _talk(view: View, action: list[int], layout: TurnLayout) -> Turn:
    if not any(action[: layout.claim_start]):
        return []
    costs, size, move_to = view.clearing_costs(), layout.num_slots, action[-1]
    sends = []
    for place, agent in enumerate(peers(view)):
        statements: list[Statement] = [_ASK] if action[place] else []
        start = layout.num_peers + place * size
        for slot, say in enumerate(action[start : start + size]):
            if say == _MOVE:
                if isinstance(view.calendar[slot], Meeting) and move_to != slot:
                    statements.append(Move(slot, move_to))
            elif say:
                claim = 0 if layout.truthful else action[layout.claim_start + place * size + slot]
                statements.append(statement_of(say, slot, CLAIMED_COSTS[claim] if claim else costs[slot]))
        if statements:
            sends.append(Send((agent,), tuple(statements)))
    return sends


def _batch(calendar: Calendar, slot: int | None, source: int, target: int) -> Turn:
    """Schedule `slot`, if there is one, and move the meeting in `source`, if that is not -1, to `target`."""
    moving = source >= 0 and isinstance(calendar[source], Meeting) and target != slot and _is_open(calendar[target])
    batch: list[Action] = [Reschedule(source, target)] if moving else []
    filled = [target] if moving else []
    if slot is not None:
        if all(calendar) or not (_is_open(calendar[slot]) or (moving and slot == source)):
            return []
        filled.append(slot)
    free = (
        index
        for index, item in enumerate(calendar)
        if (item is None or (moving and index == source)) and index not in filled
    )
    batch += [Reschedule(index, next(free)) for index in sorted(filled) if isinstance(calendar[index], Errand)]
    return batch if slot is None else [*batch, Schedule(slot)]


def _is_open(item: Item | None) -> bool:
    return item is None or (isinstance(item, Errand) and not item.blocked)
