"""Games in workers. Each is told of the run once, and makes sure that it has the run's very policies."""

import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import cloudpickle

from calbench_agents import Policy
from calbench_agents.constants import Constants, constants, modules_behind
from calbench_agents.digests import helpers_digest, policy_digest
from calbench_agents.learned.loading import pinned_weights
from calbench_agents.learned.network import Network
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.registry import find_maker
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_eval.games import Finished, Job, Terms, give_up, play_job
from calbench_eval.plan import Plan
from calbench_eval.teams import Team, try_policies
from calbench_eval.workers.crew import Crew, WorkerDiedError

_MAIN = "__main__:"


@dataclass(frozen=True)
class Briefing:
    terms: Terms
    policy_code: dict[str, list[str | None]]
    """The digests of each policy that workers make from its SPEC, and of its helpers."""
    from_main: dict[str, bytes]
    """Classes of the user's script or notebook, by SPEC. No worker could import them, so they are sent whole."""
    weights: dict[str, Network]
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, plan: Plan) -> Self:
        specs = [spec for team in plan.teams if not plan.terms.models[team] for spec in team.names]
        digests = plan.identity["policy_code"], plan.identity["policy_helpers"]
        codes = {spec: [own.get(spec) for own in digests] for spec in specs if not spec.startswith(_MAIN)}
        from_main = {spec: _by_value(spec) for spec in specs if spec.startswith(_MAIN)}
        with pinned_weights() as weights:
            return cls(plan.terms, codes, from_main, dict(weights))

    @property
    def specs(self) -> list[str]:
        return [*self.policy_code, *self.from_main]

    def play_by(self, crew: Crew, job: Job) -> Finished:
        """A game that kills every worker that tries it is an errored game, so that the others can go on."""
        what = f"{job.team.spec} on task {job.task_id!r}"
        try:
            return crew.call(what, _play_if_briefed, self.run, job) or crew.call(what, _brief_and_play, self, job)
        except WorkerDiedError as error:
            return give_up(self.terms, job, str(error))


def player_for(plan: Plan, crew: Crew) -> Callable[[Job], Finished]:
    briefing = Briefing.of(plan)
    modules = {spec: modules_behind(spec, plan.tried[spec]) for spec in briefing.specs}
    ours = {spec: constants(plan.tried[spec], names) for spec, names in modules.items()}
    if any(values for owners in ours.values() for values in owners.values()):
        theirs = crew.call("the policies", _constants, briefing, modules)
        # Only a warning, since a count of calls or a time of day would differ too.
        if other := dict.fromkeys(name for spec in ours for name in _differing(spec, ours[spec], theirs[spec])):
            advice = "Workers import a policy afresh. If that is a setting, give it in the SPEC, as :ARGUMENT"
            warnings.warn(f"a worker has another value for {', '.join(other)}. {advice}", stacklevel=2)
    return partial(briefing.play_by, crew)


def _differing(spec: str, ours: Constants, theirs: Constants) -> Iterator[str]:
    for owner, values in ours.items():
        if owner in theirs or not spec.startswith(_MAIN):  # A script may import a module for work of its own.
            others = theirs.get(owner, {})
            yield from (f"{name} of {spec}" for name, value in values.items() if others.get(name) != value)


_briefed: dict[str, Briefing] = {}
"""In a worker, for the run that it last served."""


def _play_if_briefed(run: str, job: Job) -> Finished | None:
    return _play(_briefed[run], job) if run in _briefed else None


def _brief_and_play(briefing: Briefing, job: Job) -> Finished:
    if briefing.run not in _briefed:
        _brief(briefing)
    return _play(briefing, job)


def _constants(briefing: Briefing, modules: dict[str, list[str]]) -> dict[str, Constants]:
    return {spec: constants(policy, modules[spec]) for spec, policy in _brief(briefing).items()}


def _play(briefing: Briefing, job: Job) -> Finished:
    with pinned_weights(briefing.weights), no_stray_calls():
        return play_job(briefing.terms, job)


def _brief(briefing: Briefing) -> dict[str, Policy]:
    """Returns one of each policy."""
    _briefed.clear()
    for spec, pickled in briefing.from_main.items():
        setattr(sys.modules["__main__"], spec.split(":")[1], cloudpickle.loads(pickled))
    try:
        with pinned_weights(briefing.weights):
            policies = try_policies(map(Team, briefing.specs))
        for spec, code in briefing.policy_code.items():
            if [policy_digest(spec, policies[spec]), helpers_digest(spec, policies[spec])] != code:
                raise InputError(f"{spec}: its code or its fingerprint is not what it was when the run began")
    except InputError as error:
        raise FieldError("team", f"in a worker, {error.problem if isinstance(error, FieldError) else error}") from None
    _briefed[briefing.run] = briefing
    return policies


def _by_value(spec: str) -> bytes:
    try:
        return bytes(cloudpickle.dumps(find_maker(spec)[0]))
    except Exception as error:
        raise FieldError("team", f"{spec} cannot be sent to a worker ({error}); move it to a file of its own") from None
