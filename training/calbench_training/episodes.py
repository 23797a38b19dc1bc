"""Plays whole games for imitation and evaluation, with the learner in every seat or in one seat among teammates."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from calbench_agents.loading.teammates import policy_makers
from calbench_env.aec import CalBenchEnv
from calbench_env.exposure.measure import measure_exposure
from calbench_env.metrics.intervals import mean_of
from calbench_env.metrics.score import Scorer, strict_score
from calbench_env.rules.game import Player, play_to_end
from calbench_env.single import PolicyMaker
from calbench_training.recipe import Recipe

_METRICS = ("score", "success_rate", "excess_cost", "vps", "messages")
_EXPOSURE_CELLS = 4  # Few, so that evaluation stays a small share of training.


def stream_seed(*name: object) -> int:
    """Derive the seed of a named random stream, so that training, evaluation and resumed runs get different games."""
    return int.from_bytes(hashlib.sha256(repr(name).encode()).digest()[:7])


def teammate_makers(spec: str | None, shape: tuple[int, int], field: str = "teammates") -> list[PolicyMaker] | None:
    return None if spec is None else policy_makers(field, spec, shape[0] - 1, shape)


def play_game(
    env: CalBenchEnv, learner: Callable[[int], Player], teammates: Sequence[PolicyMaker] | None, rng: Random
) -> int | None:
    """Play a new game, and return the learner's seat, or None in self-play. `learner` makes its policy for a seat."""
    env.reset(seed=rng.getrandbits(63))
    scenario, seat = env.game.scenario, None
    if teammates is None:
        policies = [learner(seat) for seat in range(scenario.num_agents)]
    else:
        seat = rng.choice(scenario.attendees)
        policies = [make() for make in teammates]
        policies.insert(seat, learner(seat))
    for policy in policies:
        seed = rng.getrandbits(32)
        if hasattr(policy, "reset"):
            policy.reset(seed)
    play_to_end(env.game, policies)
    return seat


def evaluate_held_out(recipe: Recipe, learner: Callable[[int], Player]) -> dict[str, Any]:
    """Return mean metrics on games that are the same for every seed. `learner(seat)` is a policy.

    `score_margin` reaches the further end of the score's 95% interval, if any. With individual rewards `score` is the
    mean of the learner's seats, and the team's is `team_score`. Self-play adds sampled `exposure`, and `score_strict`.
    """
    env, own = CalBenchEnv(**recipe.env, actions="turns"), recipe.env.get("reward_mode") == "individual"
    teammates = teammate_makers(recipe.teammates, recipe.shape)
    games, scores, bits, strict = [], [], [], []
    for number in range(recipe.evaluation.games):
        seat = play_game(env, learner, teammates, Random(stream_seed("held out", number)))
        games.append(game := env.metrics())
        seats = game.agents if seat is None else [game.agents[seat]]
        scores.append(fmean(agent.score for agent in seats) if own else game.score)
        if teammates is None:
            makers = [partial(learner, seat) for seat in range(len(game.agents))]
            exposure = measure_exposure(env.game, makers, cells=_EXPOSURE_CELLS, seed=number)
            bits.append(exposure.total)
            strict.append(strict_score(game, exposure, Scorer(env.game.scenario, env.settings.weights)))
    means = {name: fmean(getattr(game, name) for game in games) for name in _METRICS}
    score = mean_of(np.array([scores]))
    margin = None if score.low is None or score.high is None else max(score.high - score.mean, score.mean - score.low)
    figures: dict[str, Any] = means | {"score": score.mean, "score_margin": margin}
    if strict:
        figures |= {"exposure": fmean(bits), "score_strict": fmean(strict)}
    return figures | {"team_score": means["score"]} if own else figures
