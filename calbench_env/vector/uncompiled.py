"""The vector environment among teammates that have no compiled twin: Gymnasium seats, stepped one after another."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from calbench_env.errors import InputError, require_integer
from calbench_env.rules.scenario import Scenario
from calbench_env.settings import read_options
from calbench_env.vector.env import changed_settings, not_reset_error, one_for_each, reset_mask, streams_of
from calbench_env.vector.scoring import RESULT
from calbench_env.version import ENV_VERSION


class _Game(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives a seat the last info of a compiled game, and the scenario that a reset has for it alone."""

    env: Any
    next_scenario: Scenario | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(gymnasium.make(f"CalBench-v{ENV_VERSION}", **settings))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        scenario, self.next_scenario = self.next_scenario, None
        return self.env.reset(seed=seed, options=(options or {}) | {"scenario": scenario})

    def step(self, action: Any) -> Any:
        observation, reward, ended, truncated, info = self.env.step(action)
        if ended:
            metrics = self.env.metrics()
            info |= {name: getattr(metrics, name) for name in RESULT.names or ()} | {"partners": self.env.partners}
        return observation, reward, ended, truncated, info


class UncompiledVectorEnv(SyncVectorEnv):
    """It has the arguments of a `CalBenchVectorEnv` with teammates, and uses one thread. A critic has only `state`."""

    envs: list[Any]

    def __init__(
        self,
        num_envs: int,
        *,
        seed: int | Sequence[int] | None = None,
        num_threads: int | None = None,
        copy: bool = True,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **settings: Any,
    ) -> None:
        makers = [partial(_Game, **settings)] * require_integer("num_envs", num_envs, 1)
        super().__init__(makers, copy, "same", autoreset_mode)
        self._started = False
        aec, self._first_seed = self.envs[0].env.aec, seed
        self.settings, self.layout, self.turn_layout = aec.settings, aec.layout, aec.turn_layout
        self.single_state_space = aec.state_space

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        options = read_options(options, ("scenario", "reset_mask"))
        if not (restarted := reset_mask(options, self.num_envs, self._started)).any():
            return deepcopy(self._observations), {}  # Gymnasium's own refuses such a mask.
        seed, self._first_seed = self._first_seed if seed is None else seed, None
        scenarios = one_for_each(options.get("scenario"), self.num_envs)
        for game, scenario, restarts in zip(self.envs, scenarios, restarted, strict=True):
            game.next_scenario = scenario if restarts else None
        seeds, self._started = None if seed is None else streams_of(seed, self.num_envs).tolist(), True
        return super().reset(seed=seeds, options={"reset_mask": restarted})

    def step(self, actions: Any) -> Any:
        """Gymnasium's own would find these faults only after it had stepped some of the games."""
        if not self._started:
            raise InputError("call reset() first")
        if np.shape(actions) != self.action_space.shape:
            raise InputError(f"actions should be integers of shape {self.action_space.shape}, got {np.shape(actions)}")
        ended = np.array([game.env.aec.game.over for game in self.envs])
        if self.autoreset_mode is AutoresetMode.DISABLED and ended.any():
            raise not_reset_error(ended)
        return super().step(actions)

    def action_masks(self) -> Any:
        return np.stack([game.env.action_masks() for game in self.envs])

    def state(self) -> Any:
        return np.stack([game.env.aec.state() for game in self.envs])

    def scenario(self, game: int) -> Any:
        return self.envs[game].env.aec.game.scenario

    def update_settings(self, **changes: Any) -> None:
        self.settings, origin = changed_settings(self.settings, self.envs[0].env.aec.source.origin, changes)
        for game in self.envs:
            game.env.aec.settings, game.env.aec.source.origin = self.settings, origin
