"""PPO's rollout buffer, fitted to games in which seats take turns and most steps are routine."""

from collections.abc import Generator
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableDictRolloutBufferSamples
from torch import Tensor

_SURE_ENTROPY = 0.01


class SeatBuffer(MaskableDictRolloutBuffer):
    """For each step, it needs the seat that acted and the policy's entropy. The discount must be 1."""

    sure_share = 1.0

    def reset(self) -> None:
        super().reset()
        self.entropies = np.ones((self.buffer_size, self.n_envs), np.float32)
        self.seats = np.zeros((self.buffer_size, self.n_envs), np.int64)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """GAE along each seat's own steps, with the rewards in between summed.

        Another seat's value knows little of what this one chose, so to lean on it would blur costs that come later.
        """
        games, ended = np.arange(self.n_envs), np.vstack([self.episode_starts[1:], dones])
        ahead = np.repeat(last_values.cpu().numpy().reshape(-1, 1), self.seats.max() + 1, axis=1)
        for step in reversed(range(self.buffer_size)):
            ahead = self.rewards[step, :, None] + ahead * (1 - ended[step, :, None])
            self.returns[step] = ahead[games, self.seats[step]]
            self.advantages[step] = self.returns[step] - self.values[step]
            ahead[games, self.seats[step]] = self.values[step] + self.gae_lambda * self.advantages[step]

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        """Every step at which the policy was unsure, and `sure_share` of the rest.

        Passes and routine answers give the actor hardly any gradient, and a sample of them is enough for the critic.
        The choice depends on the state and not on the action taken, so it favours no action.
        """
        order = np.random.permutation(self.entropies.size)
        unsure = self.entropies.ravel()[order] > _SURE_ENTROPY
        unsure[: max(2, round(self.sure_share * len(order)))] = True
        kept = np.random.permutation(order[unsure])
        # Batches of even size, since the advantages of a very short one could not be normalised.
        for batch in np.array_split(kept, max(1, len(kept) // (batch_size or len(kept)))):
            at = np.divmod(batch, self.n_envs)
            observations = {key: self.to_torch(rows[at], copy=False) for key, rows in self.observations.items()}
            columns = (self.actions, self.values, self.log_probs, self.advantages, self.returns, self.action_masks)
            yield MaskableDictRolloutBufferSamples(observations, *[self.to_torch(column[at]) for column in columns])
