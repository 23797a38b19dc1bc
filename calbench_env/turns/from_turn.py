"""Converts a typed turn to the action that plays it, so that scripted policies can play whole turns."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from calbench_env.encoding.layout import peers
from calbench_env.errors import InputError
from calbench_env.rules.actions import Action, Reschedule, Schedule, Send, Turn
from calbench_env.rules.calendar import Meeting
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.statements import Ask, Move
from calbench_env.rules.view import TALK, View
from calbench_env.turns.decoding import statement_of, turn_of
from calbench_env.turns.layout import CLAIMED_COSTS, Claim, Integers, Say, TurnAction, TurnLayout

_TALK_LIMITS = (
    "it has no free text or empty message, and tells each peer at most one thing about each slot: "
    "the truth about oneself or, with truthful=False, a `Claim`; all its moves have one target"
)
_BATCH_LIMITS = "it moves at most one meeting, and only the errands in the way, to the lowest free slots"


def action_of(view: View, turn: Turn, layout: TurnLayout) -> Integers:
    """The action after which each peer has heard the same statements, or that submits the same batch."""
    try:
        wanted = _checked(view, turn)
    except InvalidTurnError as error:
        raise InputError(f"no action plays an invalid turn: {error}") from None
    action = np.zeros_like(layout.nvec)
    talking = view.phase is TALK
    (_write_talk if talking else _write_batch)(view, wanted, layout.split_action(action))
    if _effect(_checked(view, turn_of(view, action, layout))) != _effect(wanted):
        raise InputError(f"an action cannot express this turn: {_TALK_LIMITS if talking else _BATCH_LIMITS}")
    return action


def _checked(view: View, turn: Turn) -> tuple[Action, ...]:
    return check_turn(turn, view.phase, view.agent, view.num_agents, view.calendar)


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
                    claims = (claim for claim, cost in options.items() if statement_of(say, said.slot, cost) == said)
                    parts.claim[places, said.slot] = next(claims, Claim.TRUTH)


def _write_batch(view: View, turn: Sequence[Action], parts: TurnAction) -> None:
    for action in turn:
        if isinstance(action, Schedule):
            parts.commit[0] = action.slot + 1
        elif isinstance(action, Reschedule) and isinstance(view.calendar[action.from_slot], Meeting):
            parts.commit[1:] = action.from_slot + 1, action.to_slot
