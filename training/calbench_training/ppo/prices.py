"""The prices in the round's reward. They are the slopes of the score where good teams play."""

import numpy as np

from calbench_agents.learned.network import Vocabulary
from calbench_agents.learned.roles import ASK, CONFIRM, CONTEXT_INPUTS, NEXT, OTHERS, OUTSIDE, PREVIOUS, ROLES, SPEAK
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, UNIT
from calbench_env.metrics.score import Weights
from calbench_env.turns import Say
from calbench_env.vector.arrays import Array
from calbench_env.vector.numba_adapter import compiled
from calbench_training.ppo.arrays import Rows
from calbench_training.recipe import Turns

# The slope of x / (x + s) is 1 / (s (1 + x / s)^2). These are the slopes times s. The first is averaged over games.
_COST_SLOPE, _VPS_SLOPE, _MESSAGE_SLOPE, _EXPOSURE_SLOPE = 0.85, 0.6, 0.33, 0.38
_WHOLE_GAME = 1.15  # A game's exposure over the sum of its rounds'. A booked slot tells later meetings something too.
_AGREEMENT = 0.15  # The bonus for picking the others' slot, until talk has its price.
_EARLY_FAILURE = 0.2  # A failure costs this share of its price at first, so that it does not drown the costs.
# The regret of the last slot over the first. Errands move to the first free slots, so if meetings do too, the calendars
# stay free in the same slots.
_LATE = 0.012
_MOVE, CONFIRM_LEAK = int(Say.MOVE), FULL_LEAK / UNIT
# A twin changes only participants' cells. So to consult other attendees costs a flat share of a listener's notice.
CONSULT_NOTICES = 0.4


def option_leaks(vocabulary: Vocabulary) -> Array:
    """The VPS of each of a network's options."""
    leaks = {Say.NOTHING: 0, Say.PROPOSE: PROPOSAL_LEAK}
    return np.array([leaks.get(kind, FULL_LEAK) / UNIT for kind in vocabulary.options[:, 0]], np.float32)


def talk_weights(weights: Weights, pressure: float) -> dict[str, float]:
    """The score's weights of talk, when it has the share `pressure` of its price."""
    return {"vps": pressure * weights.vps, "messages": pressure * weights.messages}


def write_prices(terms: Array, weights: Weights, turns: Turns, pressure: float) -> None:
    vps, messages = talk_weights(weights, pressure).values()
    terms["failure"] = weights.failure * turns.failure_price * (_EARLY_FAILURE + (1 - _EARLY_FAILURE) * pressure)
    terms["regret"] = _COST_SLOPE * (weights.excess + weights.worst)
    terms["agreement"] = _AGREEMENT * (1 - pressure)
    terms["word"] = turns.word_price * vps * _VPS_SLOPE / 0.5
    terms["message"] = messages * _MESSAGE_SLOPE / 3
    terms["notice"] = turns.information_price * vps * _EXPOSURE_SLOPE * _WHOLE_GAME


@compiled
def unit_prices(terms: Array, slots: int, links: Array) -> tuple[Array, Array]:
    """The prices of a unit of VPS and of a message. `links` is the other participants times the game's meetings."""
    return terms["word"] / (slots * links), terms["message"] / links


@compiled
def price_talk(rows: Rows, row: int, terms: Array, options: Array, leaks: Array) -> None:
    """Write a turn's prices, and the cost of what it has said. The loss has the expected value of that cost."""
    turn, gates, listeners, slots = rows.turns[row], rows.gates[row], rows.listeners[row], rows.hidden.shape[1]
    others = listeners[NEXT] + listeners[PREVIOUS] + listeners[OTHERS]
    links, is_outside = others * terms.meetings, rows.inputs[row, CONTEXT_INPUTS + OUTSIDE] > 0
    turn.word_price, turn.message_price = unit_prices(terms, slots, links)
    if not is_outside:  # Whoever consulted an outsider has paid.
        turn.notice_price = terms.notice * (others + 1 if terms.self_play else 1) / links
    for role in range(ROLES):
        words = CONFIRM_LEAK * gates[CONFIRM + role]
        for slot in range(slots if gates[SPEAK + role] else 0):
            option = rows.said[row, role * slots + slot]
            words += leaks[option]
            if options[2 * option] == _MOVE and not is_outside:
                turn.price += CONSULT_NOTICES * turn.notice_price
                terms.consults += 1
        messages = listeners[role] * (words > 0 or gates[ASK + role])
        turn.price += listeners[role] * words * turn.word_price + messages * turn.message_price
        terms.messages += messages


@compiled
def decision_reward(terms: Array, regret: float, agreed: float, picked: int, slots: int, size: int) -> float:
    """What picking a slot earns. `size` seats learn in the round, and under a team's reward they share its cost."""
    cost = terms.regret * (regret + _LATE * picked / slots)
    return float(terms.agreement * agreed - cost / (1 if terms.individual else size))
