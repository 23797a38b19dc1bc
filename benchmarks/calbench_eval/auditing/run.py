"""Runs an audit: plays the games, trains the predictors on some, and measures leakage on the held-out rest."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calbench_agents import Llm
from calbench_agents.learned.weights_cache import pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.teams import GivenTeam, Roster
from calbench_env import Errand, Metrics, Scenario
from calbench_env.errors import FieldError, require_integer
from calbench_env.metrics.intervals import Estimate, t_interval
from calbench_env.rules.game import Game
from calbench_env.settings import GameSettings
from calbench_eval.auditing.predictors import log_losses
from calbench_eval.auditing.samples import Classes, Route, Samples, samples_of
from calbench_eval.results.summary import estimate
from calbench_eval.run.playing import finish, start
from calbench_eval.run.tasks import Tasks

MIN_GAMES, DEFAULT_GAMES = 20, 600
DEFAULT_CELLS = 10
"""Cells replayed in each held-out game. So few keep exposure a small part of the time, even for slow policies."""

_HELD_OUT, _VALIDATION = 0.3, 0.1

_Table = NDArray[Any]


@dataclass(frozen=True)
class RouteBits:
    """Bits for one route (who learns about whom), as means over the held-out games."""

    hidden: float
    """The log loss without messages, which is roughly the most that could be learned."""
    gained: Estimate


@dataclass(frozen=True)
class Audit:
    """The result of `audit`: a lower bound on the bits leaked per game, with its 95% interval `low` to `high`."""

    team: str
    bits_per_game: float
    low: float
    high: float
    games: int
    distinct: int
    """The number of different starting calendars. Games that share them count as one, here and in `held_out`."""
    held_out: int
    cost_levels: tuple[int, ...]
    routes: dict[str, RouteBits]
    figures: dict[str, Estimate]
    """The team's success rate, excess cost, VPS and score, over all the games."""
    bounded: int
    """The number of games in which the oracle timed out, so that their excess cost is an upper bound."""
    invalid_turns: int
    """The total number of turns that the rules rejected. Their messages were never delivered."""
    text_sent: bool
    """Whether free text was sent. The eavesdropper sees only its length and the slot numbers in it."""
    exposure: Estimate | None = None
    """Bits a game by counterfactual replay, over the held-out games. None if a seat is not reproducible."""
    exposure_cells: int | None = None
    """How many cells of a game were sampled for `exposure`. None if all were replayed."""
    exposure_note: str | None = None
    """Why there is no exposure."""


