"""What a worker is told once, and how it makes sure that it would play the very games that the run would."""

import os
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cloudpickle

from calbench_agents import make_policy
from calbench_agents.digests import policy_digest
from calbench_agents.learned.loading import pinned_weights
from calbench_agents.learned.network import Network
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.registry import find_maker
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_eval.games import ENDS_THE_RUN, Finished, Job, Terms, play_job
from calbench_eval.identity import package_digest
from calbench_eval.plan import Plan

_MAIN = "__main__:"


@dataclass(frozen=True)
class Briefing:
    terms: Terms
    package_code: str
    policy_code: dict[str, str | None]
    """For each policy that workers make from its SPEC."""
    from_main: dict[str, bytes]
    """Classes of the user's script or notebook, by name. No worker could import them, so they are sent whole."""
    weights: dict[str, Network]
    folder: str
    import_path: list[str]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        specs = [spec for team in plan.teams if not plan.terms.models[team] for spec in team.names]
        codes = {spec: plan.identity["policy_code"].get(spec) for spec in specs if not spec.startswith(_MAIN)}
        from_main = {spec.split(":")[1]: _by_value(spec) for spec in specs if spec.startswith(_MAIN)}
        with pinned_weights() as weights:
            return cls(plan.terms, package_digest(), codes, from_main, dict(weights), os.getcwd(), sys.path.copy())

    def play(self, job: Job) -> Finished | BaseException:
        """In a worker. What would end the run is returned, to be raised there."""
        try:
            with pinned_weights(self.weights), no_stray_calls():
                return self._objection or play_job(self.terms, job)
        except (*ENDS_THE_RUN, MemoryError) as error:
            return error
        except Exception:
            return RuntimeError(f"a worker failed on {job.trace}:\n{traceback.format_exc()}")

    @cached_property
    def _objection(self) -> InputError | None:
        """Sets this process up as the run's own is, and says why it cannot play if it cannot."""
        if package_digest() != self.package_code:
            return InputError("a worker has other CalBench code than this process; install the same on every machine")
        with suppress(OSError):  # Another machine need not have it.
            os.chdir(self.folder)
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        find_maker.cache_clear()  # Ray's workers may have served an earlier run.
        for name, pickled in self.from_main.items():
            setattr(sys.modules["__main__"], name, cloudpickle.loads(pickled))
        for spec, code in self.policy_code.items():
            try:
                if policy_digest(spec, make_policy(spec)) != code:
                    raise InputError(f"{spec}: its code or its fingerprint is not what it was when the run began")
            except InputError as error:
                return FieldError("team", f"in a worker, {error}")
        return None


def _by_value(spec: str) -> bytes:
    maker: Any = find_maker(spec)[0]
    try:
        return bytes(cloudpickle.dumps(maker))
    except Exception as error:
        raise FieldError("team", f"{spec} cannot be sent to a worker ({error}); move it to a file of its own") from None
