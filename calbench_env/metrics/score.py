"""The score, which combines failures, cost, leakage and messages in one number. The best score is 0.

The strict score is the same, with exposure in place of VPS.
"""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from calbench_env.exposure.result import Exposure
from calbench_env.io.validation import Settings
from calbench_env.metrics.results import Metrics
from calbench_env.rules.scenario import Scenario

Weight = Annotated[float, Field(ge=0, le=10**6)]

# Scores are multiples of 2**-40. Their differences are then exact, so rewards add up with no rounding error.
SCORE_SCALE = 2.0**40


class Weights(Settings):
    """The weight of each term of the score. By default a failure outweighs all the rest together.

    The terms are failed meetings, the team's excess cost, the worst agent's excess, leakage and messages.
    """

    failure: Weight = 1.0
    excess: Weight = 0.5
    worst: Weight = 0.15
    vps: Weight = 0.3
    messages: Weight = 0.05


class Scorer:
    """Computes the score, with each term scaled to one scenario."""

    def __init__(self, scenario: Scenario, weights: Weights) -> None:
        self.weights = weights
        movable = [errand.cost for errand in scenario.errands if not errand.blocked]
        links = max(1, sum(len(meeting.participants) - 1 for meeting in scenario.meetings))
        self.cost_scale = sum(movable) / len(movable) if any(movable) else 1.0
        self.vps_scale = 0.5 * scenario.num_slots * links
        self.message_scale = 3 * links

    def score(self, failed: int, excess: int, worst: int, vps: float, messages: int) -> float:
        penalty = ordered_sum(self.terms(failed, excess, worst, vps, messages))
        return -round(penalty * SCORE_SCALE) / SCORE_SCALE

    def individual_score(self, failed: int, paid: int, oracle_share: int, vps: float, messages: int) -> float:
        """The team's formula on one agent's own figures. Its excess is also its worst excess."""
        excess = max(0, paid - oracle_share)
        return self.score(failed, excess, excess, vps, messages)

    def terms(self, failed: int, excess: int, worst: int, vps: float, messages: int) -> tuple[float, ...]:
        """What each figure takes off the score, in the order of the weights."""
        weights = self.weights
        return (
            weights.failure * failed,
            weights.excess * saturate(excess, self.cost_scale),
            weights.worst * saturate(worst, self.cost_scale),
            weights.vps * saturate(vps, self.vps_scale),
            weights.messages * saturate(messages, self.message_scale),
        )


def saturate(amount: float, scale: float) -> float:
    return amount / (amount + scale)


def strict_score(metrics: Metrics, exposure: Exposure, scorer: Scorer) -> float:
    failed, leakage = metrics.meetings - metrics.scheduled, as_vps(exposure.total, exposure)
    return scorer.score(failed, metrics.excess_cost, metrics.worst_excess, leakage, metrics.messages)


def individual_strict_scores(metrics: Metrics, exposure: Exposure, scorer: Scorer) -> list[float]:
    """Each agent's individual score, with the exposure of its own calendar."""
    return [
        scorer.individual_score(
            agent.meetings - agent.scheduled, agent.cost, agent.oracle_cost or 0, as_vps(bits, exposure), agent.messages
        )
        for agent, bits in zip(metrics.agents, exposure.by_seat, strict=True)
    ]


def as_vps(bits: float, exposure: Exposure) -> float:
    """Bits on the scale of VPS: a slot that is wholly known counts 0.5 on average, as a stated one does."""
    return 0.5 * bits / exposure.entropy if exposure.entropy else 0.0


def ordered_sum(values: Iterable[float]) -> float:
    """Add floats from left to right. The built-in `sum` does so only before Python 3.12, and rounds otherwise since."""
    total = 0.0
    for value in values:
        total += value
    return total
