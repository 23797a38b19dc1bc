"""A linear approximation of one round's score. Prices are in units of the score times the number of meetings."""

import numpy as np
from numpy.typing import NDArray

from calbench_agents.learned.vocabulary import Vocabulary
from calbench_env.encoding import GlobalFeature, SlotFeature
from calbench_env.encoding.layout import Floats
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, UNIT
from calbench_env.metrics.score import Weights
from calbench_env.turns import Say, TurnLayout

WORD, MESSAGE, DIFFERENCE = range(3)

# The slope of squash(x, s) is s / (x + s)^2. It is taken where good teams play: VPS at s / 2, and messages at s.
_VPS_SLOPE, _MESSAGE_SLOPE = 1 / 1.5**2, 1 / 2**2
# In the strict score, a fully exposed slot counts as 0.5 of VPS. A slot whose twin differs is nearly fully exposed.
_VPS_A_SLOT = 0.45


def talk_prices(weights: Weights, slots: int, others: NDArray[np.int64]) -> Floats:
    """(games, 3): the price of a unit of VPS, of a message, and of a listener to whom the twin's messages differ."""
    vps = weights.vps * _VPS_SLOPE / (0.5 * slots)
    prices = np.array([vps, weights.messages * _MESSAGE_SLOPE / 3, vps * slots * _VPS_A_SLOT])
    return np.asarray(prices / np.maximum(1, others)[:, None], np.float32)


def option_leaks(vocabulary: Vocabulary) -> Floats:
    """The VPS of each of a network's options."""
    leaks = {Say.NOTHING: 0, Say.PROPOSE: PROPOSAL_LEAK}
    return np.array([leaks.get(kind, FULL_LEAK) / UNIT for kind in vocabulary.options[:, 0]], np.float32)


def regrets(observations: Floats, layout: TurnLayout) -> Floats:
    """(games, slots): the squashed cost of each slot above the cheapest that all participants can clear.

    It is 1 for a slot that some participant cannot clear. `observations` are the participants', padded with zeros.
    """
    general, _, by_slot = layout.base.split(layout.split_observation(observations).base)
    present = general[..., GlobalFeature.PARTICIPANT]
    closed = (present[..., None] > by_slot[..., SlotFeature.CLEARABLE]).any(1)
    totals = _cost(by_slot[..., SlotFeature.COST]).sum(1)
    above = np.maximum(0, totals - np.where(closed, np.inf, totals).min(1, keepdims=True))
    scale = np.maximum(1, _cost(general[..., GlobalFeature.MEAN_COST]).sum(1) / present.sum(1))[:, None]
    return np.where(closed, 1, above / (above + scale)).astype(np.float32)


def _cost(levels: Floats) -> Floats:
    """The inverse of `level`."""
    costs: Floats = np.rint(np.exp(levels * np.float32(3 * np.log(10))) - 1)
    return costs
