"""The prices in the round's reward. They are the slopes of the score where good teams play."""

from calbench_env.metrics.score import Weights
from calbench_env.vector.arrays import Array
from calbench_env.vector.numba_adapter import compiled
from calbench_training.recipe import Turns

# The slope of x / (x + s) is 1 / (s (1 + x / s)^2). These are the slopes times s. The first is averaged over games.
_COST_SLOPE, _VPS_SLOPE, _MESSAGE_SLOPE, _EXPOSURE_SLOPE = 0.85, 0.6, 0.33, 0.38
_WHOLE_GAME = 1.15  # A game's exposure over the sum of its rounds'. A booked slot tells later meetings something too.
_AGREEMENT = 0.15  # The bonus for picking the others' slot, until talk has its price.
_EARLY_FAILURE = 0.2  # A failure costs this share of its price at first, so that it does not drown the costs.
# The regret of the last slot over the first. Errands move to the first free slots, so if meetings do too, the calendars
# stay free in the same slots.
_LATE = 0.012


def write_prices(terms: Array, weights: Weights, turns: Turns, pressure: float) -> None:
    """`pressure` is the share of its price that talk has."""
    vps, messages = pressure * weights.vps, pressure * weights.messages
    terms["failure"] = weights.failure * turns.failure_price * (_EARLY_FAILURE + (1 - _EARLY_FAILURE) * pressure)
    terms["regret"] = _COST_SLOPE * (weights.excess + weights.worst)
    terms["agreement"] = _AGREEMENT * (1 - pressure)
    terms["word"] = turns.word_price * vps * _VPS_SLOPE / 0.5
    terms["message"] = messages * _MESSAGE_SLOPE / 3
    terms["notice"] = turns.information_price * vps * _EXPOSURE_SLOPE * _WHOLE_GAME


@compiled
def decision_reward(terms: Array, regret: float, agreed: float, picked: int, slots: int, size: int) -> float:
    """What picking a slot earns. `size` seats learn in the round, and under a team's reward they share its cost."""
    cost = terms.regret * (regret + _LATE * picked / slots)
    return float(terms.agreement * agreed - cost / (1 if terms.individual else size))
