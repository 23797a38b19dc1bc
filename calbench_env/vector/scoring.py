"""Scores and rewards. The twin of `metrics/score.py` and `metrics/scorecard.py`, down to the order of each sum."""

import numpy as np

from calbench_env.metrics.leakage import UNIT
from calbench_env.metrics.score import GRAIN
from calbench_env.vector.arrays import ERRAND, Array, Table
from calbench_env.vector.compiling import compiled


@compiled
def begin_scoring(t: Table) -> None:
    game, (agents, slots) = t.game, t.cells.shape
    errands = total = links = 0
    for seat in range(agents):
        state = t.seats[seat]
        state.sent = state.leaked = state.missed = state.share = state.score = 0
        for slot in range(slots):
            errands += t.start[seat, slot].kind == ERRAND
            total += t.start[seat, slot].cost * (t.start[seat, slot].kind == ERRAND)
    for meeting in range(t.counts.all):
        t.steps[meeting].scheduled = t.steps[meeting].priced = False
        links += (t.meetings[meeting].size - 1) * (meeting < t.counts.new)
    game.failed = game.oracle_cost = game.oracle_worst = game.score = 0
    game.unsolved = False
    game.cost_scale = total / errands if total else 1.0
    game.vps_scale, game.message_scale = 0.5 * slots * max(1, links), 3 * max(1, links)


@compiled
def pay(t: Table, rules: Array, rewards: Array) -> None:
    """The change in the team's score, or in each seat's, since the last payment."""
    game, paid, most, leaked, sent = t.game, 0, 0, 0, 0
    for seat in range(len(t.seats)):
        state = t.seats[seat]
        paid, most, leaked, sent = paid + state.paid, max(most, state.paid), leaked + state.leaked, sent + state.sent
        if rules.individual:
            excess = max(0, state.paid - state.share)
            score = _score(game, rules, state.missed, excess, excess, state.leaked, state.sent)
            rewards[seat], state.score = score - state.score, score
    if not rules.individual:
        score = _score(
            game, rules, game.failed, paid - game.oracle_cost, max(0, most - game.oracle_worst), leaked, sent
        )
        rewards[0], game.score = score - game.score, score


@compiled
def _score(game: Array, weights: Array, failed: int, excess: int, worst: int, leaked: int, messages: int) -> float:
    penalty = (
        weights.failure * failed
        + weights.excess * _squash(excess, game.cost_scale)
        + weights.worst * _squash(worst, game.cost_scale)
        + weights.vps * _squash(leaked / UNIT, game.vps_scale)
        + weights.messages * _squash(messages, game.message_scale)
    )
    return 0.0 - float(np.rint(penalty * GRAIN)) / GRAIN


@compiled
def _squash(amount: float, scale: float) -> float:
    return amount / (amount + scale)
