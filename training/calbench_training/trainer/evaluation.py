"""Evaluates a policy in the AEC environment, on held-out games that are the same for every recipe seed."""

from collections.abc import Callable
from random import Random
from statistics import fmean

from calbench_env.metrics.intervals import t_interval
from calbench_env.single import Player
from calbench_training.episodes import play_game, stream_seed, teammate_makers, whole_game_env
from calbench_training.recipe import Recipe

_METRICS = ("score", "success_rate", "excess_cost", "vps", "messages")


def evaluate_held_out(recipe: Recipe, learner: Callable[[int], Player]) -> dict[str, float]:
    """Return mean metrics and the half-width of the score's 95% confidence interval. `learner(seat)` is a policy."""
    env = whole_game_env(recipe.env)
    teammates = teammate_makers(recipe.teammates, recipe.shape)
    games = []
    for number in range(recipe.evaluation.games):
        play_game(env, learner, teammates, Random(stream_seed("held out", number)))
        games.append(env.metrics())
    means = {name: fmean(getattr(game, name) for game in games) for name in _METRICS}
    return means | {"score_margin": t_interval([game.score for game in games]).margin}
