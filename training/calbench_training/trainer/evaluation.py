"""Evaluates a policy in the AEC environment, on held-out games that are the same for every recipe seed."""

from collections.abc import Callable
from random import Random
from statistics import fmean

from calbench_env.metrics.intervals import t_interval
from calbench_env.single import Player
from calbench_training.episodes import play_game, stream_seed, teammate_makers, whole_game_env
from calbench_training.recipe import Recipe

_METRICS = ("score", "success_rate", "excess_cost", "vps", "messages")


def scores_own_seat(recipe: Recipe) -> bool:
    """Whether one seat learns from its own rewards, so that its own score, not the team's, shows what it learns."""
    return recipe.teammates is not None and recipe.env.get("reward_mode") == "individual"


def evaluate_held_out(recipe: Recipe, learner: Callable[[int], Player]) -> dict[str, float]:
    """Return mean metrics and the half-width of the score's 95% confidence interval. `learner(seat)` is a policy.

    If `score` is the learner's own, the team's is added as `team_score`.
    """
    env, own = whole_game_env(recipe.env), scores_own_seat(recipe)
    teammates = teammate_makers(recipe.teammates, recipe.shape)
    games, scores = [], []
    for number in range(recipe.evaluation.games):
        seat = play_game(env, learner, teammates, Random(stream_seed("held out", number)))
        games.append(game := env.metrics())
        scores.append(game.agents[seat].score if own and seat is not None else game.score)
    means = {name: fmean(getattr(game, name) for game in games) for name in _METRICS}
    figures = means | {"score": fmean(scores), "score_margin": t_interval(scores).margin}
    return figures | {"team_score": means["score"]} if own else figures
