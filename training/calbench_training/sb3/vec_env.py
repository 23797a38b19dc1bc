"""Stable-Baselines3 `VecEnv`s, which is an interface of its own, with what MaskablePPO looks for."""

from collections.abc import Sequence
from itertools import chain
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from calbench_env import vector_env
from calbench_env.errors import FieldError, InputError


class _MaskedVecEnv(VecEnv):
    """Has no environment object for each game, so what is asked of those is answered by the whole."""

    render_mode = None
    _masks: NDArray[np.int8] | None = None

    def action_masks(self) -> NDArray[np.bool_]:
        if self._masks is None:
            raise InputError("call reset() first")
        return self._masks.astype(np.bool_)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"these games have no method {method_name!r}, only action_masks")
        masks = self.action_masks()
        return list(masks if indices is None else masks[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r}: the games' settings are fixed when they are made")

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        """There is nothing to release."""

    def _noting_masks(self, observation: Any) -> VecEnvObs:
        self._masks = observation["action_mask"]
        return dict(observation)


class SelfPlayVecEnv(_MaskedVecEnv):
    """`calbench_env.vector_env`, with the same arguments. Each game is one stream of whichever seat is to act."""

    seats: NDArray[np.int64]
    """Which seat each game's latest observation is of."""

    def __init__(self, num_envs: int = 1024, **settings: Any) -> None:
        if settings.get("reward_mode") == "individual":
            problem = "one stream of every seat's steps suits only the team's reward; use the Gymnasium environment"
            raise FieldError("reward_mode", problem)
        if not settings.get("copy", True):
            raise FieldError("copy", "cannot be off, since Stable-Baselines3 stores an observation after the next step")
        self.games = vector_env(num_envs, **settings)
        super().__init__(num_envs, self.games.single_observation_space, self.games.single_action_space)

    def reset(self) -> VecEnvObs:
        given = [options.get("scenario") for options in self._options]
        observation, extra = self.games.reset(seed=self._seeds[0], options={"scenario": given if any(given) else None})
        self.seats = extra["seat"]
        self._reset_seeds()
        self._reset_options()
        return self._noting_masks(observation)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observation, rewards, ended, _, extra = self.games.step(self._actions)
        self.seats = extra["seat"]
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for game in np.flatnonzero(ended).tolist():
            infos[game] = {"terminal_observation": extra["final_obs"][game], "TimeLimit.truncated": False}
        return self._noting_masks(observation), rewards.astype(np.float32), ended, infos


class MixedVecEnv(_MaskedVecEnv):
    """The games of a training run, of one kind or several. `seconds` is the time spent in stepping them."""

    acted: NDArray[np.int64]
    """Which seat took each game's latest step. Among fixed teammates there is one learner, which counts as 0."""

    def __init__(self, parts: Sequence[VecEnv]) -> None:
        self.parts, self.seconds = parts, 0.0
        self._ends = np.cumsum([part.num_envs for part in parts])
        super().__init__(int(self._ends[-1]), parts[0].observation_space, parts[0].action_space)

    def reset(self) -> VecEnvObs:
        return self._joined([part.reset() for part in self.parts])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.split(actions, self._ends[:-1])

    def step_wait(self) -> VecEnvStepReturn:
        start = perf_counter()
        self.acted = np.concatenate([getattr(part, "seats", [0] * part.num_envs) for part in self.parts])
        steps = [part.step(actions) for part, actions in zip(self.parts, self._actions, strict=True)]
        observations, rewards, ended, infos = zip(*steps, strict=True)
        step = self._joined(observations), np.concatenate(rewards), np.concatenate(ended), list(chain(*infos))
        self.seconds += perf_counter() - start
        return step

    def _joined(self, observations: Sequence[Any]) -> VecEnvObs:
        if len(observations) == 1:
            return self._noting_masks(observations[0])
        return self._noting_masks({key: np.concatenate([one[key] for one in observations]) for key in observations[0]})
