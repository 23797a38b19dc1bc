"""An audit: play, train on some of the games, and measure on the others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calbench_agents.registry import find_maker
from calbench_env import Metrics, Scenario
from calbench_env.errors import FieldError, require_integer
from calbench_env.rules.game import Game
from calbench_env.settings import GameSettings
from calbench_eval.auditing.predictor import Predictor
from calbench_eval.auditing.samples import Classes, Route, Samples, samples_of
from calbench_eval.playing import check_playable, finish, start
from calbench_eval.summary import Estimate, t_interval, wilson_interval
from calbench_eval.teams import Team, try_policy

FEWEST_GAMES, USUAL_GAMES = 20, 800

_HELD_OUT, _VALIDATION = 0.3, 0.1

_Table = NDArray[Any]


@dataclass(frozen=True)
class RouteBits:
    """Means for each held-out game, over the observers and subjects of one route."""

    hidden: float
    """What the predictor with no messages lacks, which is about all that there is to learn."""
    gained: Estimate


@dataclass(frozen=True)
class Audit:
    """`bits_per_game` is a lower bound on what the team gives away, and `low` to `high` is its 95% interval."""

    team: str
    bits_per_game: float
    low: float
    high: float
    games: int
    held_out: int
    cost_levels: tuple[int, ...]
    routes: dict[str, RouteBits]
    figures: dict[str, Estimate]
    """The team's success rate, excess cost, VPS and score, over all the games."""
    bounded: int
    """Games in which the oracle ran out of time, so that their excess is a ceiling."""
    text_sent: bool
    """The eavesdropper sees the length of free text and the slot numbers in it, and does not read it."""


def audit(
    team: str,
    scenarios: Iterable[Scenario],
    *,
    seed: int = 0,
    on_game: Callable[[], object] | None = None,
    **settings: Any,
) -> Audit:
    """Play a team (a SPEC) once on each scenario, and measure what an eavesdropper learns, as `calbench audit` does.

    `settings` are those of `evaluate`.
    """
    tasks, game_settings, seed = list(scenarios), GameSettings(**settings), require_integer("seed", seed)
    _check(Team(team), tasks, game_settings)
    rng, classes = Random(seed), Classes(tasks)
    rng.shuffle(tasks)
    games, results = [], []
    for scenario in tasks:
        game, metrics = _play(Team(team), scenario, seed, game_settings)
        games.append(samples_of(game, classes, rng, generosity=max(1, USUAL_GAMES // len(tasks))))
        results.append(metrics)
        if on_game is not None:
            on_game()

    held_out = round(_HELD_OUT * len(games))
    hidden, gained = _measure(games[held_out:], games[:held_out], classes)
    total = t_interval(gained.sum(axis=1).tolist())
    assert total.low is not None
    assert total.high is not None
    routes = {
        route.name.lower(): RouteBits(float(hidden[:, route].mean()), t_interval(gained[:, route].tolist()))
        for route in Route
    }
    figures = {"success_rate": wilson_interval([result.success_rate for result in results])}
    for name in ("excess_cost", "vps", "score"):
        figures[name] = t_interval([getattr(result, name) for result in results])
    bounded = sum(result.oracle_status == "bound" for result in results)
    text_sent = any(result.vps_text != 0 for result in results)
    return Audit(
        team,
        total.mean,
        total.low,
        total.high,
        len(games),
        held_out,
        classes.levels,
        routes,
        figures,
        bounded,
        text_sent,
    )


def _check(team: Team, tasks: list[Scenario], settings: GameSettings) -> None:
    if len(tasks) < FEWEST_GAMES:
        raise FieldError("tasks", f"an audit needs at least {FEWEST_GAMES} tasks, got {len(tasks)}")
    for scenario in tasks:
        if scenario.num_agents < 2:
            raise FieldError("tasks", f"task {scenario.task_id!r} has one agent, so there is nobody to learn about")
    check_playable([team], tasks, settings)
    find_maker.cache_clear()  # A policy's file may have been edited since this process last ran it.
    for name in dict.fromkeys(team.names):
        try_policy(name)


def _play(team: Team, scenario: Scenario, seed: int, settings: GameSettings) -> tuple[Game, Metrics]:
    env = start(scenario, dict(settings))
    try:
        finish(env, team.seats(scenario), seed)
    except (Exception, SystemExit) as error:  # To leave the game out would bias the figure.
        problem = f"{team.spec} failed on task {scenario.task_id!r} ({type(error).__name__}: {error})"
        raise FieldError("team", problem) from error
    return env.game, env.metrics()


def _measure(known: list[Samples], held_out: list[Samples], classes: Classes) -> tuple[_Table, _Table]:
    """The bits that are hidden with no messages, and those that messages give away, shaped (games, routes)."""
    split = max(1, round(_VALIDATION / (1 - _HELD_OUT) * len(known)))
    training, validation = Samples.join(known[split:]), Samples.join(known[:split])
    deaf, eavesdropper = (Predictor(training, validation, classes.count, hears) for hears in (False, True))

    test = Samples.join(held_out)
    cells = np.repeat(np.arange(len(held_out)), [len(game.labels) for game in held_out]) * len(Route) + test.routes
    before, after = (
        np.bincount(cells, predictor.surprise(test) * test.weights, len(held_out) * len(Route)).reshape(-1, len(Route))
        for predictor in (deaf, eavesdropper)
    )
    return before, before - after
