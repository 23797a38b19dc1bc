"""Ratings: what a seat adds to its team in the mixed seatings. docs/guides/tournaments.md gives the method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from calbench_env.metrics.intervals import Estimate, Grid, mean_of
from calbench_eval.results.tables import SCORE, STRICT, Figures
from calbench_eval.tournaments.crossplay import OWN_FIGURES, SeatingResults
from calbench_eval.tournaments.design import Seating, effect_codes, has_full_rank

RATING_OF = {STRICT: "rating", SCORE: "score_rating", "success_rate": "success_rating"}
RATING_FIGURES = (*RATING_OF.values(), *OWN_FIGURES)
_TOO_FEW = {
    STRICT: "too few finished seatings have exposure to tell the programs apart; finish the run with exposure, or play "
    "another with cross-play, more --tables or more programs that have exposure",
    SCORE: "the finished seatings cannot tell the policies apart; repeat the run to finish it",
}


@dataclass(frozen=True)
class Rating:
    """One policy in the mixed seatings, on one kind of task."""

    setting: str
    policy: str
    tasks: int
    games: int
    """The games behind the figures in which it had a seat."""
    errored: int
    """Games of its seatings that were lost, through no fault of a policy."""
    bounded: int
    """Games in which the oracle ran out of time."""
    crashed: int
    """Games that it crashed. Those that another policy crashed are not counted here."""
    has_model: bool
    figures: dict[str, Estimate | None]
    """`rating` is what the policy adds to the team's strict score, against the mean of the programs that have one.

    `score_rating` and `success_rating` are the same for the score and the success rate, against the mean of all the
    policies. The names of its seats' own figures start with `own_`.
    """
    rank: int | None
    """Its place among the policies that have the same `ranked_by`, from 1. Ratings whose intervals overlap are tied."""
    ranked_by: str | None
    """`score_strict` if it is ranked on `rating`, `score` if on `score_rating`, and None if it has no rank."""
    why_unranked: str | None


def ratings(setting: str, results: SeatingResults) -> list[Rating]:
    """The ranked programs from the best to the worst, then the ranked models, and then the policies with no rank."""
    design, found = results.design, []
    effects = {figure: _effects(results, figure) for figure in RATING_OF}
    programs = set(design.policies) - results.with_model if results.measures_exposure else set()
    others = {policy: effect for policy, effect in effects[SCORE].items() if policy not in programs}
    ranks = tied_ranks(effects[STRICT]) | tied_ranks(others)
    for policy in [*ranks, *(policy for policy in design.policies if policy not in ranks)]:
        own = [seating for seating in design.mixed if policy in seating]
        figures = {RATING_OF[figure]: effect.get(policy) for figure, effect in effects.items()}
        figures |= _own_figures(results, policy, results.having(SCORE, own), *OWN_FIGURES)
        figures |= _own_figures(results, policy, results.having(STRICT, own), "own_exposure")
        tasks, score = results.tasks if results.places.keys() & own else 0, STRICT if policy in programs else SCORE
        counts = tasks, *results.counts(own), results.crashes(policy, own)
        why = results.without_exposure.get(policy, _TOO_FEW[score])
        place = (ranks[policy], score, None) if policy in ranks else (None, None, why)
        found.append(Rating(setting, policy, *counts, policy in results.with_model, figures, *place))
    return found


def tied_ranks(effects: Mapping[str, Estimate]) -> dict[str, int]:
    """Each policy's rank, the best first. A new rank starts only where no interval above reaches one below."""
    order, ranks, rank = sorted(effects, key=lambda policy: -effects[policy].mean), {}, 1
    lows = [-inf if (low := effects[policy].low) is None else low for policy in order]
    highs = [inf if (high := effects[policy].high) is None else high for policy in order]
    for place, policy in enumerate(order):
        if min(lows[:place], default=inf) > max(highs[place:]):
            rank = place + 1
        ranks[policy] = rank
    return ranks


def _own_figures(results: SeatingResults, policy: str, seatings: Sequence[Seating], *names: str) -> Figures:
    """The means over the policy's seats, but not in games that another policy crashed."""
    crashed = results.grid("own_crashed") > 0
    own = np.zeros_like(crashed)
    for seating in seatings:
        own[results.places[seating]] = [name == policy for name in seating]
    return results.estimates(names, own & ~(crashed & ~own).any(axis=2, keepdims=True))


def _effects(results: SeatingResults, figure: str) -> dict[str, Estimate]:
    """Fitted to the mixed seatings that have the figure. If some lack it and few are left, cross-play joins them."""
    design, fitted = results.design, results.having(figure, results.design.mixed)
    if len(fitted) < len(design.mixed):
        rotations = (seating for pair in design.pairs for seating in design.rotations(*pair))
        both = results.having(figure, dict.fromkeys([*fitted, *rotations]))
        if len(fitted) < design.seats * (len({name for seating in both for name in seating}) + 1):
            fitted = both
    seatings, balanced = _rateable(fitted), set(fitted) == set(design.mixed)
    return main_effects(seatings, results.grid(figure)[[results.places[each] for each in seatings], :, 0], balanced)


def _rateable(seatings: list[Seating]) -> list[Seating]:
    """Leave out the seatings of each policy that never has some seat, since it would be rated on the others."""
    in_each_seat = [set(seat) for seat in zip(*seatings, strict=True)]
    partial = {name for seating in seatings for name in seating if any(name not in seat for seat in in_each_seat)}
    return _rateable([seating for seating in seatings if partial.isdisjoint(seating)]) if partial else seatings


def main_effects(seatings: Sequence[Seating], values: Grid, balanced: bool = True) -> dict[str, Estimate]:
    """Each policy's effect on `values`, which are (seatings, tasks), by least squares on each task.

    `balanced` says that each policy has each seat equally often. The result is empty if the seatings cannot tell the
    policies apart.
    """
    policies = sorted({name for seating in seatings for name in seating})
    if len(policies) < 2:
        return {}
    count, seats = len(seatings), len(seatings[0])
    codes = effect_codes(np.array([list(map(policies.index, seating)) for seating in seatings]), len(policies))
    contrasts = effect_codes(np.arange(len(policies)), len(policies))
    # With enough seatings, a policy has an effect for each seat, and its rating is their mean. A leader matters far
    # more than a follower, so this explains much that would otherwise widen the interval. Seatings that are not
    # balanced must have such effects, or a policy would be rated on the seats that it happened to get.
    features = codes.reshape(count, -1)
    if count >= features.shape[1] + (2 * seats if balanced else seats) and has_full_rank(features):
        contrasts = np.tile(contrasts, seats) / seats
    elif not (balanced and has_full_rank(features := codes.sum(axis=1))):
        return {}
    features, values = features - features.mean(axis=0), values - values.mean(axis=0)
    fit, freedom = np.linalg.pinv(features), count - features.shape[1] - 1
    residuals, unplayed = values - features @ (fit @ values), 1 - count / len(policies) ** seats
    effects = {}
    for policy, weights in zip(policies, contrasts @ fit, strict=True):
        # The seatings are a sample too, as a pool's seeds are. So each gets a row: the rating on each task, plus its
        # residual, scaled so that the standard error of the rows is that of the fit. Rounding removes numerical noise.
        scale = np.sqrt(unplayed * (weights @ weights) * count * (count - 1) / max(freedom, 1))
        effect = mean_of((weights @ values + scale * residuals).round(12))
        effects[policy] = effect if freedom else Estimate(effect.mean, None, None)
    return effects