@pinned_weights()
@no_stray_calls()
def audit(
    team: GivenTeam,
    scenarios: Iterable[Scenario],
    *,
    seed: int = 0,
    on_game: Callable[[], object] | None = None,
    exposure_cells: int | None = DEFAULT_CELLS,
    **settings: Any,
) -> Audit:
    """Play a team once on each scenario, and measure what an eavesdropper learns, as `calbench audit` does.

    Exposure is measured on the held-out games, from `exposure_cells` cells of each, or from all if that is None.
    `settings` are `max_sweeps`, `max_retries`, `weights` and `oracle_seconds`.
    """
    game_settings, seed = GameSettings(**settings), require_integer("seed", seed)
    cells = None if exposure_cells is None else require_integer("exposure_cells", exposure_cells, 1)
    checked = Tasks.of(scenarios, game_settings.oracle_seconds, distinct=False)
    groups = _by_calendars(tasks := list(checked))
    roster = _checked_roster(team, checked, len(groups))
    rng, classes = Random(seed), Classes(tasks)
    rng.shuffle(groups)
    games, results = [], list[list[Metrics]]()
    held_out = round(_HELD_OUT * len(groups))
    to_replay: list[list[Game]] = [[] for _ in range(held_out)]
    for place, group in enumerate(groups):
        parts = []
        results.append([])
        for scenario in group:
            game, metrics = _play(roster, scenario, seed, game_settings)
            parts.append(samples_of(game, classes, rng, cap_factor=max(1, DEFAULT_GAMES // len(tasks))))
            results[-1].append(metrics)
            if place < held_out:
                to_replay[place].append(game)
            if on_game is not None:
                on_game()
        games.append(Samples.mean(parts))

    # Replays come after all the games, so that a policy with shared state plays as it would without them.
    exposure, sampled, note = _exposure(to_replay, roster, seed, cells)
    hidden, gained = _measure(games[held_out:], games[:held_out], classes)
    total = t_interval(gained.sum(axis=1).tolist())
    assert total.low is not None
    assert total.high is not None
    routes = {
        route.name.lower(): RouteBits(float(hidden[:, route].mean()), t_interval(gained[:, route].tolist()))
        for route in Route
    }
    played = [result for group in results for result in group]
    return Audit(
        team=roster.teams[0].spec,
        bits_per_game=total.mean,
        low=total.low,
        high=total.high,
        games=len(tasks),
        distinct=len(groups),
        held_out=held_out,
        cost_levels=classes.levels,
        routes=routes,
        figures=_figures(results),
        bounded=sum(result.oracle_status == "bound" for result in played),
        invalid_turns=sum(result.invalid_turns for result in played),
        text_sent=any(result.vps_text != 0 for result in played),
        exposure=exposure,
        exposure_cells=sampled,
        exposure_note=note,
    )


def _exposure(
    groups: list[list[Game]], roster: Roster, seed: int, cells: int | None
) -> tuple[Estimate | None, int | None, str | None]:
    """Return the mean exposure, the size of the sample if there was one, and the reason if there is no mean."""
    (team,), means, sampled = roster.teams, [], None
    for group in groups:
        totals = []
        for game in group:
            makers = [partial(roster.make, name) for name in team.seats(game.scenario)]
            found = replay_seats(game, makers, seed, cells=cells)
            if (total := found.total) is None:  # Leaving this game out would bias the mean.
                return None, None, found.note
            totals.append(total)
            sampled = sampled or found.sampled
        means.append(fmean(totals))
    return t_interval(means), sampled, None


def _by_calendars(tasks: list[Scenario]) -> list[list[Scenario]]:
    """Group tasks that share calendars, so that none is split between the training and test sets."""
    groups = defaultdict(list)
    for scenario in tasks:
        key = tuple(
            tuple((item.cost, item.blocked) if isinstance(item, Errand) else item is None for item in calendar)
            for calendar in scenario.calendars
        )
        groups[key].append(scenario)
    return list(groups.values())


def _figures(results: list[list[Metrics]]) -> dict[str, Estimate]:
    return {
        name: estimate(name, [fmean(getattr(result, name) for result in group) for group in results])
        for name in ("success_rate", "excess_cost", "vps", "score")
    }


def _checked_roster(team: GivenTeam, tasks: Tasks, distinct: int) -> Roster:
    if distinct < MIN_GAMES:
        which = "tasks" if distinct == len(tasks) else "tasks with different calendars"
        raise FieldError("tasks", f"an audit needs at least {MIN_GAMES} {which}, got {distinct}")
    for scenario in tasks.samples.values():
        if scenario.num_agents < 2:
            raise FieldError("tasks", f"task {scenario.task_id!r} has one agent, so there is nobody to learn about")
    roster = Roster([team], tasks.samples.values())
    if any(isinstance(policy, Llm) for policy in roster.samples.values()):
        raise FieldError("team", "an audit takes no language model, since it neither journals calls nor reads text")
    return roster


def _play(roster: Roster, scenario: Scenario, seed: int, settings: GameSettings) -> tuple[Game, Metrics]:
    (team,), env = roster.teams, start(scenario, dict(settings))
    try:
        finish(env, [roster.make(name) for name in team.seats(scenario)], seed)
    except (Exception, SystemExit) as error:  # Skipping the game would bias the result.
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"
        raise FieldError("team", f"{team.spec} failed on task {scenario.task_id!r} ({cause})") from error
    return env.game, env.metrics()


def _measure(known: list[Samples], held_out: list[Samples], classes: Classes) -> tuple[_Table, _Table]:
    """Return the bits unknown without messages, and the bits that messages reveal, each shaped (games, routes)."""
    split = max(1, round(_VALIDATION / (1 - _HELD_OUT) * len(known)))
    training, validation = Samples.join(known[split:]), Samples.join(known[:split])
    test = Samples.join(held_out)
    cells = np.repeat(np.arange(len(held_out)), [len(game.labels) for game in held_out]) * len(Route) + test.routes
    before, after = (
        np.bincount(cells, bits * test.weights, len(held_out) * len(Route)).reshape(-1, len(Route))
        for bits in log_losses(training, validation, test, classes.count)
    )
    return before, before - after
