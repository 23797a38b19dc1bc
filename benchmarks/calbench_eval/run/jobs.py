"""Plays one game, in a run or alone, with a seed for each seat. It uses no folder, so any machine can."""

import hashlib
import json
import random
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

import calbench_env
from calbench_agents import Llm, Policy, make_nosy
from calbench_agents.learned.policy import pinned_weights
from calbench_agents.llm.errors import CallError, ContextOverflowError
from calbench_agents.loading.specs import is_built_in, is_instance, resolve_member
from calbench_agents.loading.teammates import Teammates, policy_makers
from calbench_agents.loading.teams import GivenTeam, Roster, Team
from calbench_agents.partners.populations import POPULATIONS, members_in
from calbench_env import InputError, Scenario, Turn, View
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, brief, errors_of, require_integer
from calbench_env.exposure.measure import checked_prior, measure_exposure
from calbench_env.exposure.result import Exposure
from calbench_env.metrics.score import Scorecard
from calbench_env.rules.game import Game, play_to_end, turn_of
from calbench_env.settings import GameSettings
from calbench_env.text.exchanges import ToolCall
from calbench_env.traces.files import Result, Trace, result_of, trace_lines, usage_by_seat
from calbench_eval.llm_calls.calls import ENDS_THE_RUN
from calbench_eval.results.folder import trace_path
from calbench_eval.workers.threads import ThreadLimit, TimeLimitError, process_limit

Maker = Callable[[], Policy]
Recorded = tuple[Game, Result, list[bytes]]
"""A game, its result, and the lines of its trace."""
_Seated = Callable[[list[Policy], Game], Sequence[Policy]]
_ToolCalls = Mapping[int, Sequence[ToolCall]] | None


@dataclass(frozen=True)
class Job:
    team: Team
    task: Scenario
    repeat: int = 0

    @cached_property
    def trace(self) -> str:
        """The path of its trace, relative to the run's folder."""
        return trace_path(self.team.spec, self.task.task_id, self.repeat)

    def __str__(self) -> str:
        return f"{self.team.spec} on task {self.task.task_id!r}{f', repeat {self.repeat}' if self.repeat else ''}"


@dataclass(frozen=True)
class RunConfig:
    """What all the games of a run share."""

    seed: int
    settings: GameSettings
    nosy: int | None
    models: Mapping[Team, Mapping[int, str]]
    """For each team, the name of the model in each seat that has an `Llm`."""
    prompt_versions: Mapping[Team, Mapping[int, str]]
    with_model: frozenset[Team]
    """The teams in which a seat calls a model: an `Llm`, or a user's class that declares it."""
    reader: str | None
    replayed: frozenset[Team]
    """The teams whose exposure is measured."""
    exposure_cells: int | None
    """The size of the sample. None stands for every cell."""
    asks_for_exposure: bool
    """Whether a flag asked for it, so that a team is replayed even if it is slow or calls a server."""
    game_seconds: float | None

    @property
    def replay_seconds(self) -> float | None:
        """The time limit of one replay of a user's team."""
        return self.game_seconds or (None if self.asks_for_exposure else 20.0)

    def makers(self, job: Job, roster: Roster) -> list[Maker]:
        """For each seat, a function that gives a new policy, ready for this game."""
        makers: list[Maker] = []
        for seat, name in enumerate(job.team.seats(job.task)):
            seed = seat_seed(self.seed, job.task, seat, job.repeat)
            # Games with an `Llm` are played in threads, which share the global generators.
            seeds_globals = name in roster.users and not self.models.get(job.team)
            makers.append(partial(ready, partial(roster.make, name), seed, seat == self.nosy, seeds_globals))
        return makers


def play_job(
    config: RunConfig, job: Job, roster: Roster, seated: _Seated | None = None, tool_calls: _ToolCalls = None
) -> Recorded:
    """Play one game. If a seat has an `Llm`, `seated` gives the policies with their calls journalled."""
    game, models, policies = Game(job.task, config.settings.rules), config.models[job.team], list[Policy]()
    llms, seconds = dict[int, Llm](), config.game_seconds
    # Under a time limit, a team without an `Llm` always plays in a worker, and one with an `Llm` never does.
    limit = ThreadLimit(seconds) if models and seconds else None
    try:
        with keeping_global_generators(roster.has_users_code(job.team)), process_limit(None if models else seconds):
            for seat, make in enumerate(config.makers(job, roster)):
                policies.append(policy := _Timed(make, limit) if limit and seat not in models else make())
                if isinstance(policy, Llm):
                    llms[seat] = policy
            play_to_end(game, seated(policies, game) if seated else policies)
    except ENDS_THE_RUN:
        raise
    except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
        seat = len(policies) if len(policies) < job.task.num_agents else game.agent
        calls_model = roster.calls_model(Team(job.team.seats(job.task)[seat]))
        return record(config, job, game, _failure(job, seat, error, calls_model), llms, policies, tool_calls)
    return record(config, job, game, Result(None), llms, policies, tool_calls)


