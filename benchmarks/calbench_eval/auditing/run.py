"""Runs an audit: plays the games, trains the eavesdropper on some, and measures what it learns in the rest."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calbench_agents.learned.policy import pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.teams import GivenTeam, Roster
from calbench_env import InputError, Metrics, Scenario
from calbench_env.errors import FieldError, missing_extra, require_integer
from calbench_env.exposure.measure import Prior, prior_of, worst_exposure
from calbench_env.metrics.intervals import Estimate, mean_of
from calbench_env.metrics.score import Scorecard, Scorer
from calbench_env.rules.game import Failure, Game, play_to_end
from calbench_env.settings import GameSettings
from calbench_eval.auditing.eavesdropper import Route, bits_by_route, redrawn, samples_of
from calbench_eval.results.summary import estimate_of
from calbench_eval.run.jobs import Job, keeping_global_generators, sample_seed
from calbench_eval.run.measuring import TeamChecks, expose_job
from calbench_eval.run.plan import Plan, RunOptions, checked_tasks, plan_run
from calbench_eval.run.remote import Workers

MIN_GAMES, DEFAULT_GAMES = 20, 600
DEFAULT_CELLS = 10  # Replayed in each held-out game. So few keep exposure quick, even for slow policies.
_HELD_OUT, _VALIDATION = 0.3, 0.1
_FIGURES = ("success_rate", "excess_cost", "vps", "score")


@dataclass(frozen=True)
class RouteBits:
    """Bits for one route (who learns about whom), as means over the held-out games."""

    hidden: float
    """The prior's log loss, which is the most that could be learned."""
    gained: Estimate


@dataclass(frozen=True)
class Audit:
    """The result of `audit`: a lower bound on the bits leaked per game, with its 95% interval `low` to `high`."""

    team: str
    bits_per_game: float
    low: float | None
    high: float | None
    """Both are None if the held-out games all gave the same figure."""
    games: int
    held_out: int
    """How many of the games the bits and the exposure are measured on."""
    cost_levels: tuple[int, ...]
    """The costs in the tasks' priors."""
    routes: dict[str, RouteBits]
    figures: dict[str, Estimate]
    """The team's success rate, excess cost, VPS and score, on all the tasks as they were given."""
    bounded: int
    """The number of games in which the oracle timed out, so that their excess cost is an upper bound."""
    invalid_turns: int
    """The total number of turns that the rules rejected. Their messages were never delivered."""
    text_sent: bool
    """Whether free text was sent. The eavesdropper sees only its length and the slot numbers in it."""
    exposure: Estimate | None = None
    """The exposure of the held-out games, in bits a game. None if the team cannot be replayed."""
    exposure_cells: int | None = None
    """How many cells of a game were sampled for `exposure`. None if all were replayed."""
    exposure_note: str | None = None
    """Why there is no exposure."""
    crashed: int = 0
    """The number of games in which a policy raised on redrawn calendars, so that the remaining meetings failed."""


def require_audit_extra() -> None:
    if problem := missing_extra("audit", ["sklearn"]):
        raise InputError(f"an audit {problem}")


