"""The AEC environment in RLlib's wrapper for PettingZoo, corrected for reproducibility and lost rewards."""

from typing import Any

from gymnasium.spaces import Dict
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

import calbench_env
from calbench_training.episodes import stream_seed


class RllibEnv(PettingZooEnv):  # type: ignore[misc]
    """`config` holds the settings of `calbench_env.env()`. Agent IDs are seat numbers."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(calbench_env.env(**config))
        # RLlib iterates over a set of agent IDs. With strings, the order would differ between processes despite a seed.
        self._seats: dict[str, Any] = {name: seat for seat, name in enumerate(self.env.possible_agents)}
        self.possible_agents, self.agents = list(self._seats.values()), list(self._seats.values())
        self.observation_spaces = {seat: self.env.observation_space(name) for name, seat in self._seats.items()}
        self.action_spaces = {seat: self.env.action_space(name) for name, seat in self._seats.items()}
        self.observation_space, self.action_space = Dict(self.observation_spaces), Dict(self.action_spaces)
        self._runner = getattr(config, "worker_index", 0)
        self._acted: set[int] = set()
        self._final_step: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._acted, self._final_step = set(), None
        # RLlib adds the runner's and the environment's index to one seed, so different runners could get equal seeds.
        seed = None if seed is None else stream_seed("rllib", self._runner, seed)
        return self._by_seat(super().reset(seed=seed, options=options))

    def step(self, actions: dict[int, Any]) -> Any:
        """A seat that never acted gets a final dummy turn, since RLlib would otherwise drop its reward."""
        if self._final_step is not None:
            return self._final_step
        name = self.env.agent_selection
        self._acted.add(self._seats[name])
        observations, _, terminated, *_ = stepped = self._by_seat(super().step({name: actions[self._seats[name]]}))
        if terminated["__all__"] and (idle := [seat for seat in observations if seat not in self._acted]):
            self._final_step = stepped
            return {seat: observations[seat] for seat in idle}, {}, {"__all__": False}, {"__all__": False}, {}
        return stepped

    def _by_seat(self, parts: tuple[dict[str, Any], ...]) -> tuple[dict[Any, Any], ...]:
        return tuple({self._seats.get(name, name): value for name, value in part.items()} for part in parts)