def _failure(job: Job, seat: int, error: BaseException, calls_model: bool) -> Result:
    """What a seat raised is its own crash, unless it calls a model and the call failed."""
    reason, details = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
    if calls_model and isinstance(error, CallError):
        overflow = isinstance(error, ContextOverflowError)
        return Result(None, f"agent {seat}: {error}", details if error.__cause__ else None, overflow)
    # The errors of HTTP libraries and providers' SDKs have no common base, but each holds its request or status.
    if calls_model and (isinstance(error, OSError) or {"request", "status_code"}.intersection(dir(error))):
        return Result(None, f"agent {seat}: {reason}", details)
    if isinstance(error, TimeLimitError):
        return Result(None, f"{job} {error}", crashed=seat)
    return Result(None, reason, details, crashed=seat)


def record(
    config: RunConfig,
    job: Job,
    game: Game,
    ending: Result,
    llms: Mapping[int, Llm],
    policies: Sequence[Policy] = (),
    tool_calls: _ToolCalls = None,
) -> Recorded:
    """Score a game and make its trace. `ending` has the error that stopped the game, if any, and no metrics yet."""
    team, settings = job.team, config.settings
    exchanges = {seat: llm.exchanges for seat, llm in llms.items()}
    if ending.crashed is not None:
        game.abandon(ending.crashed)
    if game.over:
        result = result_of(game, Scorecard(game, settings.weights, settings.oracle_seconds).metrics(), exchanges)
        result = replace(result, error=ending.error, traceback=ending.traceback, crashed=ending.crashed)
    else:
        result = replace(ending, usage=usage_by_seat(exchanges))
    models = {seat: llm.model_for(seat).settings.model_dump(mode="json") for seat, llm in llms.items()}
    notes: dict[str, Any] = {"repeat": job.repeat or None, "nosy": config.nosy, "models": models or None}
    unwrapped = [policy.policy if isinstance(policy, _Seeded) else policy for policy in policies]
    partners = partners_of(config.seed, job) | members_in(unwrapped)  # Only its policy knows a user's population.
    notes |= {"calls_model": team in config.with_model or None, "partners": partners or None, "tool_calls": tool_calls}
    origin: dict[str, Any] = {"team": team.spec, "policies": team.seats(job.task), "seed": config.seed}
    return game, result, trace_lines(game, settings, result, **origin, exchanges=exchanges, notes=notes)


def partners_of(seed: int, job: Job) -> dict[int, str]:
    """The id of the member that is drawn for each seat that holds a population."""
    seats = [(seat, name) for seat, name in enumerate(job.team.seats(job.task)) if name in POPULATIONS]
    return {seat: POPULATIONS[name].draw(seat_seed(seed, job.task, seat, job.repeat)) for seat, name in seats}


class _Timed(Policy):
    """A scripted seat of a team with a model."""

    def __init__(self, make: Maker, limit: ThreadLimit) -> None:
        self._policy, self._limit = limit.call(make), limit

    def act(self, view: View) -> Turn:
        return self._limit.call(self._policy.act, view)


def seat_seed(seed: int, scenario: Scenario, seat: int, repeat: int = 0) -> int:
    """A seat's seed. It depends on neither the order of the games nor the rest of the team."""
    key = [seed, scenario.task_id, seat, repeat] if repeat else [seed, scenario.task_id, seat]
    return int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()[:4], "big")


def sample_seed(seed: int, scenario: Scenario, repeat: int = 0) -> int:
    """Draws the cells whose exposure is measured. It is the same for every team, and no seat is given it."""
    return seat_seed(seed, scenario, -1, repeat)


def ready(make: Maker, seed: int, nosy: bool = False, is_users: bool = False) -> Policy:
    """A new policy, reset for a game. Make and play a user's policy within `keeping_global_generators`."""
    if is_users:
        return _Seeded(lambda: ready(make, seed, nosy), seed)
    policy = make_nosy(make()) if nosy else make()
    if hasattr(policy, "reset"):  # Anything with `act` will do.
        policy.reset(seed)
    return policy


@contextmanager
def keeping_global_generators(needed: bool = True) -> Iterator[None]:
    """Put the caller's random state back afterwards."""
    if not needed:
        yield
        return
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state() if torch else None
    cuda_states = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
            torch.cuda.set_rng_state_all(cuda_states)