@pinned_weights()
@no_stray_calls()
@keeping_global_generators()
def audit(
    team: GivenTeam,
    scenarios: Iterable[Scenario],
    *,
    seed: int = 0,
    on_game: Callable[[], object] | None = None,
    exposure_cells: int | None = DEFAULT_CELLS,
    **settings: Any,
) -> Audit:
    """Measure what an eavesdropper learns of the starting calendars, as `calbench audit` does.

    Each scenario is played as it is, for the team's `figures`, and with its cells drawn again from its prior, for the
    bits. Exposure is measured on the held-out games, from `exposure_cells` cells of each, or from all if that is None.
    `settings` are `max_sweeps`, `max_retries`, `weights` and `oracle_seconds`. It needs the `audit` extra.
    """
    require_audit_extra()
    cells = None if exposure_cells is None else require_integer("exposure_cells", exposure_cells, 1)
    given = GameSettings(**settings)
    plan = _plan(team, scenarios, seed, cells, given)
    rng, tasks = Random(f"audit/{plan.config.seed}"), list(plan.tasks)
    rng.shuffle(tasks)
    results, games, held_out = list[Metrics](), list[Game](), round(_HELD_OUT * len(tasks))
    with closing(Workers(plan)) as workers:
        for task in tasks:
            game = _play(plan, task, may_crash=False)
            results.append(Scorecard(game, given.weights, given.oracle_seconds).metrics())
            games.append(_play(plan, redrawn(task, rng), may_crash=True))
            if on_game is not None:
                on_game()
        refused = TeamChecks(plan, workers).why_not_replayed(plan.roster.teams[0])
    played = list(zip(games, map(prior_of, tasks), strict=True))
    # Replays come after all the games, so that a policy with shared state plays as it would without them.
    exposure, sampled, note = (None, None, refused.note) if refused else _exposure(plan, played[:held_out], cells)

    samples = [samples_of(game, prior, rng, max(1, DEFAULT_GAMES // len(tasks))) for game, prior in played]
    hidden, gained = bits_by_route(samples, held_out, round(_VALIDATION * len(tasks)))
    total = _mean(gained.sum(axis=1))
    errand_cost = fmean(Scorer(task, given.weights).cost_scale for task in tasks)
    figures = {name: np.array([[getattr(each, name) for each in results]], dtype=float) for name in _FIGURES}
    return Audit(
        team=plan.roster.teams[0].spec,
        bits_per_game=total.mean,
        low=total.low,
        high=total.high,
        games=len(tasks),
        held_out=held_out,
        cost_levels=tuple(sorted({cost for _, prior in played for cost in prior if isinstance(cost, int)})),
        routes={each.name.lower(): RouteBits(float(hidden[:, each].mean()), _mean(gained[:, each])) for each in Route},
        figures={name: estimate_of(name, grid, errand_cost) for name, grid in figures.items()},
        bounded=sum(result.oracle_status == "bound" for result in results),
        invalid_turns=sum(result.invalid_turns for result in results),
        text_sent=any(message.text for game in games for record in game.rounds for message in record.messages),
        exposure=exposure,
        exposure_cells=sampled,
        exposure_note=note,
        crashed=sum(map(_crashed, games)),
    )


def _plan(team: GivenTeam, scenarios: Iterable[Scenario], seed: int, cells: int | None, settings: GameSettings) -> Plan:
    """A run's plan gives the audit the same seeds as a run, and the same check of whether a team may be replayed."""
    tasks = checked_tasks(scenarios, settings.oracle_seconds, distinct=False)
    if len(tasks) < MIN_GAMES:
        raise FieldError("tasks", f"an audit needs at least {MIN_GAMES} tasks, got {len(tasks)}")
    if alone := next((task for task in tasks if task.num_agents < 2), None):
        raise FieldError("tasks", f"task {alone.task_id!r} has one agent, so there is nobody to learn about")
    if (roster := Roster([team])).calls_model(roster.teams[0]):
        raise FieldError("team", "an audit takes no language model, since it neither journals calls nor reads text")
    asked = cells != DEFAULT_CELLS  # As in a run, a team that is slow or calls a server is replayed only on request.
    return plan_run([team], tasks, seed, RunOptions(exposure=asked or None), settings)


def _play(plan: Plan, task: Scenario, may_crash: bool) -> Game:
    """If a policy raises and `may_crash` is true, the remaining meetings fail, as in a run."""
    game, job = Game(task, plan.config.settings.rules), Job(plan.roster.teams[0], task)
    try:
        play_to_end(game, [make() for make in plan.config.makers(job, plan.roster)])
    except (Exception, SystemExit) as error:
        if not may_crash:
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"
            raise FieldError("team", f"{job.team.spec} failed on task {task.task_id!r} ({cause})") from error
        game.abandon(game.agent)
    return game


def _crashed(game: Game) -> bool:
    return (outcome := game.rounds[-1].outcome) is not None and outcome.failure is Failure.CRASHED


def _exposure(
    plan: Plan, played: Sequence[tuple[Game, Prior]], cells: int | None
) -> tuple[Estimate | None, int | None, str | None]:
    """The mean exposure, the size of the sample if there was one, and the reason if there is no mean."""
    config, found = replace(plan.config, exposure_cells=cells), []
    for game, prior in played:
        if _crashed(game):
            found.append(worst_exposure(game.scenario, prior, cells, sample_seed(config.seed, game.scenario)))
            continue
        measured = expose_job(config, Job(plan.roster.teams[0], game.scenario), plan.roster, game, prior=prior)
        if measured.exposure is None:  # Leaving this game out would bias the mean.
            return None, None, measured.note
        found.append(measured.exposure)
    return _mean([each.total for each in found]), cells if any(each.sampled for each in found) else None, None


def _mean(values: ArrayLike) -> Estimate:
    return mean_of(np.array([values], dtype=float))
