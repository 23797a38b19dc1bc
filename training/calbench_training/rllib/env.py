"""The AEC environment in RLlib's wrapper for PettingZoo, with its pitfalls mended."""

from typing import Any

from gymnasium.spaces import Dict
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

import calbench_env
from calbench_training.episodes import stream_seed


class RllibEnv(PettingZooEnv):  # type: ignore[misc]
    """`config` has the settings of `calbench_env.env()`. An agent's id is the number of its seat.

    RLlib takes agents in the order of a set. With names that order differs in each process, so no seed would fix a run.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(calbench_env.env(**config))
        self._seats: dict[str, Any] = {name: seat for seat, name in enumerate(self.env.possible_agents)}
        self._agent_ids = set(self._seats.values())
        self.possible_agents, self.agents = sorted(self._agent_ids), sorted(self._agent_ids)
        self.observation_spaces = {seat: self.env.observation_space(name) for name, seat in self._seats.items()}
        self.action_spaces = {seat: self.env.action_space(name) for name, seat in self._seats.items()}
        self.observation_space, self.action_space = Dict(self.observation_spaces), Dict(self.action_spaces)
        self._runner = getattr(config, "worker_index", 0)
        self._acted: set[int] = set()
        self._ending: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._acted, self._ending = set(), None
        # RLlib adds a runner's number and an environment's to one seed, so that runners would deal the same games.
        seed = None if seed is None else stream_seed("rllib", self._runner, seed)
        return self._by_seat(super().reset(seed=seed, options=options))

    def step(self, actions: dict[int, Any]) -> Any:
        """RLlib would drop the reward of a seat that never had a turn. So it gets one, which changes nothing."""
        if self._ending is not None:
            return self._ending
        name = self.env.agent_selection
        self._acted.add(self._seats[name])
        observations, _, terminated, *_ = stepped = self._by_seat(super().step({name: actions[self._seats[name]]}))
        if terminated["__all__"] and (idle := [seat for seat in observations if seat not in self._acted]):
            self._ending = stepped
            return {seat: observations[seat] for seat in idle}, {}, {"__all__": False}, {"__all__": False}, {}
        return stepped

    def _by_seat(self, parts: tuple[dict[str, Any], ...]) -> tuple[dict[Any, Any], ...]:
        return tuple({self._seats.get(name, name): value for name, value in part.items()} for part in parts)
