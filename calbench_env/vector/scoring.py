"""Compiled version of `metrics/score.py` and `metrics/scorecard.py`. Sums keep their order, so scores match exactly."""

import numpy as np

from calbench_env.metrics.leakage import UNIT
from calbench_env.metrics.score import SCORE_SCALE, saturate
from calbench_env.vector.arrays import ERRAND, Array, GameState, record
from calbench_env.vector.numba_adapter import compiled

RESULT = record(success_rate="f8", excess_cost="i8", vps="f8", score="f8")

compiled(saturate)  # Lets compiled code call the Python scorer's own function.


@compiled
def begin_scoring(s: GameState) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    errands = total = links = 0
    for seat in range(agents):
        state = s.seats[seat]
        state.sent = state.leaked = state.missed = state.share = state.score = 0
        for slot in range(slots):
            errands += s.start[seat, slot].kind == ERRAND
            total += s.start[seat, slot].cost * (s.start[seat, slot].kind == ERRAND)
    for meeting in range(s.counts.all):
        s.steps[meeting].scheduled = s.steps[meeting].priced = False
        links += (s.meetings[meeting].size - 1) * (meeting < s.counts.new)
    game.failed = game.oracle_cost = game.oracle_worst = game.score = 0
    game.unsolved = False
    game.cost_scale = total / errands if total else 1.0
    game.vps_scale, game.message_scale = 0.5 * slots * max(1, links), 3 * max(1, links)


@compiled
def write_rewards(s: GameState, rules: Array, rewards: Array) -> None:
    """Write the rewards: the change in the team's score, or in each seat's score, since the last call."""
    game = s.game
    if not rules.individual:
        score = _team_totals(s, rules)[2]
        rewards[0], game.score = score - game.score, score
        return
    for seat in range(len(s.seats)):
        state = s.seats[seat]
        excess = max(0, state.paid - state.share)
        score = _score(game, rules, state.missed, excess, excess, state.leaked, state.sent)
        rewards[seat], state.score = score - state.score, score


@compiled
def write_result(s: GameState, rules: Array, result: Array) -> None:
    """Write the team's metrics of a game that has ended."""
    result.success_rate = (s.counts.new - s.game.failed) / s.counts.new
    result.excess_cost, result.vps, result.score = _team_totals(s, rules)


@compiled
def _team_totals(s: GameState, rules: Array) -> tuple[int, float, float]:
    """The team's excess cost, leakage and score."""
    game, paid, most, leaked, sent = s.game, 0, 0, 0, 0
    for seat in range(len(s.seats)):
        state = s.seats[seat]
        paid, most, leaked, sent = paid + state.paid, max(most, state.paid), leaked + state.leaked, sent + state.sent
    excess, worst = paid - game.oracle_cost, max(0, most - game.oracle_worst)
    return excess, leaked / UNIT, _score(game, rules, game.failed, excess, worst, leaked, sent)


@compiled
def _score(game: Array, weights: Array, failed: int, excess: int, worst: int, leaked: int, messages: int) -> float:
    penalty = (
        weights.failure * failed
        + weights.excess * saturate(excess, game.cost_scale)
        + weights.worst * saturate(worst, game.cost_scale)
        + weights.vps * saturate(leaked / UNIT, game.vps_scale)
        + weights.messages * saturate(messages, game.message_scale)
    )
    return 0.0 - float(np.rint(penalty * SCORE_SCALE)) / SCORE_SCALE
