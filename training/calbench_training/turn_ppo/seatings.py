"""The games that whole-turn training steps: self-play in the vector environment, or one seat among teammates."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calbench_agents.learned.vocabulary import Integers
from calbench_agents.loading.teammates import seat_env
from calbench_env import vector_env
from calbench_env.encoding.layout import Floats


class Outcome(NamedTuple):
    rewards: NDArray[np.float64]
    """(games, streams): one stream of rewards, or one for each seat."""
    ended: NDArray[np.bool_]
    success: NDArray[np.float64]
    """The success rate of each game that ended."""


class SelfPlay:
    """The network plays every seat."""

    def __init__(self, count: int, seed: int, settings: dict[str, Any]) -> None:
        self.env = vector_env(count, num_threads=1, copy=False, **settings)
        self._individual = self.env.settings.reward_mode == "individual"
        self.num_streams = self.env.layout.num_peers + 1 if self._individual else 1
        self._seats = self.env.reset(seed=seed)[1]["seat"]

    def observe(self) -> tuple[Floats, Integers, Integers]:
        """The participants' observations in speaker order, the slots that they have chosen, and who is paid."""
        return self.env.participant_observations(), self.env.choices(), self._seats * self._individual

    def step(self, actions: Integers) -> Outcome:
        _, rewards, ended, _, infos = self.env.step(actions)
        self._seats = infos["seat"]
        success = infos["final_info"]["success_rate"][ended] if ended.any() else np.zeros(0)
        return Outcome(rewards.reshape(len(actions), -1), ended, success)


class AmongTeammates:
    """The network plays one seat of each game, and sees only that seat's observation."""

    num_streams = 1

    def __init__(self, count: int, seed: int, settings: dict[str, Any], teammates: str) -> None:
        self._envs = [seat_env(teammates=teammates, **settings) for _ in range(count)]
        self._observations: Any = np.stack([env.reset(seed=seed + at)[0] for at, env in enumerate(self._envs)])

    def observe(self) -> tuple[Floats, Integers, Integers]:
        count = len(self._envs)
        return self._observations[:, None], np.full((count, 1), -1), np.zeros(count, np.int64)

    def step(self, actions: Integers) -> Outcome:
        rewards, ended, success = np.zeros((len(actions), 1)), np.zeros(len(actions), np.bool_), []
        for at, (env, action) in enumerate(zip(self._envs, actions, strict=True)):
            observation, rewards[at], ended[at], _, _ = env.step(action)
            if ended[at]:
                own = env.metrics().agents[env.seat]
                success.append(own.scheduled / own.meetings if own.meetings else 1.0)
                observation, _ = env.reset()
            self._observations[at] = observation
        return Outcome(rewards, ended, np.array(success))
