"""RLlib's runners, each of which plays a part of the recipe's games, and the learner that gathers their rollouts."""

import os
import traceback
import warnings
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from time import monotonic, sleep
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from torch import nn

from calbench_agents.learned.policy import AnyNetwork, pinned_weights
from calbench_env.errors import InputError
from calbench_env.vector.numba_adapter import source_digest
from calbench_training.ppo.games import Games
from calbench_training.ppo.learner import Learner
from calbench_training.ppo.sampler import Sample, Sampler, joined
from calbench_training.recipe import Recipe

_ATTEMPTS = 3
_CODE = [source_digest(package) for package in ("calbench_env", "calbench_agents", "calbench_training")]

Returns = list[dict[int, float]]
"""For each game that has ended, the sum of the environment's rewards to each seat that the network played."""


class _Request(NamedTuple):
    """All that a rollout depends on, so that a restarted runner needs nothing else."""

    recipe: Recipe
    actor: nn.Module
    steps: int
    code: list[str]
    folder: str  # With this and the next, a teammate's SPEC finds the policy that it does in the learner's process.
    weights: dict[str, AnyNetwork]


class Runner(EnvRunner):  # type: ignore[misc]
    _sampler: Sampler | None = None

    def sample(self, request: _Request) -> tuple[Sample, Returns, list[Warning | str]] | Exception:
        """An error is returned. If it were raised, RLlib would hide it and restart the runner."""
        self._ended: Returns = []
        try:
            with pinned_weights(request.weights):
                warned = self._start(request) if self._sampler is None else []
                assert self._sampler is not None
                return self._sampler.sample(request.actor, request.steps, self._add_rewards), self._ended, warned
        except Exception as error:
            error.add_note(f"In runner {self.worker_index}:\n{traceback.format_exc()}")
            return error

    def assert_healthy(self) -> None:
        """RLlib calls this to wait until the runner has started."""

    def get_spaces(self) -> dict[str, Any]:
        """There are no RLModules that would need them."""
        return {}

    def _start(self, request: _Request) -> list[Warning | str]:
        if request.code != _CODE:
            raise InputError("a runner has other CalBench code than this process; install the same on every machine")
        with suppress(OSError):  # The folder may not exist on another machine.
            os.chdir(request.folder)
        self._returns: dict[Games, np.ndarray] = {}
        with warnings.catch_warnings(record=True) as warned:
            part = max(0, self.worker_index - 1)  # The index 0 is the learner's process, if there is no other.
            self._sampler = Sampler(request.recipe, request.steps, part, max(1, self.num_workers))
        return [each.message for each in warned]

    def _add_rewards(self, games: Games, actions: Any, observations: Any, rewards: Any, ended: Any, infos: Any) -> None:
        returns = self._returns.setdefault(games, np.zeros((len(ended), games.shape[0])))
        returns += rewards
        for game in np.flatnonzero(ended):
            seats = range(games.shape[0]) if games.variant.teammates is None else [int(games.seats[game])]
            self._ended.append({seat: returns[game, seat] for seat in seats})
        returns[ended] = 0


class RllibLearner(Learner):
    """It needs a Ray connection. `config` has RLlib's settings for the runners, and `returns` is the last rollout's."""

    config = AlgorithmConfig()
    returns: Returns

    @cached_property
    def runners(self) -> EnvRunnerGroup:
        assert self._recipe.rllib is not None
        if (cpus := ray.cluster_resources().get("CPU", 0)) < (count := self._recipe.rllib.runners):
            warnings.warn(f"Ray has {cpus:g} CPU(s) for {count} runners, so training waits for more", stacklevel=2)
        config = self.config.copy(copy_frozen=False).env_runners(env_runner_cls=Runner, num_env_runners=count)
        # Given a seed, RLlib would seed the global generators, and turn on PyTorch's slow deterministic mode.
        return EnvRunnerGroup(config=config.debugging(seed=None), local_env_runner=False)

    def close(self) -> None:
        if "runners" in vars(self):
            self.runners.stop()

    def _sample(self) -> Sample:
        actor = deepcopy(self.policy["actor"]).cpu()
        with pinned_weights() as weights:
            request = _Request(self._recipe, actor, self.num_timesteps, _CODE, os.getcwd(), weights)
        samples, self.returns = [], []
        for reply in self._replies(request):
            if isinstance(reply, Exception):
                raise reply
            sample, returns, warned = reply
            samples.append(sample)
            self.returns += returns
            for warning in warned:
                warnings.warn(warning, stacklevel=1)
        for game in self.returns:
            for seat, value in game.items():
                self._logger.record_mean(f"rollout/return_agent_{seat}", value)
        return joined(samples)

    def _replies(self, request: _Request) -> list[Any]:
        """Those of the runners that live. Ray restarts one that dies, and it is waited for only if none is left."""
        group = self.runners
        for _ in range(_ATTEMPTS):
            deadline = monotonic() + self.config.env_runner_health_probe_timeout_s
            group.probe_unhealthy_env_runners()
            while group.num_remote_workers() and not group.num_healthy_remote_workers() and monotonic() < deadline:
                sleep(0.5)
                group.probe_unhealthy_env_runners()
            if replies := group.foreach_env_runner(lambda runner: runner.sample(request)):
                return list(replies)
        raise InputError("every runner has died, and restarting them did not help")
