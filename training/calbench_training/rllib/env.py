"""The AEC environment in RLlib's wrapper for PettingZoo, with two of its pitfalls mended."""

from typing import Any

from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

import calbench_env
from calbench_training.seating import stream_seed


class RllibEnv(PettingZooEnv):  # type: ignore[misc]
    """`config` has the settings of `calbench_env.env()`."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(calbench_env.env(**config))
        self._runner = getattr(config, "worker_index", 0)
        self._acted: set[str] = set()
        self._ending: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._acted, self._ending = set(), None
        # RLlib adds a runner's number and an environment's to one seed, so that runners would deal the same games.
        return super().reset(seed=None if seed is None else stream_seed("rllib", self._runner, seed), options=options)

    def step(self, actions: dict[str, Any]) -> Any:
        """RLlib would drop the reward of a seat that never had a turn. So it gets one, which changes nothing."""
        if self._ending is not None:
            return self._ending
        self._acted.add(self.env.agent_selection)
        observations, _, terminated, *_ = stepped = super().step(actions)
        if terminated["__all__"] and (idle := [name for name in observations if name not in self._acted]):
            self._ending = stepped
            return {name: observations[name] for name in idle}, {}, {"__all__": False}, {"__all__": False}, {}
        return stepped
