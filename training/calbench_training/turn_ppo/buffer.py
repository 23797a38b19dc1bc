"""The rollout buffer for whole turns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import DictRolloutBuffer
from torch import Tensor

from calbench_agents.learned.vocabulary import ROLES
from calbench_training.turn_ppo.games import Step, TurnGames


class TurnBuffer(DictRolloutBuffer):
    """The discount must be 1."""

    def __init__(self, *args: Any, games: TurnGames, **options: Any) -> None:
        self._games = games
        super().__init__(*args, **options)

    def reset(self) -> None:
        super().reset()
        self._steps: list[Step] = []

    def add(self, *args: Any, **options: Any) -> None:
        super().add(*args, **options)
        self._steps.append(self._games.last_step)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """GAE along each stream of rewards: all of a game's steps with a team reward, or else each seat's own."""
        games, ended = np.arange(self.n_envs), np.vstack([self.episode_starts[1:], dones])
        ahead = np.repeat(last_values.cpu().numpy().reshape(-1, 1), self._games.num_streams, axis=1)
        for at, step in reversed(list(enumerate(self._steps))):
            ahead = step.rewards + ahead * (1 - ended[at, :, None])
            self.returns[at] = ahead[games, step.stream]
            self.advantages[at] = self.returns[at] - self.values[at]
            # The price of a step's own talk counts only for earlier steps. For that step it is a term of the loss.
            ahead[games, step.stream] = self.values[at] + self.gae_lambda * self.advantages[at] - step.price

    def minibatches(self, size: int) -> Iterator[dict[str, Tensor]]:
        """Yield slices of consecutive steps, with every game, in random order. Slices need no copying."""
        columns = self.observations | {"actions": self.actions, "log_probs": self.log_probs, "returns": self.returns}
        columns |= {"advantages": self.advantages, "decisive": self._decisive()}
        parts = np.array_split(
            np.arange(self.buffer_size), max(1, min(self.buffer_size, self.size() * self.n_envs // size))
        )
        for part in np.random.permutation(len(parts)):
            steps = slice(parts[part][0], parts[part][-1] + 1)
            yield {key: torch.as_tensor(rows[steps], device=self.device).flatten(0, 1) for key, rows in columns.items()}

    def _decisive(self) -> np.ndarray:
        """For each step and role: true unless the twin's message already differs in another turn of the round."""
        games, decisive = np.arange(self.n_envs), np.zeros((self.buffer_size, self.n_envs, ROLES), np.float32)
        later = np.zeros((self.n_envs, 1 + max(step.rank.max() for step in self._steps), ROLES), np.bool_)
        for at, step in reversed(list(enumerate(self._steps))):
            later[step.round_ended] = False
            decisive[at] = ~(step.differed_before | later[games, step.rank])
            later[games, step.rank] |= step.differs
        return decisive
