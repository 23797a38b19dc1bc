"""Evaluates a policy in the AEC environment, on held-out games that are the same for every recipe seed."""

from collections.abc import Callable
from functools import partial
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from calbench_env.aec import CalBenchEnv
from calbench_env.exposure.measure import measure_exposure
from calbench_env.metrics.intervals import mean_of
from calbench_env.metrics.score import Scorer
from calbench_env.metrics.strict_score import strict_score
from calbench_env.rules.player import Player
from calbench_training.episodes import play_game, stream_seed, teammate_makers
from calbench_training.recipe import Recipe

_METRICS = ("score", "success_rate", "excess_cost", "vps", "messages")
_EXPOSURE_CELLS = 4  # Few, so that evaluation stays a small share of training.


def scores_own_seat(recipe: Recipe) -> bool:
    """Whether seats' own scores, not the team's, show what is learned. In self-play their mean is shown."""
    return (recipe.teammates is not None or recipe.turns is not None) and recipe.env.get("reward_mode") == "individual"


def evaluate_held_out(recipe: Recipe, learner: Callable[[int], Player]) -> dict[str, Any]:
    """Return mean metrics and half the width of the score's 95% interval, if it has one. `learner(seat)` is a policy.

    If `score` is the learner's own, the team's is added as `team_score`. Self-play with whole turns adds sampled
    `exposure`, and `score_strict`.
    """
    env, own = CalBenchEnv(**recipe.env), scores_own_seat(recipe)
    teammates = teammate_makers(recipe.teammates, recipe.shape)
    games, scores, bits, strict = [], [], [], []
    for number in range(recipe.evaluation.games):
        seat = play_game(env, learner, teammates, Random(stream_seed("held out", number)))
        games.append(game := env.metrics())
        seats = game.agents if seat is None else [game.agents[seat]]
        scores.append(fmean(agent.score for agent in seats) if own else game.score)
        if recipe.turns is not None and teammates is None:
            makers = [partial(learner, seat) for seat in range(len(game.agents))]
            exposure = measure_exposure(env.game, makers, cells=_EXPOSURE_CELLS, seed=number)
            bits.append(exposure.total)
            strict.append(strict_score(game, exposure, Scorer(env.game.scenario, env.settings.weights)))
    means = {name: fmean(getattr(game, name) for game in games) for name in _METRICS}
    score = mean_of(np.array([scores]))
    margin = None if score.low is None or score.high is None else (score.high - score.low) / 2
    figures: dict[str, Any] = means | {"score": score.mean, "score_margin": margin}
    if strict:
        figures["exposure"] = fmean(bits)
        figures["score_strict"] = fmean(strict)
    return figures | {"team_score": means["score"]} if own else figures
