"""Plays a run's games in workers. Each worker is set up once, and checks that it has the same policies as the run."""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import cloudpickle

from calbench_agents.learned.weights_cache import AnyNetwork, pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.plain_values import PlainValues, plain_values, set_plain_values
from calbench_agents.loading.specs import ResolvedSpec
from calbench_agents.loading.teams import Roster
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.rules.game import Game
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.run.jobs import Finished, Job, RunConfig, expose_job, play_job
from calbench_eval.run.plan import Plan
from calbench_eval.workers.pool import WorkerPool

_MAIN = "__main__:"
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs to know about a run."""

    config: RunConfig
    policy_code: dict[str, list[str | None]]
    """By SPEC, the digests of each policy that workers import, and of its helpers."""
    from_main: dict[str, bytes]
    """By SPEC, the pickled classes of the user's script or notebook, which no worker could import."""
    weights: dict[str, AnyNetwork]
    objects: dict[str, bytes]
    """By name, the pickled makers of the policies that were given as objects."""
    values: dict[str, PlainValues]
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, plan: Plan) -> Self:
        specs = [spec for team in plan.roster.teams if not plan.config.models[team] for spec in team.names]
        values = {name: plain_values(plan.roster.specs[name], plan.roster.samples[name]) for name in set(specs)}
        objects = {name: _by_value(plan.roster.specs[name]) for name in specs if plan.roster.specs[name].is_object}
        specs = [spec for spec in specs if spec not in objects]
        digests = plan.identity["policy_code"], plan.identity["policy_helpers"]
        codes = {spec: [own.get(spec) for own in digests] for spec in specs if not spec.startswith(_MAIN)}
        from_main = {spec: _by_value(plan.roster.specs[spec]) for spec in specs if spec.startswith(_MAIN)}
        with pinned_weights() as weights:
            return cls(plan.config, codes, from_main, dict(weights), objects, values)


@dataclass(frozen=True)
class RemoteGames:
    """Has workers play games and measure their exposure."""

    setup: WorkerSetup
    pool: WorkerPool

    def play(self, job: Job) -> Finished:
        """Raises `WorkerDiedError` if the game keeps ending its workers, or `TimeLimitError` if it takes too long."""
        return self._call(self.setup.config.game_seconds, play_job, job)

    def expose(self, job: Job, game: Game, seconds: float | None) -> MeasuredExposure:
        """It raises as `play` does."""
        return self._call(seconds, expose_job, job, game, seconds)

    def _call(self, seconds: float | None, work: Callable[..., _Result], job: Job, *args: object) -> _Result:
        """The setup is large, so it is sent only to a worker that turns out to lack it."""
        what = str(job)
        done: _Result | None = self.pool.call(what, _work_if_set_up, self.setup.run, work, job, *args, seconds=seconds)
        return done or self.pool.call(what, set_up_and_work, self.setup, work, job, *args, seconds=seconds)


def _by_value(spec: ResolvedSpec) -> bytes:
    try:
        return bytes(cloudpickle.dumps(spec.maker))
    except Exception as error:
        problem = f"cannot be sent to a worker ({error}); move it to a file of its own"
        raise FieldError("team", f"{spec.spec} {problem}") from None


# The rest runs in a worker.

_current: dict[str, tuple[WorkerSetup, Roster]] = {}
"""By its id, the run that this worker last served."""


def _work_if_set_up(run: str, work: Callable[..., _Result], job: Job, *args: object) -> _Result | None:
    return set_up_and_work(_current[run][0], work, job, *args) if run in _current else None


def set_up_and_work(setup: WorkerSetup, work: Callable[..., _Result], job: Job, *args: object) -> _Result:
    with pinned_weights(setup.weights), no_stray_calls():
        return work(setup.config, job, _set_up(setup), *args)


def _unpickled(name: str, pickled: bytes) -> Any:
    try:
        return cloudpickle.loads(pickled)
    except Exception as error:
        raise InputError(f"{name} could not be unpickled ({type(error).__name__}: {error})") from None


def _set_up(setup: WorkerSetup) -> Roster:
    if setup.run in _current:
        return _current[setup.run][1]
    _current.clear()
    for spec, pickled in setup.from_main.items():
        setattr(sys.modules["__main__"], spec.split(":")[1], cloudpickle.loads(pickled))
    try:
        makers = {name: _unpickled(name, pickled) for name, pickled in setup.objects.items()}
        roster = Roster([*setup.policy_code, *setup.from_main, makers])
        for name, values in setup.values.items():
            set_plain_values(roster.samples[name], values)
        digests = roster.digests().values()
        for spec, code in setup.policy_code.items():
            if [own.get(spec) for own in digests] != code:
                raise InputError(f"{spec}: its code or its fingerprint is not what it was when the run began")
    except InputError as error:
        raise FieldError("team", f"in a worker, {error.problem if isinstance(error, FieldError) else error}") from None
    _current[setup.run] = setup, roster
    return roster
