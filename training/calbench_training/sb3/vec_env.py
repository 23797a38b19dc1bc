"""Adapters to Stable-Baselines3's `VecEnv` interface, with the action masks that MaskablePPO needs."""

from collections.abc import Sequence
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from calbench_env import InputError, vector_env
from calbench_env.errors import FieldError
from calbench_env.settings import read_options


class BatchedVecEnv(VecEnv):
    """A `VecEnv` without an environment object per game, so it answers queries about single games itself."""

    render_mode = None
    _masks: NDArray[np.int8] | None = None

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the action mask of each game's latest observation."""
        if self._masks is None:
            has_masks = self.observation_space.shape is None
            raise InputError("call reset() first" if has_masks else "whole turns have no masks")
        return self._masks.astype(np.bool_)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Return the action masks of the chosen games. The only method available is `action_masks`."""
        if method_name != "action_masks":
            raise AttributeError(f"these games have no method {method_name!r}, only action_masks")
        masks = self.action_masks()
        return list(masks if indices is None else masks[self._selected(indices)])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return this object's attribute, once for each chosen game."""
        return [getattr(self, attr_name) for _ in self._selected(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Always raises `AttributeError`, since the games' settings are fixed."""
        raise AttributeError(f"cannot set {attr_name!r}: the games' settings are fixed when they are made")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return False for each chosen game, since none has a Gymnasium wrapper."""
        return [False for _ in self._selected(indices)]

    def step_async(self, actions: np.ndarray) -> None:
        """Store one action per game, for `step_wait` to play."""
        self._actions = actions

    def close(self) -> None:
        """Do nothing, since there are no resources to release."""

    def _store_masks(self, observation: Any) -> VecEnvObs:
        if isinstance(observation, np.ndarray):  # Whole turns have no masks.
            return observation
        self._masks = observation["action_mask"]
        return dict(observation)

    def _selected(self, indices: VecEnvIndices) -> list[int]:
        return [indices] if isinstance(indices, int) else list(range(self.num_envs) if indices is None else indices)


class SelfPlayVecEnv(BatchedVecEnv):
    """`calbench_env.vector_env` as a `VecEnv`, with the same arguments. Each step observes the seat that acts next."""

    seats: NDArray[np.int64]
    """The seat that each game's latest observation belongs to."""

    def __init__(self, num_envs: int = 1024, **settings: Any) -> None:
        if settings.get("reward_mode") == "individual":
            problem = "self-play interleaves all seats' steps, so it needs the team reward"
            raise FieldError("reward_mode", f"{problem}; use the Gymnasium environment")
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
        observation, extra = self.games.reset(seed=self._seeds[0], options={"scenario": given})
        self.seats = extra["seat"]
        self._reset_seeds()
        self._reset_options()
        return self._store_masks(observation)

    def step_wait(self) -> VecEnvStepReturn:
        """Play the stored actions, and return observations, rewards, dones and infos. Finished games restart."""
        observation, rewards, ended, _, extra = self.games.step(self._actions)
        self.seats = extra["seat"]
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for game in np.flatnonzero(ended).tolist():
            infos[game] = {"terminal_observation": extra["final_obs"][game], "TimeLimit.truncated": False}
        return self._store_masks(observation), rewards.astype(np.float32), ended, infos


class MixedVecEnv(BatchedVecEnv):
    """Concatenates one `VecEnv` per game variant, each seeded on its own. `seconds` is the time spent stepping them."""

    acted: NDArray[np.int64]  # The seat that took each game's latest step; always 0 among fixed teammates.

    def __init__(self, parts: Sequence[VecEnv]) -> None:
        self.parts, self.seconds = parts, 0.0
        self._ends = np.cumsum([part.num_envs for part in parts])
        super().__init__(int(self._ends[-1]), parts[0].observation_space, parts[0].action_space)

    def reset(self) -> VecEnvObs:
        return self._concatenate([part.reset() for part in self.parts])

    def step_wait(self) -> VecEnvStepReturn:
        actions_by_part, start = np.split(self._actions, self._ends[:-1]), perf_counter()
        self.acted = np.concatenate([getattr(part, "seats", [0] * part.num_envs) for part in self.parts])
        steps = [part.step(actions) for part, actions in zip(self.parts, actions_by_part, strict=True)]
        observations, rewards, ended, infos = zip(*steps, strict=True)
        step = self._concatenate(observations), np.concatenate(rewards), np.concatenate(ended), list(chain(*infos))
        self.seconds += perf_counter() - start
        return step

    def _concatenate(self, observations: Sequence[Any]) -> VecEnvObs:
        if len(observations) == 1:
            return self._store_masks(observations[0])
        return self._store_masks({key: np.concatenate([one[key] for one in observations]) for key in observations[0]})
