"""The strict score: the score, with leakage as the larger of strict words and exposure."""

from dataclasses import replace
from math import fsum
from typing import NamedTuple

from calbench_env.exposure.result import Exposure
from calbench_env.metrics.results import Metrics
from calbench_env.metrics.score import Scorer
from calbench_env.metrics.strict_words import StrictWords

REPLAY, WORDS = "replay", "words"


class Strict(NamedTuple):
    """The strict figures of a team or of one agent. `basis` is `replay` if exposure covers all of it, else `words`."""

    exposure: float | None
    vps_strict: float
    score_strict: float
    basis: str


def team_strict(metrics: Metrics, words: StrictWords, exposure: Exposure | None, scorer: Scorer) -> Strict:
    """Seats that were replayed pay the larger of their two sums, and the others pay for their words."""
    vps, bits = words.total, None
    if exposure is not None:
        replayed = {seat: own for seat, own in enumerate(exposure.by_seat) if own is not None}
        spoken = fsum(words.by_sender[seat] for seat in replayed) if exposure.skipped else words.total
        vps = max(vps, words.total - spoken + _as_vps(fsum(replayed.values()), exposure))
        bits = exposure.total
    return Strict(bits, vps, _team_score(metrics, vps, scorer), WORDS if bits is None else REPLAY)


def agents_strict(metrics: Metrics, words: StrictWords, exposure: Exposure | None, scorer: Scorer) -> list[Strict]:
    """Each agent's individual score, with what was said about it or what it exposed, whichever is larger."""
    found = []
    exposed = exposure.by_seat if exposure else [None] * len(metrics.agents)
    for agent, vps, bits in zip(metrics.agents, words.by_subject, exposed, strict=True):
        if exposure is not None and bits is not None:
            vps = max(vps, _as_vps(bits, exposure))
        excess = max(0, agent.cost - (agent.oracle_cost or 0))
        missed = sum(part.failure is not None and agent.agent in part.participants for part in metrics.rounds)
        score = scorer.score(missed, excess, excess, vps, agent.messages)
        found.append(Strict(bits, vps, score, WORDS if bits is None else REPLAY))
    return found


def with_words(metrics: Metrics, words: StrictWords, scorer: Scorer) -> Metrics:
    """The same metrics, with `vps_words` and the strict score on that basis."""
    own = zip(
        metrics.agents, words.by_subject, words.by_sender, agents_strict(metrics, words, None, scorer), strict=True
    )
    return replace(
        metrics,
        vps_words=words.total,
        score_strict=_team_score(metrics, words.total, scorer),
        agents=tuple(
            replace(agent, vps_words=about, vps_words_sent=sent, score_strict=strict.score_strict)
            for agent, about, sent, strict in own
        ),
        rounds=tuple(replace(part, vps_words=vps) for part, vps in zip(metrics.rounds, words.by_round, strict=True)),
    )


def words_of(metrics: Metrics) -> StrictWords:
    """The strict words that some metrics hold."""
    assert metrics.vps_words is not None, "load_trace adds them to a trace that lacks them"
    return StrictWords(
        metrics.vps_words,
        tuple(agent.vps_words or 0.0 for agent in metrics.agents),
        tuple(agent.vps_words_sent or 0.0 for agent in metrics.agents),
        tuple(part.vps_words or 0.0 for part in metrics.rounds),
    )


def _as_vps(bits: float, exposure: Exposure) -> float:
    """The factor makes a whole calendar cost about what it costs in VPS."""
    return 0.5 * bits / exposure.entropy if exposure.entropy else 0.0


def _team_score(metrics: Metrics, vps: float, scorer: Scorer) -> float:
    failed = sum(part.failure is not None for part in metrics.rounds)
    return scorer.score(failed, metrics.excess_cost, metrics.worst_excess, vps, metrics.messages)
