"""The strict score: the score, with exposure in place of VPS."""

from calbench_env.exposure.result import Exposure
from calbench_env.metrics.results import Metrics
from calbench_env.metrics.score import Scorer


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