class _Seeded(Policy):
    """Seeds the global generators before each call, so that what one seat draws never depends on another seat."""

    def __init__(self, make: Maker, seed: int) -> None:
        self._seeds = count(seed, 0x9E3779B9)  # A large odd step keeps the seats' sequences apart.
        self._seed_generators()
        self.policy = make()

    def act(self, view: View) -> Turn:
        self._seed_generators()
        return turn_of(self.policy, view)

    def _seed_generators(self) -> None:
        seed = next(self._seeds) % 2**32
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(seed)


def play(scenario: Scenario, team: GivenTeam, *, seed: int = 0, **settings: Any) -> CalBenchEnv:
    """Play one game, and return the finished environment for its `metrics()` and `transcript()`.

    `team` is a SPEC, a policy, a class or a function that makes a policy, or a list with one of those for each seat.
    A policy in a list plays itself, and one alone is copied for each seat. An exception in a policy comes through.
    """
    given: Any = Team(team).seats(scenario) if isinstance(team, str) else team
    with errors_of("team"):
        if isinstance(given, Collection) and not is_instance(given):
            policies = [each if is_instance(each) else resolve_member(each).make() for each in given]
        else:
            policies = [resolve_member(given).make() for _ in range(scenario.num_agents)]
    if len(policies) != scenario.num_agents:
        raise FieldError("team", f"has {len(policies)} seats, but the scenario has {scenario.num_agents}")
    env, are_users = _start(scenario, settings), [not is_built_in(type(policy)) for policy in policies]
    with keeping_global_generators(any(are_users)):
        for seat, is_users in enumerate(are_users):
            make = partial(policies.__getitem__, seat)
            policies[seat] = ready(make, seat_seed(seed, scenario, seat), is_users=is_users)
        env.play_out(policies)
    while env.agents:
        env.step(None)
    return env


@pinned_weights()
@keeping_global_generators()
def exposure(
    game: Scenario | Trace,
    team: Teammates | None = None,
    *,
    seed: int | None = None,
    prior: Mapping[Any, float] | None = None,
    cells: int | None = None,
    **settings: Any,
) -> Exposure:
    """Measure how much the others could work out about each calendar, in bits, by playing changed games.

    Given a scenario, `team` first plays it, as in `play`, with `seed` (default 0) and `settings`. Given a trace, its
    game is measured, and `team` and `seed` default to the trace's own. `team` is a SPEC, a policy or a function that
    makes one, or a list with one of those for each seat. `prior` maps "free", "blocked" and errands' costs to
    probabilities; by default it is their share in the scenario. With `cells`, only so many pairs of a seat and a slot
    are changed, and the result is an unbiased estimate.

    It raises an `InputError` if the team calls a model, or does not play the same game twice. Unlike a run, it does not
    check that the seats share no state.
    """
    own_prior = None if prior is None else checked_prior(prior)
    cells = None if cells is None else require_integer("cells", cells, 1)
    if not isinstance(game, Scenario | Trace):
        raise FieldError("game", f"should be a scenario, or a trace from load_trace, got {brief(game)}")
    trace = game if isinstance(game, Trace) else None
    scenario = game.game.scenario if isinstance(game, Trace) else game
    if (team := trace.policies if team is None and trace else team) is None:
        raise FieldError("team", "is needed to play the scenario")
    if trace and settings:
        raise FieldError(next(iter(settings)), "cannot go with a trace, whose game has been played")
    if trace and trace.stored.error is not None:
        raise InputError("the trace's game was not played to its end, so it cannot be replayed")
    seed = require_integer("seed", (trace.seed if trace else 0) if seed is None else seed)
    repeat, nosy = (trace.repeat, trace.nosy) if trace else (0, None)
    given: list[Any] = policy_makers("team", team, scenario.num_agents, (scenario.num_agents, scenario.num_slots))
    makers: list[Maker] = []
    for seat, make in enumerate(given):
        if getattr(sample := make(), "calls_model", False):
            raise FieldError("team", f"seat {seat} calls a language model, which is never replayed")
        own_seed = seat_seed(seed, scenario, seat, repeat)
        makers.append(partial(ready, make, own_seed, seat == nosy, not is_built_in(type(sample))))
    if trace is None:
        (env := _start(scenario, settings)).play_out([make() for make in makers])
    played = trace.game if trace else env.game
    return measure_exposure(played, makers, own_prior, cells, sample_seed(seed, scenario, repeat))


def _start(scenario: Scenario, settings: dict[str, Any]) -> CalBenchEnv:
    env = calbench_env.env(scenarios=[scenario], **{"reward_timing": "final"} | settings)
    env.reset(options={"scenario": scenario})
    return env
