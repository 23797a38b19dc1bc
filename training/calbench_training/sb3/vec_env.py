"""The vector environment as a Stable-Baselines3 `VecEnv`. It has no object for each game, so it answers for them."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from calbench_env import InputError, vector_env
from calbench_env.errors import FieldError
from calbench_env.settings import read_options


class SelfPlayVecEnv(VecEnv):
    """`calbench_env.vector_env` as a `VecEnv`, with the same arguments. Each step observes the seat that acts next."""

    render_mode = None
    _masks: NDArray[np.int8] | None = None

    def __init__(self, num_envs: int = 1024, **settings: Any) -> None:
        if settings.get("reward_mode") == "individual" and settings.get("teammates") is None:
            problem = "self-play interleaves all seats' steps, so it needs the team reward"
            raise FieldError("reward_mode", f"{problem}; give teammates")
        if not settings.get("copy", True):
            raise FieldError("copy", "cannot be off, since Stable-Baselines3 stores an observation after the next step")
        self.games = vector_env(num_envs, **settings)
        if self.games.autoreset_mode is not AutoresetMode.SAME_STEP:
            raise FieldError("autoreset_mode", "must be SAME_STEP, since Stable-Baselines3 expects games to restart so")
        super().__init__(num_envs, self.games.single_observation_space, self.games.single_action_space)

    def reset(self) -> VecEnvObs:
        """Start new games, using any seed from `seed()` and any scenarios from `set_options()`."""
        # `VecEnv` has no public way to read or clear these two. tests/training/test_sb3.py checks its private names.
        given = [read_options(options).get("scenario") for options in self._options]
        observation, _ = self.games.reset(seed=self._seeds[0], options={"scenario": given})
        self._reset_seeds()
        self._reset_options()
        return self._store_masks(observation)

    def step_wait(self) -> VecEnvStepReturn:
        observation, rewards, ended, _, extra = self.games.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for game in np.flatnonzero(ended).tolist():
            infos[game] = {"terminal_observation": extra["final_obs"][game], "TimeLimit.truncated": False}
        return self._store_masks(observation), rewards.astype(np.float32), ended, infos

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the action mask of each game's latest observation."""
        if self._masks is None:
            has_masks = self.observation_space.shape is None
            raise InputError("call reset() first" if has_masks else "whole turns have no masks")
        return self._masks.astype(np.bool_)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"these games have no method {method_name!r}, only action_masks")
        masks = self.action_masks()
        return list(masks if indices is None else masks[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r}: the games' settings are fixed when they are made")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def close(self) -> None:
        """Do nothing, since there are no resources to release."""

    def _store_masks(self, observation: Any) -> VecEnvObs:
        if isinstance(observation, np.ndarray):  # Whole turns have no masks.
            return observation
        self._masks = observation["action_mask"]
        return dict(observation)
