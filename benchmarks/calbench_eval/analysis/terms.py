"""A score split into its terms, rounded so that they still add up to it, and why one team is ahead of the next."""

from collections.abc import Mapping
from math import floor
from typing import Any

from calbench_eval.analysis.leaderboards import Leaderboard
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import SCORE, STRICT, Block
from calbench_eval.results.summary import Summary

TERMS_OF = {
    STRICT: ("term_failure", "term_excess", "term_worst", "term_exposure", "term_messages"),
    SCORE: ("term_failure", "term_excess", "term_worst", "term_vps", "term_messages"),
}


def rounded_terms(figures: Mapping[str, Any], score: str) -> dict[str, int]:
    """What each term takes off a score, in thousandths, by its name in words. Empty if there is no such score.

    The terms with the largest remainders are rounded up, until they add up to the score as it is shown.
    """
    if figures.get(score) is None:
        return {}
    exact = {METRICS[term].heading: 1000 * figures[term] for term in TERMS_OF[score]}
    terms = {name: floor(value) for name, value in exact.items()}
    missing = round(-1000 * round(figures[score], 3)) - sum(terms.values())
    for name in sorted(terms, key=lambda name: terms[name] - exact[name])[:missing]:
        terms[name] += 1
    return terms


def terms_of(summary: Summary, score: str) -> dict[str, int]:
    return rounded_terms({name: estimate and estimate.mean for name, estimate in summary.figures.items()}, score)


def why_ahead(board: Leaderboard, block: Block) -> str | None:
    """One sentence on which terms put a block's first team ahead of its second. None with fewer than two."""
    ranked = [entry.summary for entry in block.entries if entry.rank]
    if len(ranked) < 2:
        return None
    first, second = ranked[:2]
    ours, theirs = (terms_of(team, block.ranked_by) for team in (first, second))
    gains = dict(sorted(((name, theirs[name] - ours[name]) for name in ours), key=lambda pair: -abs(pair[1])))
    if not sum(gains.values()):
        return f"{first.team} and {second.team} are level, to three decimal places."
    less = _listed([f"{gain / 1000:.3f} less to {name}" for name, gain in gains.items() if gain > 0])
    more = _listed([f"{-gain / 1000:.3f} more to {name}" for name, gain in gains.items() if gain < 0])
    pair = board.pairs.get((second.team, first.team))
    doubt = "" if pair and pair.differs(block.ranked_by) else ", perhaps by chance"
    though = f", though {more}" if more else ""
    return f"{first.team} leads {second.team}{doubt}: it loses {less}{though}."


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
