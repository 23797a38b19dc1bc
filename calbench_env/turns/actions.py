"""Converts an action to the typed turn that it plays, and back. Every action gives a valid turn."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from calbench_env.encoding.encoder import checked_turn
from calbench_env.encoding.layout import peers
from calbench_env.errors import InputError
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send, Turn
from calbench_env.rules.calendar import Calendar, Errand, Item, Meeting
from calbench_env.rules.checks import InvalidTurnError
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, Statement, score_of
from calbench_env.rules.view import DECISION, TALK, View
from calbench_env.turns.layout import CLAIMED_COSTS, Claim, Integers, Say, TurnAction, TurnLayout

_ASK, _MOVE = Ask(), int(Say.MOVE)
_TALK_LIMITS = (
    "it has no free text or empty message, and tells each peer at most one thing about each slot: "
    "the truth about oneself or, with truthful=False, a `Claim`; all its moves have one target"
)
_BATCH_LIMITS = "it moves at most one meeting, and only the errands in the way, to the lowest free slots"


def decode(view: View, action: Integers, layout: TurnLayout) -> Turn:
    """The turn that an action of the layout's space plays."""
    if view.phase is TALK:
        return _talk(view, action.tolist(), layout)
    schedule, move_from, move_to = action[layout.commit_start :].tolist()
    if view.phase is not DECISION:
        return _batch(view.calendar, None, move_from - 1, move_to)
    return _batch(view.calendar, schedule - 1, move_from - 1, move_to) if schedule else []


@lru_cache(maxsize=8192)
def _statement(say: int, slot: int, cost: int | None) -> Statement:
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
                statements.append(_statement(say, slot, CLAIMED_COSTS[claim] if claim else costs[slot]))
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


def encode(view: View, turn: Turn, layout: TurnLayout) -> Integers:
    """The action after which each peer has heard the same statements, or that submits the same batch."""
    try:
        wanted = checked_turn(view, turn)
    except InvalidTurnError as error:
        raise InputError(f"no action plays an invalid turn: {error}") from None
    action = np.zeros_like(layout.nvec)
    talking = view.phase is TALK
    (_write_talk if talking else _write_batch)(view, wanted, layout.split_action(action))
    if _effect(checked_turn(view, decode(view, action, layout))) != _effect(wanted):
        raise InputError(f"an action cannot express this turn: {_TALK_LIMITS if talking else _BATCH_LIMITS}")
    return action


def _effect(turn: Sequence[Action]) -> Counter[object]:
    """What a turn does, apart from the order of its statements and how they are grouped into messages."""
    effect: Counter[object] = Counter()
    for action in turn:
        if isinstance(action, Send):
            text = [action.text] if action.text or not action.statements else []
            effect.update((agent, said) for agent in action.to for said in [*action.statements, *text])
        else:
            effect[action] += 1
    return effect


def _write_talk(view: View, turn: Sequence[Action], parts: TurnAction) -> None:
    order, costs = peers(view), view.clearing_costs()
    for send in turn:
        assert isinstance(send, Send)
        places = [order.index(agent) for agent in send.to]
        for said in send.statements:
            if isinstance(said, Ask):
                parts.ask[places] = 1
            elif isinstance(said, Move):
                parts.say[places, said.from_slot], parts.commit[2] = Say.MOVE, said.to_slot
            else:
                parts.say[places, said.slot] = say = Say[said.kind.upper()]
                if parts.claim is not None:
                    options = {Claim.TRUTH: costs[said.slot]} | CLAIMED_COSTS
                    claims = (claim for claim, cost in options.items() if _statement(say, said.slot, cost) == said)
                    parts.claim[places, said.slot] = next(claims, Claim.TRUTH)


def _write_batch(view: View, turn: Sequence[Action], parts: TurnAction) -> None:
    for action in turn:
        if isinstance(action, Schedule):
            parts.commit[0] = action.slot + 1
        elif isinstance(action, Reschedule) and isinstance(view.calendar[action.from_slot], Meeting):
            parts.commit[1:] = action.from_slot + 1, action.to_slot
