"""The learning curve: evaluations on held-out games, which are the same for every seed, as a CSV file and a plot."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from calbench_env.aec import CalBenchEnv
from calbench_env.exposure.measure import measure_exposure
from calbench_env.io.files import write_atomically
from calbench_env.metrics.intervals import mean_of
from calbench_env.metrics.score import Scorer, strict_score
from calbench_env.rules.game import Player
from calbench_training.episodes import play_game, stream_seed, teammate_makers
from calbench_training.recipe import Recipe

_METRICS = ("score", "success_rate", "excess_cost", "vps", "messages")
_EXPOSURE_CELLS = 4  # Few, so that evaluation stays a small share of training.
Curve = Sequence[Mapping[str, Any]]

_PANELS = {"score": "score", "success_rate": "success rate", "excess_cost": "excess cost", "vps": "VPS"}
_STRICT_PANELS = {"score_strict": "strict score"} | dict(list(_PANELS.items())[1:]) | {"exposure": "exposure (bits)"}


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


def write_csv(path: Path, curve: Curve) -> None:
    write_atomically(path, [pd.DataFrame(curve).to_csv(index=False, lineterminator="\n").encode()])


def draw(path: Path, curves: Mapping[str, Curve], references: Mapping[str, Mapping[str, float]]) -> None:
    """Plot each curve against PPO steps, with a horizontal line for each reference team."""
    panels = _STRICT_PANELS if all("exposure" in curve[-1] for curve in curves.values()) else _PANELS
    figure = Figure(figsize=(3 * len(panels), 3.3), layout="constrained")
    for panel, (name, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for label, curve in curves.items():
            # Of the lessons, all at step 0, keep the last.
            latest = {row["steps"]: row[name] for row in curve if row.get(name) is not None}
            panel.plot(list(latest), list(latest.values()), marker=".", label=label)
        for (label, figures), dashes in zip(references.items(), ("--", ":", "-."), strict=False):
            panel.axhline(figures[name], color="0.3", linestyle=dashes, linewidth=1, label=label)
        own = name == "score" and any("team_score" in curve[0] for curve in curves.values())
        panel.set(title="the learner's own score" if own else title, xlabel="PPO steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if panels is _STRICT_PANELS and name in ("score_strict", "excess_cost"):  # The start is far from the end.
            panel.set_yscale("symlog", linthresh=0.1 if name == "score_strict" else 10)
            panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    write_atomically(path, [picture.getvalue()])
